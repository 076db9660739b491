"""Fits a line by gradient descent. It needs nothing but Python, so it runs on a bare machine."""

import json
import os

import nni

rate = nni.get_next_parameter()["learning_rate"]
points = [(x / 10, 3 * x / 10 + 1) for x in range(20)]
slope = intercept = 0.0
for epoch in range(10):
    for x, y in points:
        error = slope * x + intercept - y
        slope, intercept = slope - rate * error * x, intercept - rate * error
    loss = sum((slope * x + intercept - y) ** 2 for x, y in points) / len(points)
    print(f"epoch {epoch}: loss {loss:.3g}")
    nni.report_intermediate_result(loss)

with open(os.path.join(os.environ["NNI_OUTPUT_DIR"], "model.json"), "w") as file:
    json.dump({"slope": slope, "intercept": intercept}, file)
nni.report_final_result(loss)
