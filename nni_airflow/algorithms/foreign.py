"""Algorithms written against NNI's base classes: the user's own, and NNI's SMAC, Metis and DNGO."""

import copy
import importlib
import importlib.util
import inspect
import random
import sys
import threading
import traceback
import warnings
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from nni_airflow.algorithms.base import Assessor, Outcome, Suggestion, Tuner, random_for
from nni_airflow.config.algorithms import Algorithm
from nni_airflow.config.documents import plain
from nni_airflow.config.fields import lookup
from nni_airflow.config.space import Point
from nni_airflow.errors import InputError, brief, suggest

_NNI_CLASSES = {
    "SMAC": "nni.algorithms.hpo.smac_tuner.SMACTuner",
    "Metis": "nni.algorithms.hpo.metis_tuner.MetisTuner",
    "DNGO": "nni.algorithms.hpo.dngo_tuner.DNGOTuner",
}
_global_generators = threading.Lock()  # each search's tuner has a thread
_folders: dict[str, Path] = {}  # where each custom module was last imported from


def load_class(block: Algorithm, code: Path | None) -> Any:
    """Imports the class that `block` names, with the stand-in as `nni` unless the real one is installed."""
    where = f"{type(block).__name__.removesuffix('Block').lower()}: {block.label}"
    module_name, _, class_name = (block.class_name or _NNI_CLASSES[block.label]).rpartition(".")
    if "nni" not in sys.modules and not importlib.util.find_spec("nni"):
        sys.path.append(str(files("nni_airflow.runner") / "standin"))
    if code:
        _put_first_on_path(code, module_name)
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        fix = f"pip install 'nni[{block.name}]'" if block.name else "Check className and codeDirectory"
        raise InputError(f"{where} cannot be imported: {error}. {fix}, where Airflow's tasks run.") from None
    except Exception:
        raise InputError(f"{where} fails on import:\n{traceback.format_exc(limit=-1)}") from None
    if not hasattr(module, class_name):
        classes = [name for name, value in vars(module).items() if isinstance(value, type)]
        raise InputError(f"{where}: {module_name} has no class {class_name!r}. {suggest(class_name, classes)}")
    if hasattr(found := getattr(module, class_name), "handle_request_trial_jobs"):
        raise InputError(f"{where} is an advisor, which speaks NNI's internal protocol. Make it a nni.tuner.Tuner.")
    return found


def with_direction(block: Algorithm, kind: Any, mode: str | None) -> dict[str, Any]:
    """Its `classArgs`, with the sweep's direction if the class takes one and they give none."""
    takes_one = block.name or direction_parameter(kind)
    return {"optimize_mode": mode, **block.class_args} if mode and takes_one else block.class_args


def optuna_base_of(kind: Any) -> str | None:
    """`BaseSampler` or `BasePruner`, for one of Optuna's classes or the user's own subclass of one."""
    bases = inspect.getmro(kind) if inspect.isclass(kind) else ()
    names = (base.__name__ for base in bases if base.__module__.startswith("optuna."))
    return next((name for name in names if name in ("BaseSampler", "BasePruner")), None)


def make_optuna_algorithm(block: Algorithm, code: Path | None, seed: int | None = None) -> Any:
    """A sampler or a pruner. An argument with a `className` is another, as `PatientPruner` takes one."""
    kind = load_class(block, code)
    arguments = {
        name: make_optuna_algorithm(type(block).model_validate(value), code, seed)
        if lookup(value, "className")
        else value
        for name, value in block.class_args.items()
        if name != "optimize_mode"
    }
    if seed is not None and "seed" in inspect.signature(kind).parameters and arguments.get("seed") is None:
        arguments["seed"] = seed
    try:
        with warnings.catch_warnings(action="ignore"):  # half of them are called experimental
            return kind(**arguments)
    except (TypeError, ValueError, ImportError) as error:
        known = ", ".join(inspect.signature(kind).parameters)
        raise InputError(
            f"{block.label}: classArgs: {brief(arguments)} is refused: {error}. It takes: {known}."
        ) from None


def direction_parameter(kind: Any) -> inspect.Parameter | None:
    """Also that of a base class, where the class passes its keywords on."""
    for owner in inspect.getmro(kind)[:-1] if inspect.isclass(kind) else ():
        if inspect.isfunction(constructor := vars(owner).get("__init__")):
            parameters = inspect.signature(constructor).parameters
            if "optimize_mode" in parameters or all(p.kind != p.VAR_KEYWORD for p in parameters.values()):
                return parameters.get("optimize_mode")
    return None


