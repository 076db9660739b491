"""`@task.sweep`: the sweep file is the decorator's keywords, and the trial is the function."""

import functools
import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from airflow.sdk import XComArg

from nni_airflow.config.distributions import in_nni_format
from nni_airflow.config.extraction import ship
from nni_airflow.config.fields import MASK, fold
from nni_airflow.config.loading import SweepFile, sweep_from
from nni_airflow.config.masking import masked
from nni_airflow.config.safety import exposed_inputs
from nni_airflow.config.sweep import Sweep
from nni_airflow.dag import add_sweep, current_dag, new_group
from nni_airflow.errors import InputError, suggest

_SHORT_KEYS = {"space": "search_space", "trials": "max_trial_number"}
_BLOCKS = {"mode": "objective", "metric": "objective", "pool": "airflow", "queue": "airflow"}
_KNOWN = [*_SHORT_KEYS, *_BLOCKS, *Sweep.model_fields, *Sweep.obsolete]
_KEEP_IT_SECRET = "Use conn_id, or in env <% $connections.ID.password %> or <% $variables.KEY %>."


def sweep_task(function: Any = None, /, **keys: Any) -> Callable[..., Any]:
    """Tunes a function. Calling it in a DAG adds the sweep, with the arguments as inputs, and gives its summary.

    :param keys: `space`, `trials`, `mode`, `metric`, `task_id`, and any key of a sweep file, like `trial_concurrency`.
    """
    return SweepTask(function, keys) if function else functools.partial(sweep_task, **keys)


class SweepTask:
    def __init__(self, function: Callable[..., Any], keys: dict[str, Any]) -> None:
        self.function, self._keys, self._extracted = function, keys, ship(function)

    def override(self, **keys: Any) -> "SweepTask":
        return SweepTask(self.function, self._keys | keys)

    def __call__(self, *arguments: Any, **inputs: Any) -> XComArg:
        keys, extracted = dict(self._keys), self._extracted
        dag, group = current_dag("@task.sweep"), new_group(keys.pop("task_id", self.function.__name__))
        with self._naming_the_file():
            document = {"experimentname": f"{dag.dag_id}.{group.group_id}", **_document(keys)}
        late_space = document.pop("searchspace") if isinstance(document.get("searchspace"), XComArg) else None
        document["trialfunction"] = extracted.target
        file = sweep_from(document, extracted.origin, extracted.files, ships_folder="trialcodedirectory" in document)
        with self._naming_the_file():
            inputs = self._by_name(arguments, inputs, file)
            _check(file, inputs)
        if late_space is None:
            file.with_changes({"inputs": file.sweep.inputs | dict.fromkeys(inputs)}, str(file.path)).check_complete()
        return add_sweep(dag, group, file, inputs or None, late_space)

    def _by_name(self, arguments: tuple[Any, ...], inputs: dict[str, Any], file: SweepFile) -> dict[str, Any]:
        """Positional arguments go to the parameters that nothing else sets."""
        code, taken = self.function.__code__, set(inputs).union(*(stage.tuned for stage in file.pipeline.values()))
        free = [name for name in code.co_varnames[: code.co_argcount] if name not in taken]
        if len(arguments) > len(free):
            raise InputError(f"{code.co_name} is given too many arguments. Give its inputs by name.")
        return dict(zip(free, arguments, strict=False)) | inputs

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self._extracted.origin}: {self.function.__name__}: {error}") from None


def _document(keys: dict[str, Any]) -> dict[str, Any]:
    """With its keys folded."""
    document: dict[str, Any] = {}
    for key, value in sorted(keys.items(), key=lambda item: item[0] in _BLOCKS):
        if fold(key) not in map(fold, _KNOWN):
            raise InputError(f"unknown key {key!r}. {suggest(Sweep.meant_by.get(fold(key), key), _KNOWN)}")
        if (meant := fold(_SHORT_KEYS.get(key, key))) in document:
            raise InputError(f"{key}: another keyword says the same. Remove one.")
        if block := _BLOCKS.get(key):
            if not isinstance(given := document.get(block, {}), dict):
                raise InputError(f"{key}: belongs in {block}, since that is given. Move it there.")
            document[block] = given | {key: value}
        else:
            document[meant] = _as_in_a_file(meant, value)
    return document


def _as_in_a_file(key: str, value: Any) -> Any:
    if key == "stages" and isinstance(value, dict):
        return {name: {k: _as_in_a_file(fold(k), v) for k, v in dict(block).items()} for name, block in value.items()}
    if key in ("tuner", "assessor") and isinstance(value, str):
        return {"name": value}
    return in_nni_format(value) if key == "searchspace" else value


def _check(file: SweepFile, inputs: dict[str, Any]) -> None:
    if MASK in json.dumps(masked(file.sweep)):
        raise InputError(f"a password or token is written out, and Airflow shows a DAG's code. {_KEEP_IT_SECRET}")
    for problem in exposed_inputs(inputs):
        raise InputError(problem)
    for stage in file.pipeline.values():
        is_endless = math.isinf(stage.budget()) and not stage.sweep.max_experiment_duration
        if is_endless and stage.sweep.algorithm.is_built_in and not stage.is_exhaustive:
            raise InputError("nothing would end this sweep. Give trials, or max_experiment_duration.")
