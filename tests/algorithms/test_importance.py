import math

import pytest

from nni_airflow.algorithms.auto import AutoTuner
from nni_airflow.algorithms.base import Outcome
from nni_airflow.algorithms.importance import importance
from nni_airflow.config.space import parse_space
from tests.support.project import uniform


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_parameter_that_a_tuner_has_settled_on_is_still_the_most_important(seed):
    space = {"lr": {"_type": "loguniform", "_value": [1e-4, 1]}, "depth": [2, 3, 4, 5, 6, 7], "unused": uniform()}
    tuner, results = AutoTuner(parse_space(space), seed), []
    for number in range(24):
        parameters = tuner.ask(number).parameters
        loss = 0.05 * (math.log10(parameters["lr"]) + 1.5) ** 2 + 0.006 * (parameters["depth"] - 4) ** 2
        tuner.tell(number, Outcome((loss,)))
        results.append((parameters, loss))
    assert list(importance(space, results)) == ["lr", "depth", "unused"]
