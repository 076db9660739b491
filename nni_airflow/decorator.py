"""`@task.sweep`: the sweep file is the decorator's keywords, and the trial is the function."""

import functools
import inspect
import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from airflow.sdk import XComArg

from nni_airflow.config.distributions import in_nni_format
from nni_airflow.config.extraction import ExtractedFunction, extract
from nni_airflow.config.fields import MASK, fold
from nni_airflow.config.loading import SweepFile, sweep_from
from nni_airflow.config.masking import masked
from nni_airflow.config.safety import exposed_inputs
from nni_airflow.config.sweep import Sweep
from nni_airflow.dag import add_sweep, current_dag, new_group
from nni_airflow.errors import InputError, suggest
from nni_airflow.expansion import Expansion
from nni_airflow.task_arguments import NAMES, check_task_arguments

_SHORT_KEYS = {"space": "search_space", "trials": "max_trial_number"}
_BLOCKS = {"mode": "objective", "metric": "objective"}
_KNOWN = [*_SHORT_KEYS, *_BLOCKS, *Sweep.model_fields, *Sweep.obsolete]
_OF_THE_TASK = [name for name in NAMES if name not in Sweep.model_fields]  # both have `resources`
_MEANT_BY = {"ntrials": "trials", "njobs": "trial_concurrency", "direction": "mode", "directions": "mode"}
"""For the keywords of Optuna, folded."""
_KEEP_IT_SECRET = "Use conn_id, or in env <% $connections.ID.password %> or <% $variables.KEY %>."


def sweep_task(function: Any = None, /, **keys: Any) -> Callable[..., Any]:
    """Tunes a function. Calling it in a DAG adds the sweep, with the arguments as inputs, and gives its summary.

    :param function: One that takes the parameters of `space`, or an Optuna objective. `"module:function"` names one.
    :param keys: `space`, `trials`, `mode`, `metric`, any key of a sweep file, like `trial_concurrency`, and the
        arguments of any Airflow task, like `task_id` and `retries`.
    """
    return functools.partial(sweep_task, **keys) if function is None else SweepTask(function, extract(function), keys)


@dataclass(frozen=True, eq=False)
class SweepTask:
    function: Any
    _extracted: ExtractedFunction
    _keys: dict[str, Any]
    _inputs: dict[str, Any] = field(default_factory=dict)

    def override(self, **keys: Any) -> "SweepTask":
        return replace(self, _keys=self._keys | keys)

    def partial(self, **inputs: Any) -> "SweepTask":
        """Fixes the inputs that all items share."""
        return replace(self, _inputs=self._inputs | inputs)

    def expand(self, **lists: Any) -> XComArg:
        """Adds one sweep with an item for each combination of values, and gives the list of their summaries."""
        return self._add((), {}, Expansion("expand()", lists))

    def expand_kwargs(self, kwargs: Any, *, strict: bool = True) -> XComArg:
        """The same for a list of mappings. Whatever `strict` says, an item cannot replace an input of `partial`."""
        return self._add((), {}, Expansion("expand_kwargs()", kwargs))

    def __call__(self, /, *arguments: Any, **inputs: Any) -> XComArg:
        return self._add(arguments, inputs, None)

    def _add(self, arguments: tuple[Any, ...], inputs: dict[str, Any], expansion: Expansion | None) -> XComArg:
        keys, extracted = dict(self._keys), self._extracted
        dag, group = current_dag("@task.sweep"), new_group(keys.pop("task_id", extracted.name))
        task_arguments = {name: keys.pop(name) for name in _OF_THE_TASK if name in keys}
        with self._naming_the_file():
            check_task_arguments(task_arguments)
            expansion = _take_expansion(keys, expansion)
            document = {"experimentname": f"{dag.dag_id}.{group.group_id}", **_document(keys)}
        late_space = document.pop("searchspace") if isinstance(document.get("searchspace"), XComArg) else None
        document["trialfunction"] = extracted.target
        file = sweep_from(document, extracted.origin, extracted.files, ships_folder="trialcodedirectory" in document)
        with self._naming_the_file():
            item_names = expansion.names if expansion else []
            inputs = self._by_name(arguments, self._inputs | inputs, file, item_names or [])
            _check(file, inputs)
        if late_space is None and item_names is not None:
            names = {"inputs": file.sweep.inputs | dict.fromkeys(inputs)}
            names |= {"forEach": {name: [None] for name in item_names}} if item_names else {}
            file.with_changes(names, str(file.path)).check_complete()
        return add_sweep(
            dag,
            group,
            file,
            inputs=inputs or None,
            search_space=late_space,
            expansion=expansion,
            task_arguments=task_arguments,
        )

    def _by_name(
        self, arguments: tuple[Any, ...], inputs: dict[str, Any], file: SweepFile, item_names: list[str]
    ) -> dict[str, Any]:
        """Positional arguments go to the parameters that nothing else sets."""
        taken = set(inputs).union(item_names, *(stage.tuned for stage in file.pipeline.values()))
        parameters = (
            inspect.signature(self.function).parameters.values() if arguments and callable(self.function) else ()
        )
        names = [parameter.name for parameter in parameters if parameter.kind == parameter.POSITIONAL_OR_KEYWORD]
        if any(stage.takes_a_trial for stage in file.pipeline.values()):
            taken.update(["trial"] if "trial" in names else names[:1])
        if len(arguments) > len(free := [name for name in names if name not in taken]):
            raise InputError(f"{self._extracted.name} is given too many arguments. Give its inputs by name.")
        return dict(zip(free, arguments, strict=False)) | inputs

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self._extracted.origin}: {self._extracted.name}: {error}") from None


