"""The problems that search quality is published on. No tuner may be designed on them."""

from typing import Any

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import (
    discriminant_analysis,
    ensemble,
    feature_selection,
    kernel_approximation,
    linear_model,
    naive_bayes,
    neural_network,
    pipeline,
    svm,
)

from benchmarks.suites.making import of, rotated, trained, without_name


def bent_cigar(z: Any) -> Any:
    return z[0] ** 2 + 1e3 * np.sum(z[1:] ** 2)


def griewank(z: Any) -> Any:
    x = 10 * z
    return 1 + np.sum(x**2) / 4000 - np.prod(np.cos(x / np.sqrt(np.arange(1, len(x) + 1))))


def sharp_ridge(z: Any) -> Any:
    return z[0] ** 2 + 100 * np.linalg.norm(z[1:])


def different_powers(z: Any) -> Any:
    return np.sqrt(np.sum(np.abs(z) ** np.linspace(2, 6, len(z))))


def zakharov(z: Any) -> Any:
    weighted = np.arange(1, len(z) + 1) @ z / 2
    return np.sum(z**2) + weighted**2 + weighted**4


def styblinski_tang(z: Any) -> Any:
    x = z - 2.903534
    return np.sum(x**4 - 16 * x**2 + 5 * x) / 2 + 39.16617 * len(z)


def attractive_sector(z: Any) -> Any:
    return np.sum((np.where(z > 0, 30, 1) * z) ** 2) ** 0.9


def schaffer(z: Any) -> Any:
    radii = np.hypot(z[:-1], z[1:])
    return np.mean(np.sqrt(radii) * (1 + np.sin(50 * radii**0.2) ** 2)) ** 2


def cone_with_options(z: Any, shape: str, width: int, is_on: bool) -> Any:
    offset = {"a": 1, "b": 0, "c": -1, "d": 2}[shape]
    return np.abs(z - offset / 2).sum() + abs(offset) + np.log2(width / 48) ** 2 / 3 + is_on


def bowls_in_branches(z: Any, branch: dict[str, Any]) -> Any:
    own = {"flat": lambda: 3, "wide": lambda: 1 + (branch["u"] - 0.7) ** 2 * 4}.get(
        branch["_name"], lambda: np.log10(branch["rate"] / 0.004) ** 2 + abs(branch["depth"] - 7) / 2
    )
    return np.sum(z**2) / 5 + own()


def _lightgbm(kind: Any) -> Any:
    def make(boosting: dict[str, Any], **p: Any) -> Any:
        own = {"boosting_type": boosting["_name"], **without_name(boosting)}
        return kind(n_jobs=1, verbose=-1, max_bin=31, **own, **p)

    return make


def _random_features(gamma: float, n_components: int, alpha: float) -> Any:
    features = kernel_approximation.RBFSampler(gamma=gamma, n_components=n_components, random_state=0)
    return pipeline.make_pipeline(features, linear_model.RidgeClassifier(alpha))


def _any_classifier(kept: int, model: dict[str, Any]) -> Any:
    kinds = {
        "logistic": linear_model.LogisticRegression,
        "bayes": naive_bayes.GaussianNB,
        "quadratic": discriminant_analysis.QuadraticDiscriminantAnalysis,
    }
    return pipeline.make_pipeline(feature_selection.SelectKBest(k=kept), kinds[model["_name"]](**without_name(model)))


def _network(first: int, second: int, **p: Any) -> Any:
    return neural_network.MLPRegressor(
        hidden_layer_sizes=(first, second), solver="sgd", max_iter=6, random_state=0, **p
    )


_BOOSTING = {
    "boosting": of("choice", {"_name": "gbdt"}, {"_name": "dart", "drop_rate": of("uniform", 0.01, 0.6)}),
    "n_estimators": of("randint", 3, 25),
    "learning_rate": of("loguniform", 3e-3, 2),
    "max_depth": of("randint", 1, 9),
    "min_child_samples": of("lograndint", 2, 80),
    "colsample_bytree": of("uniform", 0.05, 1),
    "reg_alpha": of("loguniform", 1e-8, 10),
    "min_split_gain": of("loguniform", 1e-8, 1),
}
_DESCENT = {
    "alpha": of("loguniform", 1e-7, 1),
    "eta0": of("loguniform", 1e-5, 1),
    "l1_ratio": of("uniform", 0, 1),
    "learning_rate": of("choice", "constant", "invscaling", "optimal"),
    "average": of("choice", False, True),
}

