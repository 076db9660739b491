"""`@task.sweep`: the sweep file is the decorator's keywords, and the trial is the function."""

import functools
import json
from collections.abc import Callable
from typing import Any

from airflow.sdk import XComArg

from nni_airflow.dag import add_sweep, current_dag, new_group
from nni_airflow.errors import InputError, suggest
from nni_airflow.spec.distributions import in_nni_format
from nni_airflow.spec.fields import MASK, fold
from nni_airflow.spec.functions import source_path
from nni_airflow.spec.loading import SweepFile, sweep_from
from nni_airflow.spec.masking import masked
from nni_airflow.spec.shipping import Shipment, ship
from nni_airflow.spec.sweep import Sweep

_SHORT_KEYS = {"space": "searchSpace", "trials": "maxTrialNumber", "searchspace": "searchSpace"}
_OWN_KEYS = ("space", "trials", "mode", "metric", "group_id")
_KNOWN_KEYS = set(map(fold, [*_OWN_KEYS, *Sweep.model_fields, *Sweep.obsolete]))


def sweep_task(function: Any = None, /, *, group_id: str | None = None, **keys: Any) -> Callable[..., Any]:
    """Tunes a function. Calling it in a DAG adds the sweep, with the arguments as inputs, and gives its summary.

    :param keys: `space`, `trials`, `mode` and `metric`, and any key of a sweep file, like `trial_concurrency`.
    :param group_id: The id of its task group. The default is the function's name.
    """
    if function is None:
        return functools.partial(sweep_task, group_id=group_id, **keys)
    shipment = ship(function)

    @functools.wraps(function)
    def add_to_dag(*arguments: Any, **inputs: Any) -> XComArg:
        dag, group = current_dag("@task.sweep"), new_group(group_id or function.__name__)
        try:
            inputs = _by_name(function, arguments) | inputs
            document = _document(keys, f"{dag.dag_id}.{group.group_id}")
        except InputError as error:
            raise InputError(f"{shipment.origin}: {error}") from None
        late_space = document.pop("searchSpace") if isinstance(document.get("searchSpace"), XComArg) else None
        file = _sweep_file(document, shipment)
        if late_space is None:
            file.with_changes({"inputs": file.sweep.inputs | dict.fromkeys(inputs)}, str(file.path)).check_complete()
        return add_sweep(dag, group, file, inputs or None, late_space)

    return add_to_dag


def _by_name(function: Callable[..., Any], arguments: tuple[Any, ...]) -> dict[str, Any]:
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    if len(arguments) > len(names):
        raise InputError(f"{function.__name__} is given too many arguments. Give its inputs by name.")
    return dict(zip(names, arguments, strict=False))


def _document(keys: dict[str, Any], name: str) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for key, value in keys.items():
        if fold(key) not in _KNOWN_KEYS:
            raise InputError(f"unknown key {key!r}. {suggest(key, [*_OWN_KEYS, *Sweep.model_fields])}")
        if key in ("mode", "metric"):
            document.setdefault("objective", {})[key] = value
        elif (meant := _SHORT_KEYS.get(fold(key), key)) in document or (
            key == "objective" and {"mode", "metric"} & {*keys}
        ):
            raise InputError(f"{key}: another keyword says the same. Remove one.")
        else:
            document[meant] = in_nni_format(value) if meant == "searchSpace" else value
    return document if "experimentname" in map(fold, document) else document | {"experimentName": name}


def _sweep_file(document: dict[str, Any], shipment: Shipment) -> SweepFile:
    file = sweep_from(
        document | {"trialFunction": shipment.target},
        shipment.origin,
        made_files={source_path(shipment.target): shipment.source},
        ships_folder=shipment.needs_neighbours or "trialcodedirectory" in map(fold, document),
    )
    if MASK in json.dumps(masked(file.sweep)):
        raise InputError(
            f"{file.path}: a password or token is written out, and Airflow shows a DAG's code to its viewers. "
            "Use connId, or in env <% $connections.ID.password %> or <% $variables.KEY %>."
        )
    return file
