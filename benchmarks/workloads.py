"""Trials, as scripts for us and NNI, and as functions for Ray Tune and the bare loops."""

EMPTY = "import nni\n\nnni.report_final_result(nni.get_next_parameter()['x'])\n"
SMALL_MODEL = """\
import nni
from sklearn import datasets, model_selection, svm

model = svm.SVC(C=0.1 + nni.get_next_parameter()["x"])
nni.report_final_result(model_selection.cross_val_score(model, *datasets.load_iris(return_X_y=True), cv=3).mean())
"""
ONE_SECOND = "import time, nni\n\ntime.sleep(1)\nnni.report_final_result(1)\n"


def empty(x: float) -> float:
    return x


def small_model(x: float) -> float:
    from sklearn import datasets, model_selection, svm

    return float(model_selection.cross_val_score(svm.SVC(C=0.1 + x), *datasets.load_iris(return_X_y=True), cv=3).mean())
