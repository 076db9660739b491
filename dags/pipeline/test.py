"""Scores the winning classifier on held-out images, in the features that it was trained on."""

import pickle
import sys
from pathlib import Path

import nni
import numpy as np

data, model = np.load(Path(sys.argv[1], "test.npz")), pickle.loads(Path(sys.argv[2], "model.pickle").read_bytes())
nni.report_final_result(model.score(data["x"], data["y"]))