def _put_first_on_path(code: Path, module_name: str) -> None:
    """Also forgets the modules of another copy: the original is checked, but its snapshot is run."""
    if (earlier := _folders.get(module_name)) and earlier != code:
        for name, module in list(sys.modules.items()):
            if getattr(module, "__dict__", {}).get("__file__") in _files_of(name, earlier):
                del sys.modules[name]
    _folders[module_name] = code
    sys.path[:] = [str(code), *(entry for entry in sys.path if entry != str(code))]


def _files_of(module_name: str, folder: Path) -> tuple[str, str]:
    stem = folder.joinpath(*module_name.split("."))
    return f"{stem}.py", str(stem / "__init__.py")


@contextmanager
def _seeded(*seeds: int | str) -> Iterator[None]:
    """Seeds the global generators, so that a tuner that uses them can be replayed."""
    with _global_generators:
        states = random.getstate(), np.random.get_state()
        seed = random_for(*seeds).getrandbits(32)
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])


def _as_nni_gives(metric: Any) -> Any:
    """Strict JSON holds NaN and the infinities as text."""
    if isinstance(metric, dict):
        return {key: _as_nni_gives(value) for key, value in metric.items()}
    return float(metric) if metric in ("nan", "inf", "-inf") else metric


class ForeignTuner(Tuner):
    def __init__(self, tuner_class: Any, arguments: dict[str, Any], search_space: Any, seed: int) -> None:
        self._seed = seed
        with _seeded(seed):
            self._tuner = tuner_class(**copy.deepcopy(arguments))
            self._tuner.update_search_space(copy.deepcopy(search_space))
        self._next_id = 0
        self._generated: deque[tuple[int, Any]] = deque()
        self._running: dict[int, tuple[int, Any]] = {}
        self._unrepeatable: dict[int, Any] = {}

    def ask(self, number: int) -> Suggestion | None:
        if not self._generated:
            self._generate()
        if not self._generated:
            return None
        self._running[number] = _, parameters = self._generated.popleft()
        try:
            return Suggestion(plain(parameters))
        except InputError as error:
            raise TypeError(f"the suggestion {brief(parameters)} {error}") from None

    def recall(self, number: int, suggestion: Suggestion) -> None:
        if self.ask(number) != suggestion:  # it has randomness of its own, so resume as NNI does
            self._unrepeatable[number] = suggestion.parameters

    def accept(self, number: int, point: Point, parameters: Any) -> Any:
        self._unrepeatable[number] = parameters
        return parameters

    def absorb(self, point: Point | None, parameters: Any, outcome: Outcome) -> None:
        if outcome.losses:
            self._tuner.import_data([{"parameter": parameters, "value": _as_nni_gives(outcome.reported)}])

    def tell(self, number: int, outcome: Outcome) -> None:
        parameter_id, parameters = self._running.pop(number, (None, None))
        has_result, metric = outcome.losses is not None, _as_nni_gives(outcome.reported)
        with _seeded(self._seed, "tell", number):
            if number in self._unrepeatable:
                really_run = self._unrepeatable.pop(number)
                if has_result:
                    self._tuner.import_data([{"parameter": really_run, "value": metric}])
                has_result = False
            elif has_result:
                self._tuner.receive_trial_result(
                    parameter_id, parameters, metric, customized=False, trial_job_id=str(number)
                )
            if parameter_id is not None:
                self._tuner.trial_end(parameter_id, has_result, st_callback=self._submit)

    def _generate(self) -> None:
        parameter_id, self._next_id = self._next_id, self._next_id + 1
        with _seeded(self._seed, "ask", parameter_id):
            try:
                generated = self._tuner.generate_multiple_parameters([parameter_id], st_callback=self._submit)
            except importlib.import_module("nni").NoMoreTrialError:
                return
        for parameters in generated:
            self._submit(parameter_id, parameters)

    def _submit(self, parameter_id: int, parameters: Any) -> None:
        self._generated.append((parameter_id, parameters))


class ForeignAssessor(Assessor):
    def __init__(self, assessor_class: Any, arguments: dict[str, Any]) -> None:
        self._assessor = assessor_class(**copy.deepcopy(arguments))
        self._histories: dict[int, list[Any]] = defaultdict(list)
        self._bad: set[int] = set()

    def observe(self, number: int, losses: Sequence[float | None], reported: Sequence[Any]) -> None:
        for metric in reported:
            self._histories[number].append(_as_nni_gives(metric))
            verdict = self._assessor.assess_trial(str(number), list(self._histories[number]))
            if not getattr(verdict, "value", verdict):
                self._bad.add(number)

    def should_stop(self, number: int) -> bool:
        return number in self._bad

    def close(self, number: int, succeeded: bool, loss: float | None = None) -> None:
        self._bad.discard(number)
        if self._histories.pop(number, None):
            self._assessor.trial_end(str(number), succeeded)
