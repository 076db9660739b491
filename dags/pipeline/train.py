"""Trains a classifier on one set of features, and reports its cross-validated accuracy."""

import os
import pickle
import sys
from pathlib import Path

import nni
import numpy as np
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

data, model = np.load(Path(sys.argv[1], "train.npz")), SVC(**nni.get_next_parameter())
Path(os.environ["NNI_OUTPUT_DIR"], "model.pickle").write_bytes(pickle.dumps(model.fit(data["x"], data["y"])))
nni.report_final_result(cross_val_score(model, data["x"], data["y"], cv=3).mean())
