"""Finds the minimum of a parabola by gradient descent. It needs nothing but Python, so any image runs it."""

import os
import sys

import nni

rate, position = float(sys.argv[1]), 10.0
print(f"node {os.environ['NNI_NODE_RANK']} of {os.environ['NNI_NODE_ADDRESSES']}")
for _ in range(10):
    position -= rate * 2 * position
    nni.report_intermediate_result(position**2)
nni.report_final_result(position**2)
