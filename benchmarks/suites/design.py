"""The problems that tuners are designed on."""

import math
from typing import Any

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import decomposition, kernel_ridge, linear_model, neighbors, neural_network, pipeline, svm, tree

from benchmarks import problems
from benchmarks.suites.making import Problem, of, rotated, trained, without_name


def ellipsoid(z: Any) -> Any:
    return np.logspace(0, 3, len(z)) @ z**2


def rosenbrock(z: Any) -> Any:
    x = z / 2 + 1
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def ackley(z: Any) -> Any:
    return problems.ackley(dict(enumerate(3 * z)))  # type: ignore[arg-type]


def rastrigin(z: Any) -> Any:
    return np.sum(10 + z**2 - 10 * np.cos(2 * np.pi * z))


def levy(z: Any) -> Any:
    w = 1 + z / 2
    return np.sin(np.pi * w[0]) ** 2 + np.sum((w - 1) ** 2 * (1 + 10 * np.sin(np.pi * w + 1) ** 2))


def steps(z: Any) -> Any:
    return np.sum(np.round(1.5 * z) ** 2) + 1e-3 * np.abs(z).sum()


def well_in_a_plateau(z: Any) -> Any:
    return 1 - np.exp(-np.sum(z**2) / 12)


def bowl_beside_failures(z: Any) -> Any:
    return math.inf if z[0] > 0.7 else 1e4 if z[1] > 2.5 else np.sum(z**2)


def _lightgbm(kind: Any) -> Any:
    return lambda **p: kind(n_jobs=1, verbose=-1, subsample_freq=1, max_bin=31, **{"n_estimators": 15} | p)


def _network(units: int, **p: Any) -> Any:
    return neural_network.MLPClassifier((units,), max_iter=8, random_state=0, **p)


def _neighbours(components: int, whiten: bool, **p: Any) -> Any:
    return pipeline.make_pipeline(decomposition.PCA(components, whiten=whiten), neighbors.KNeighborsRegressor(**p))


def _any_regressor(model: dict[str, Any]) -> Any:
    kinds = {"svr": svm.SVR, "ridge": linear_model.Ridge, "neighbours": neighbors.KNeighborsRegressor}
    return kinds[model["_name"]](**without_name(model))


_BOOSTING = {
    "learning_rate": of("loguniform", 1e-3, 1),
    "num_leaves": of("lograndint", 2, 65),
    "min_child_samples": of("randint", 1, 60),
    "colsample_bytree": of("uniform", 0.1, 1),
    "subsample": of("uniform", 0.3, 1),
    "reg_lambda": of("loguniform", 1e-6, 100),
}
_SVM = {"C": of("loguniform", 1e-3, 1e3), "gamma": of("loguniform", 1e-5, 10)}

FUNCTIONS = {
    "Ellipsoid, 5-d": rotated(ellipsoid, 5),
    "Ellipsoid, 3-d of 12": rotated(ellipsoid, 3, idle=9),
    "Rosenbrock, 6-d": rotated(rosenbrock, 6),
    "Ackley, 6-d": rotated(ackley, 6),
    "Rastrigin, 3-d": rotated(rastrigin, 3),
    "Levy, 10-d": rotated(levy, 10),
    "Steps, 5-d": rotated(steps, 5),
    "A well in a plateau, 6-d": rotated(well_in_a_plateau, 6),
    "A bowl beside failures, 4-d": rotated(bowl_beside_failures, 4),
    **{
        name: Problem(known.space, lambda _, known=known: known.loss)  # type: ignore[misc]
        for name, known in problems.PROBLEMS.items()
        if name in ("Mixed types", "Nested choice")
    },
}
PROBLEMS = FUNCTIONS | {
    "LightGBM on wine": trained(_lightgbm(LGBMClassifier), "wine", "log loss", **_BOOSTING),
    "LightGBM on diabetes": trained(_lightgbm(LGBMRegressor), "diabetes", "squared error", **_BOOSTING),
    "SVC on digits": trained(svm.SVC, "digits", "error", **_SVM, kernel=of("choice", "rbf", "poly", "sigmoid")),
    "SVC on wine": trained(
        svm.SVC, "wine", "hinge loss", **_SVM, coef0=of("uniform", 0, 2), kernel=of("choice", "rbf", "poly")
    ),
    "Kernel ridge on diabetes": trained(
        kernel_ridge.KernelRidge,
        "diabetes",
        "squared error",
        alpha=of("uniform", 1e-4, 50),
        gamma=of("uniform", 1e-4, 1),
        kernel=of("choice", "rbf", "laplacian", "poly"),
    ),
    "A network on wine": trained(
        _network,
        "wine",
        "log loss",
        units=of("choice", 4, 8, 16, 32, 64),
        learning_rate_init=of("loguniform", 1e-4, 3),
        alpha=of("loguniform", 1e-6, 10),
        activation=of("choice", "relu", "tanh", "logistic"),
        solver=of("choice", "adam", "sgd"),
    ),
    "A tree on digits": trained(
        lambda **p: tree.DecisionTreeClassifier(random_state=0, **p),
        "digits",
        "error",
        max_depth=of("randint", 1, 16),
        min_samples_leaf=of("randint", 1, 30),
        max_features=of("uniform", 0.05, 1),
        ccp_alpha=of("loguniform", 1e-5, 0.3),
        criterion=of("choice", "gini", "entropy"),
    ),
    "Neighbours on diabetes": trained(
        _neighbours,
        "diabetes",
        "squared error",
        components=of("randint", 1, 11),
        whiten=of("choice", False, True),
        n_neighbors=of("randint", 1, 80),
        weights=of("choice", "uniform", "distance"),
        p=of("choice", 1, 2),
    ),
    "Any regressor on diabetes": trained(
        _any_regressor,
        "diabetes",
        "squared error",
        model=of(
            "choice",
            {"_name": "svr", **_SVM, "epsilon": of("uniform", 0, 1)},
            {"_name": "ridge", "alpha": of("loguniform", 1e-3, 1e4)},
            {"_name": "neighbours", "n_neighbors": of("randint", 1, 80)},
        ),
    ),
}
