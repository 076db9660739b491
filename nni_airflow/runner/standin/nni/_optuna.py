"""The `trial` that an Optuna objective gets. It needs no Optuna. The other side is the runner's `jobs/questions.py`."""

from __future__ import annotations

import copy
import datetime
import importlib
import math
import os
import sys
import time
import warnings
from typing import Any, Sequence

from . import trial as protocol
from ._json import dumps, loads
from ._returned import is_metric, save

_MOST_PARAMETERS = 500
# `should_prune` waits for its answer, but for at most this long, and in all for at most this share of the trial's time.
_LONGEST_WAIT, _FREE_WAITING, _SHARE_OF_WAITING = 10.0, 5.0, 0.2


class Study:
    """What a trial can know of its study."""

    _storage = None  # Lightning's callback looks at its type

    def __init__(self, modes: list[str]) -> None:
        self._modes = modes
        self.study_name = protocol.get_experiment_id()

    @property
    def directions(self) -> list[Any]:
        return [importlib.import_module("optuna").study.StudyDirection[mode.upper()] for mode in self._modes]

    @property
    def direction(self) -> Any:
        if len(self._modes) > 1:
            raise RuntimeError("This study has several objectives, and so no single direction. Use `directions`.")
        return self.directions[0]

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"trial.study has no {name!r} here, since a trial does not see the others. It has direction, directions "
            "and study_name. A later task gets the whole study from nni_airflow.load_study."
        )


class Trial:
    def __init__(self, call: dict[str, Any], inputs: Sequence[str]) -> None:
        self._call, self._inputs = call, inputs
        self.number = self._trial_id = protocol.get_sequence_id()
        self.study = Study(call["modes"])
        self.datetime_start = datetime.datetime.now()
        self._params: dict[str, Any] = {}
        self._distributions: dict[str, dict[str, Any]] = {}
        self._user_attrs: dict[str, Any] = {}
        self._steps: set[int] = set()
        self._began, self._waited, self._questions = time.monotonic(), 0.0, 0

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """So that `isinstance(trial, optuna.Trial)` holds."""
        return getattr(sys.modules.get("optuna"), "Trial", Trial)

    def __reduce_ex__(self, version: Any) -> Any:
        return Trial, (self._call, self._inputs), vars(self)

    @property
    def params(self) -> dict[str, Any]:
        return copy.deepcopy(self._params)

    @property
    def user_attrs(self) -> dict[str, Any]:
        return copy.deepcopy(self._user_attrs)

    @property
    def distributions(self) -> dict[str, Any]:
        distributions = importlib.import_module("optuna").distributions
        return {
            name: getattr(distributions, f"{known['type'].title()}Distribution")(
                **{key: value for key, value in known.items() if key != "type"}
            )
            for name, known in self._distributions.items()
        }

    def suggest_float(self, name: str, low: float, high: float, *, step: Any = None, log: bool = False) -> float:
        return float(
            self._suggest(name, _range(name, "float", float(low), float(high), step and float(step), log, step))
        )

    def suggest_int(self, name: str, low: int, high: int, step: int = 1, log: bool = False) -> int:
        return int(
            self._suggest(name, _range(name, "int", int(low), int(high), int(step), log, step if step != 1 else None))
        )

    def suggest_uniform(self, name: str, low: float, high: float) -> float:
        return self.suggest_float(name, low, high)

    def suggest_loguniform(self, name: str, low: float, high: float) -> float:
        return self.suggest_float(name, low, high, log=True)

    def suggest_discrete_uniform(self, name: str, low: float, high: float, q: float) -> float:
        return self.suggest_float(name, low, high, step=q)

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        if not (choices := list(choices)):
            raise ValueError(f"The parameter {name!r} has no choices. Give it at least one.")
        return self._suggest(name, {"type": "categorical", "choices": choices})

    def report(self, value: float, step: int) -> None:
        self._check_has_one_objective("report")
        value, step = float(value), int(step)
        if step < 0:
            raise ValueError(f"The step {step} is negative. Count from 0.")
        if step in self._steps:
            warnings.warn(f"The step {step} has been reported already, so this value is ignored.", stacklevel=2)
            return
        self._steps.add(step)
        protocol.report_intermediate_result({self._call["metric"]: value, "step": step})

    def should_prune(self) -> bool:
        """If the answer is slow to come, it gives the last one that has."""
        self._check_has_one_objective("should_prune")
        if not self._call["has_assessor"] or not self._steps:
            return False
        self._questions += 1
        protocol.send("PRUNE_QUESTION", self._questions)
        began = time.monotonic()
        allowed = min(_FREE_WAITING + _SHARE_OF_WAITING * (began - self._began) - self._waited, _LONGEST_WAIT)
        answers = _await_answers(lambda found: found["judged"] >= self._questions, allowed)
        self._waited += time.monotonic() - began
        return bool(answers["should_prune"])

    def set_user_attr(self, key: str, value: Any) -> None:
        self._user_attrs[key] = value
        if not is_metric(value, exactly=True):
            save(key, value)
        if is_metric(value):
            protocol.send("ANNOTATED", {key: value})

    def set_constraint(self, key: str, value: float) -> None:
        raise NotImplementedError("The best trial could break this one. Use set_user_attr, and the key constraints.")

    def _check_has_one_objective(self, method: str) -> None:
        if len(self._call["modes"]) > 1:
            raise NotImplementedError(f"As in Optuna, trial.{method} is only for a study with one objective.")

    def _suggest(self, name: str, distribution: dict[str, Any]) -> Any:
        if name in self._params:
            if self._distributions[name]["type"] != distribution["type"]:
                raise ValueError(f"The parameter {name!r} is suggested with two different types. Rename one.")
            return self._params[name]
        if name in self._inputs:
            raise ValueError(f"The parameter {name!r} has the name of one of the sweep's inputs. Rename one.")
        if len(self._params) >= _MOST_PARAMETERS:
            raise ValueError(f"This trial has more than the limit of {_MOST_PARAMETERS} parameters. Tune fewer.")
        choices = distribution.get("choices")
        declared = {**distribution, "choices": _labels(choices)} if choices else distribution
        if known := self._known_value(name, declared):
            value = known[0]
            protocol.send("DECLARED", {name: {**declared, "value": value}})
        else:
            protocol.send("VALUE_QUESTION", [name, declared])
            value = _await_answers(lambda found: name in found["values"], math.inf)["values"][name]
        self._distributions[name] = distribution
        self._params[name] = choices[_position(value, declared["choices"])] if choices else value
        return self._params[name]

    def _known_value(self, name: str, declared: dict[str, Any]) -> list[Any]:
        """A list of the value that the trial was started with, or an empty one if it must ask.

        A tuner's proposal holds only for the range that it was drawn from.
        """
        if name in self._call["given"]:
            value = self._call["given"][name]
            if "choices" in declared and value in declared["choices"]:
                return [declared["choices"][_position(value, declared["choices"])]]
            if "choices" not in declared and _fits(value, declared, any_range=self._call["is_fixed"]):
                return [int(value) if declared["type"] == "int" else float(value)]
        proposal = dict(self._call["proposals"].get(name, {}))
        value = proposal.pop("value", None)
        return [value] if proposal == declared else []


