"""Scores a random forest on the data that it is given, and saves it in the trial's output folder."""

import os

import joblib
import nni
import numpy as np
from sklearn.ensemble import RandomForestClassifier

parameters = nni.get_next_parameter()
data = np.load(parameters.pop("data"))
model = RandomForestClassifier(oob_score=True, random_state=0, **parameters)
model.fit(data["features"], data["labels"])

joblib.dump(model, os.path.join(os.environ["NNI_OUTPUT_DIR"], "model.joblib"))
nni.report_final_result({"accuracy": model.oob_score_, "trees": len(model.estimators_)})
