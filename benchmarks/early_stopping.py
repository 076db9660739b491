"""Epochs that each assessor spends on 60 random trials of a small network on digits; medians over 20 seeds."""

import random
import statistics
from typing import Any

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

from benchmarks.common import report
from nni_airflow.algorithms.catalogue import make_assessor
from nni_airflow.config.algorithms import AssessorBlock

EPOCHS, CONFIGURATIONS, TRIALS, SEEDS = 27, 200, 60, 20
ASSESSORS: dict[str, dict[str, Any]] = {
    "ASHA": {},
    "Medianstop": {"start_step": 3},
    "Curvefitting": {"epoch_num": EPOCHS},
}


def learning_curves() -> list[list[float]]:
    """Real training, done once. Each search then replays a sample of the curves, as negated accuracies."""
    train_x, test_x, train_y, test_y = train_test_split(*load_digits(return_X_y=True), test_size=0.4, random_state=0)
    generator, curves = random.Random(0), []
    for _ in range(CONFIGURATIONS):
        model = MLPClassifier(
            hidden_layer_sizes=[generator.choice([8, 16, 32, 64])],
            learning_rate_init=10 ** generator.uniform(-4.5, -0.5),
            alpha=10 ** generator.uniform(-6, 0),
            random_state=0,
        )
        epochs = (model.partial_fit(train_x / 16, train_y, classes=range(10)) for _ in range(EPOCHS))
        curves.append([-fitted.score(test_x / 16, test_y) for fitted in epochs])
    return curves


def search(name: str, curves: list[list[float]]) -> tuple[int, float]:
    """The epochs spent, and the best accuracy among trials that ran to the end."""
    assessor = make_assessor(AssessorBlock.model_validate({"name": name, "classArgs": ASSESSORS[name]}), None)
    spent, best = 0, 0.0
    for number, curve in enumerate(curves):
        for loss in curve[:-1]:
            spent += 1
            assessor.observe(number, [loss], [loss])
            if assessor.should_stop(number):
                assessor.close(number, succeeded=False)
                break
        else:
            assessor.observe(number, curve[-1:], curve[-1:])
            assessor.close(number, succeeded=True)
            spent, best = spent + 1, max(best, -curve[-1])
    return spent, best


def main() -> bool:
    curves = learning_curves()
    samples = [random.Random(seed).sample(curves, TRIALS) for seed in range(SEEDS)]
    unstopped = [max(-curve[-1] for curve in sample) for sample in samples]
    results = {"none": (TRIALS * EPOCHS, statistics.median(unstopped))}
    for name in ASSESSORS:
        epochs, accuracies = zip(*(search(name, sample) for sample in samples), strict=True)
        results[name] = statistics.median(epochs), statistics.median(accuracies)
    for name, (spent, accuracy) in results.items():
        print(f"{name:14}{spent:6.0f} epochs ({spent / TRIALS / EPOCHS:4.0%}), best accuracy {accuracy:.4f}")
    noise, lost = statistics.stdev(unstopped), results["none"][1] - results["ASHA"][1]
    return report(f"ASHA loses {lost:.4f} of accuracy, and seeds differ by {noise:.4f}", lost <= noise)
