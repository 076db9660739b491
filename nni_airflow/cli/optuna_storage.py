"""Optuna's storages, for `export` and `import`."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from nni_airflow.config.declared import Distribution, widened
from nni_airflow.config.pipeline import Stage
from nni_airflow.config.space import Choice, Constant, Space, name_of, parse_space
from nni_airflow.engine.steering.validation import Trials
from nni_airflow.errors import InputError, SweepError, suggest

if TYPE_CHECKING:
    import optuna

STORAGE_HELP = "Optuna's storage: a URL like sqlite:///studies.db, or the path of a journal file"


def without_password(storage: str) -> str:
    return re.sub(r"(?<=://)([^:/@]*):.*@", r"\1:***@", storage).partition("?")[0]


@contextmanager
def opened(storage: str, *, must_exist: bool) -> Iterator["optuna.storages.BaseStorage"]:
    import optuna
    from optuna.storages.journal import JournalFileBackend
    from sqlalchemy.exc import SQLAlchemyError

    path = storage.removeprefix("sqlite:///").partition("?")[0]
    if must_exist and "://" not in path and not os.path.isfile(path):
        raise InputError(f"{path} does not exist. Give {STORAGE_HELP}.")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield optuna.storages.get_storage(
            storage if "://" in storage else optuna.storages.JournalStorage(JournalFileBackend(storage))
        )
    except SweepError:
        raise
    except (SQLAlchemyError, ImportError, RuntimeError, OSError, ValueError) as error:
        cause = str(getattr(error, "orig", None) or error).splitlines()[0].replace(storage, without_password(storage))
        raise InputError(
            f"{without_password(storage)} cannot be used: {cause.rstrip('.')}. Give {STORAGE_HELP}."
        ) from None


def read_study(storage: str, name: str | None, stage: Stage) -> tuple[Trials, dict[str, Distribution]]:
    """Its complete trials, and the space that they have declared."""
    import optuna

    from nni_airflow.algorithms.optuna_distributions import from_optuna

    where, objectives = without_password(storage), stage.sweep.objective
    with opened(storage, must_exist=True) as store:
        names = optuna.get_all_study_names(store)
        if name not in names and (name or len(names) != 1):
            fix = f"Name one with --study. {suggest(name or '', names[:50])}" if names else "Check its address."
            raise InputError(f"{where} has {f'no study {name!r}' if name else f'{len(names)} studies'}. {fix}")
        study = optuna.load_study(study_name=name or names[0], storage=store)
        found = study.get_trials(deepcopy=False, states=[optuna.trial.TrialState.COMPLETE])
        theirs, ours = [direction.name.lower() for direction in study.directions], [goal.mode for goal in objectives]
    if theirs != ours:
        raise InputError(
            f"{where}: the study is to {' and '.join(theirs)}, but the sweep is to {' and '.join(map(str, ours))}. "
            "Import a study of the same metric."
        )
    if not found:
        raise InputError(f"{where}: the study {study.study_name!r} has no complete trial. Name another with --study.")
    declared: dict[str, Distribution] = {}
    for parameter, distribution in (entry for trial in found for entry in trial.distributions.items()):
        declared[parameter] = widened(declared.get(parameter), from_optuna(distribution))
    metrics = [goal.metric for goal in objectives]
    space, named = stage.sweep.search_space, _named_options(stage)
    trials = [(_in_our_form(one.params, space, named), dict(zip(metrics, one.values, strict=True))) for one in found]
    return trials, declared if stage.sweep.is_declared else {}


def _named_options(stage: Stage) -> list[tuple[str, Any]]:
    """Each as the name of its choice, and its own `_name`."""
    has_space = stage.sweep.search_space and stage.sweep.algorithm.is_built_in
    choices = (
        (one for one in parse_space(stage.sweep.search_space).walk() if isinstance(one, Choice)) if has_space else ()
    )
    options = ((choice, option) for choice in choices for option in choice.options if isinstance(option, Space))
    return [
        (name_of(choice), name.value)
        for choice, one in options
        if isinstance(name := one.entries.get("_name"), Constant)
    ]


def _in_our_form(flat: dict[str, Any], space: Any, named: list[tuple[str, Any]]) -> dict[str, Any]:
    """A study has `optimizer` and `optimizer.lr` where a nested search space has a mapping."""
    from nni_airflow.algorithms.optuna_distributions import from_choice

    parameters: dict[str, Any] = {}
    for name, value in sorted(flat.items()):
        *groups, last = name.split(".") if isinstance(space, dict) and name not in space else [name]
        place = parameters
        for group in groups:
            if not isinstance(place.get(group), dict):  # an option without a name is known by its own parameters
                place[group] = {}
            place = place[group]
        place[last] = {"_name": value} if (name, value) in named else from_choice(value)
    return parameters