def _take_expansion(keys: dict[str, Any], expansion: Expansion | None) -> Expansion | None:
    """Takes `for_each` out of `keys`, since it may hold XComs, which only plan can read."""
    for key in [key for key in keys if fold(key) == "foreach"]:
        if (given := keys.pop(key)) is not None:
            if expansion:
                raise InputError(f"{key}: {expansion.asker} gives the items too. Remove one.")
            expansion = Expansion("for_each", given)
    if expansion:
        expansion.check()
    return expansion


def _document(keys: dict[str, Any]) -> dict[str, Any]:
    """With its keys folded."""
    document: dict[str, Any] = {}
    for key, value in sorted(keys.items(), key=lambda item: item[0] in _BLOCKS):
        _check_keyword(key, value)
        if (meant := fold(_SHORT_KEYS.get(key, key))) in document:
            raise InputError(f"{key}: another keyword says the same. Remove one.")
        if block := _BLOCKS.get(key):
            if not isinstance(given := document.get(block, {}), dict):
                raise InputError(f"{key}: belongs in {block}, since that is given. Move it there.")
            document[block] = given | {key: value}
        else:
            document[meant] = _as_in_a_file(meant, value)
    if isinstance(objective := document.get("objective"), dict) and isinstance(objective.get("mode"), list | tuple):
        document["objective"] = [objective | {"mode": mode} for mode in objective["mode"]]
    return document


def _check_keyword(key: str, value: Any) -> None:
    if fold(key) not in map(fold, _KNOWN):
        meant = _MEANT_BY.get(fold(key)) or Sweep.meant_by.get(fold(key), key)
        raise InputError(f"unknown key {key!r}. {suggest(meant, [*_KNOWN, *_OF_THE_TASK])}")
    if key == "python" and isinstance(value, float):
        raise InputError(f"python: {value} is a number, which cannot tell 3.1 from 3.10. Put it in quotes.")
    if type(value).__module__.startswith("airflow.") and fold(_SHORT_KEYS.get(key, key)) != "searchspace":
        raise InputError(
            f"{key}: must be known as the DAG is parsed. Write a value. The trigger form can change trials."
        )


def _as_in_a_file(key: str, value: Any) -> Any:
    if key == "stages" and isinstance(value, dict):
        return {name: {k: _as_in_a_file(fold(k), v) for k, v in dict(block).items()} for name, block in value.items()}
    if key in ("tuner", "assessor") and isinstance(value, str):
        return {"className" if "." in value else "name": value}
    if key in ("tuner", "assessor") and type(value).__module__.startswith("optuna."):
        name = ".".join([*type(value).__module__.split(".")[:2], type(value).__name__])
        raise InputError(
            f"{key}: a run cannot store an object. Write {{'class_name': {name!r}, 'class_args': {{...}}}}."
        )
    return in_nni_format(value) if key == "searchspace" else value


def _check(file: SweepFile, inputs: dict[str, Any]) -> None:
    if MASK in json.dumps(masked(file.sweep)):
        raise InputError(f"a password or token is written out, and Airflow shows a DAG's code. {_KEEP_IT_SECRET}")
    for problem in exposed_inputs(inputs):
        raise InputError(problem)
    for stage in file.pipeline.values():
        is_endless = math.isinf(stage.budget()) and not stage.has_a_limit
        tuner = stage.sweep.algorithm
        if is_endless and tuner.is_built_in and not re.search("Grid|Batch|BruteForce", tuner.label):
            raise InputError("nothing would end this sweep. Give trials, or max_experiment_duration.")