PROBLEMS = {
    "Bent cigar, 4-d": rotated(bent_cigar, 4),
    "Griewank, 7-d": rotated(griewank, 7),
    "Sharp ridge, 5-d": rotated(sharp_ridge, 5),
    "Different powers, 12-d": rotated(different_powers, 12),
    "Zakharov, 4-d of 9": rotated(zakharov, 4, idle=5),
    "Styblinski-Tang, 4-d": rotated(styblinski_tang, 4),
    "Attractive sector, 6-d": rotated(attractive_sector, 6),
    "Schaffer, 3-d": rotated(schaffer, 3),
    "A cone with options": rotated(
        cone_with_options,
        3,
        shape=of("choice", *"abcd"),
        width=of("lograndint", 2, 1025),
        is_on=of("choice", True, False),
    ),
    "Bowls in branches": rotated(
        bowls_in_branches,
        2,
        branch=of(
            "choice",
            {"_name": "flat"},
            {"_name": "wide", "u": of("uniform", 0, 1)},
            {"_name": "narrow", "rate": of("loguniform", 1e-5, 1), "depth": of("randint", 1, 17)},
        ),
    ),
    "LightGBM on breast cancer": trained(_lightgbm(LGBMClassifier), "breast_cancer", "log loss", **_BOOSTING),
    "LightGBM on iris": trained(_lightgbm(LGBMClassifier), "iris", "log loss", **_BOOSTING),
    "LightGBM's dart on diabetes": trained(_lightgbm(LGBMRegressor), "diabetes", "squared error", **_BOOSTING),
    "Extra trees on breast cancer": trained(
        lambda **p: ensemble.ExtraTreesClassifier(8, random_state=0, **p),
        "breast_cancer",
        "log loss",
        max_features=of("uniform", 0.03, 1),
        min_samples_leaf=of("randint", 1, 40),
        max_leaf_nodes=of("lograndint", 2, 100),
        bootstrap=of("choice", False, True),
    ),
    "Gradient descent on digits": trained(
        lambda **p: linear_model.SGDClassifier("log_loss", penalty="elasticnet", max_iter=5, random_state=0, **p),
        "digits",
        "log loss",
        **_DESCENT,
    ),
    "Gradient descent on diabetes": trained(
        lambda **p: linear_model.SGDRegressor(penalty="elasticnet", max_iter=5, random_state=0, **p),
        "diabetes",
        "squared error",
        **_DESCENT,
    ),
    "Nu-SVC on breast cancer": trained(
        svm.NuSVC,
        "breast_cancer",
        "hinge loss",
        nu=of("uniform", 0.01, 0.95),
        gamma=of("loguniform", 1e-4, 3),
        degree=of("randint", 2, 5),
        kernel=of("choice", "rbf", "poly", "sigmoid"),
    ),
    "Random features on digits": trained(
        _random_features,
        "digits",
        "error",
        gamma=of("loguniform", 1e-5, 1),
        n_components=of("qrandint", 10, 201, 10),
        alpha=of("loguniform", 1e-6, 100),
    ),
    "A network on diabetes": trained(
        _network,
        "diabetes",
        "squared error",
        first=of("lograndint", 2, 65),
        second=of("lograndint", 2, 65),
        learning_rate_init=of("loguniform", 1e-4, 1),
        momentum=of("uniform", 0, 0.99),
        alpha=of("loguniform", 1e-5, 10),
        batch_size=of("choice", 32, 64, 128),
        activation=of("choice", "relu", "tanh"),
    ),
    "Any classifier on breast cancer": trained(
        _any_classifier,
        "breast_cancer",
        "log loss",
        kept=of("randint", 1, 31),
        model=of(
            "choice",
            {"_name": "logistic", "C": of("loguniform", 1e-4, 1e3)},
            {"_name": "bayes", "var_smoothing": of("loguniform", 1e-9, 10)},
            {"_name": "quadratic", "reg_param": of("uniform", 0, 1)},
        ),
    ),
}