def _range(name: str, kind: str, low: Any, high: Any, step: Any, log: bool, given_step: Any) -> dict[str, Any]:
    """The distribution of a number. Raises ValueError for bounds and steps that Optuna refuses too."""
    problems = {
        "needs finite bounds, with low not above high": not -math.inf < low <= high < math.inf,
        "cannot have both a step and log=True": log and given_step is not None,
        "needs low above 0 for log=True": log and low <= 0,
        "needs a step above 0": given_step is not None and not step > 0,
    }
    for problem in (problem for problem, holds in problems.items() if holds):
        raise ValueError(f"The parameter {name!r} {problem}. It has low={low}, high={high} and step={given_step}.")
    return {"type": kind, "low": low, "high": high, "step": step, "log": bool(log)}


def _fits(value: Any, declared: dict[str, Any], *, any_range: bool) -> bool:
    if isinstance(value, bool) or not isinstance(value, (int, float)) or (declared["type"] == "int" and value % 1):
        return False
    steps = (value - declared["low"]) / declared["step"] if declared["step"] else 0
    return any_range or (declared["low"] <= value <= declared["high"] and abs(steps - round(steps)) < 1e-8)


def _position(value: Any, labels: list[Any]) -> int:
    """To Python, 1 is also True."""
    return min(range(len(labels)), key=lambda n: (labels[n] != value, type(labels[n]) is not type(value)))


def _labels(choices: list[Any]) -> list[Any]:
    """The choices as strict JSON that is the same in every process, and different for each."""
    labels, seen = [], set()
    for position, choice in enumerate(choices):
        label = _label(choice)
        is_taken = dumps(label) in seen and label != choice
        labels.append(f"{label} ({position})" if is_taken else label)
        seen.add(dumps(label))
    return labels


def _label(choice: Any) -> Any:
    if isinstance(choice, (list, tuple)):
        return [_label(item) for item in choice]
    if isinstance(choice, dict):
        return {str(key): _label(item) for key, item in choice.items()}
    if hasattr(choice, "tolist") and not isinstance(choice, type):
        return _label(choice.tolist())
    if choice is None or isinstance(choice, (str, int, float)):
        return str(choice) if isinstance(choice, float) and not math.isfinite(choice) else loads(dumps(choice))
    return getattr(choice, "__name__", None) or (type(choice).__name__ if " at 0x" in repr(choice) else repr(choice))


def _await_answers(is_enough: Any, seconds: float) -> Any:
    began, answers = time.monotonic(), {"values": {}, "judged": 0, "should_prune": False}
    while True:
        try:
            with open(os.path.join(protocol.sys_dir(), "answers.json"), encoding="utf-8") as file:
                answers = loads(file.read())
        except (FileNotFoundError, PermissionError):  # the second is Windows, while the file is being replaced
            pass
        waited = time.monotonic() - began
        if is_enough(answers) or waited >= seconds:
            return answers
        time.sleep(min(0.0005 + waited / 20, 0.1))
