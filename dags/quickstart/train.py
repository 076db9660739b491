"""An ordinary NNI trial script."""

import nni
from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

parameters = nni.get_next_parameter()
print("Training an SVC with", parameters)

scores = cross_val_score(SVC(**parameters), *load_digits(return_X_y=True), cv=3)
print("Accuracy of each fold:", scores.round(4))

nni.report_final_result(scores.mean())
