"""Run one trial again on this terminal, with its run's code, inputs and seed."""

import argparse
import copy
import tempfile
from pathlib import Path
from typing import Any

import yaml

from nni_airflow.cli.common import add_item_argument, add_run_arguments, find_run, lookup, stdout_to_stderr
from nni_airflow.config.documents import parse_document
from nni_airflow.config.references import children_of
from nni_airflow.config.spelling import checked_values
from nni_airflow.engine.planning.replaying import replay
from nni_airflow.engine.reading.ranking import ranked
from nni_airflow.engine.reading.wording import headline
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import State
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.errors import InputError, brief, suggest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    add_item_argument(parser)
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("--trial", type=int, metavar="N")
    which.add_argument("--best", action="store_true")
    parser.add_argument("--stage", help="of a pipeline (default: the last)")
    parser.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="change a parameter or an input"
    )


def execute(options: argparse.Namespace) -> int:
    with stdout_to_stderr():
        run = find_run(options)
        state = run.read_state()
        original = _chosen(run, state, options)
        changes = _changes(run, state, original, options.set)
        folder = Path(tempfile.mkdtemp(prefix="nni-airflow-replay-"))
        trial = replay(run, state, original, changes, folder, lookup)
    print(headline(trial))
    if original.own_value is not None:
        print(f"In the run, it had {original.own_value:.6g}.")
    if original.repeats and original.value is not None:
        print(f"That is repeat {original.repeat} of a parameter set whose mean is {original.value:.6g}.")
    print(f"Its output: {folder / trial.output_folder}")
    return 1 if trial.state == "FAILED" else 0


def _chosen(run: Run, state: State, options: argparse.Namespace) -> Trial:
    if (name := options.stage or run.last.name) not in run.stages:
        raise InputError(f"--stage: there is no stage {name!r}. {suggest(name, run.stages)}")
    trials = state.searches[run.search_of(name)].trials
    found = ranked(trials, run.stages[name].sweep) if options.best else [t for t in trials if t.number == options.trial]
    if not found:
        wanted = "no best trial" if options.best else f"no trial {options.trial}"
        raise InputError(
            f"{run.address} has {wanted}, among {len(trials)}. See `nni-airflow trials`, and give --trial."
        )
    return found[0]


def _changes(run: Run, state: State, trial: Trial, settings: list[str]) -> dict[str, Any]:
    """By their top-level names. A name with dots goes into a nested value."""
    own = children_of(trial.parameters) | run.stages[trial.stage].sweep.inputs | run.items.get(run.item, {})
    searches = (state.searches[name] for name in (trial.search, run.search_of(run.last.name)))
    values = copy.deepcopy({name: None for search in searches for name in search.declared} | own)
    changed = set()
    for setting in settings:
        name, has_value, text = setting.partition("=")
        if not has_value:
            raise InputError(f"--set: {brief(setting)} has no value. Write it like --set lr=0.01.")
        place, (*groups, last) = values, [name] if name in values else name.split(".")
        for key in (*groups, last):
            if not isinstance(place, dict) or key not in place:
                raise InputError(f"--set: the trial has no {brief(name)}. {suggest(key, children_of(place))}")
            holder, place = place, place[key]
        holder[last] = text if isinstance(place, str) else _value_of(text, like=place)
        changed.add([*groups, last][0])
    return {name: values[name] for name in changed}


def _value_of(text: str, like: Any) -> Any:
    try:
        value = checked_values(parse_document(text.encode(errors="replace"), "--set", []), "--set")
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"--set: {brief(text)} cannot be read ({error}). Write it as JSON.") from None
    return float(value) if type(like) is float and type(value) is int else value
