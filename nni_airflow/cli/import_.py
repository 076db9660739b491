"""Let a sweep learn from an Optuna study, or from trials that NNI has exported."""

import argparse
import json
import sys
import time
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from nni_airflow.algorithms.points import part_of_point
from nni_airflow.cli.common import (
    add_run_arguments,
    find_run,
    folders_of,
    for_chosen_item,
    latest_run_of,
    names_a_run,
    root_of,
    stdout_to_stderr,
)
from nni_airflow.cli.optuna_storage import STORAGE_HELP, read_study, without_password
from nni_airflow.cli.steering import add_steering_arguments, steer
from nni_airflow.config.declared import Distribution
from nni_airflow.config.documents import read_document
from nni_airflow.config.items import find_key, items_of, key_of
from nni_airflow.config.loading import SweepFile, load_sweep
from nni_airflow.config.pipeline import Stage, last_of
from nni_airflow.engine.planning.claiming import histories_to_import_into
from nni_airflow.engine.reading.ranking import UnscorableError, rank_of_result, score
from nni_airflow.engine.reading.remembering import describe_results
from nni_airflow.engine.steering.validation import Trials, check_importable, in_search_space
from nni_airflow.engine.stored.addresses import folder_name
from nni_airflow.errors import InputError, brief, suggest


class _Imported(NamedTuple):
    source: str
    trials: Trials
    declared: dict[str, Distribution]
    """The space of a study, where the sweep is an Optuna objective's."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser, default_run="the latest if it is going; else they go into the sweep's history")
    trials = parser.add_argument("trials", metavar="[TRIALS.json]", help="from `nnictl experiment export --type json`")
    trials.required = False  # with nargs="?", argparse would not find it after an option
    parser.add_argument("--storage", metavar="URL", help=f"in its place, {STORAGE_HELP}")
    parser.add_argument("--study", metavar="NAME", help="the study in that storage, if it has several")
    add_steering_arguments(parser)


def execute(options: argparse.Namespace) -> int:
    if bool(options.trials) == bool(options.storage):
        raise InputError("import needs either TRIALS.json or --storage URL. Give one of the two.")
    if names_a_run(options):
        with stdout_to_stderr():
            going = find_run(options)
            steer(going, options, action="import", trials=_read(options, _stage(options, going.pipeline)).trials)
        return 0
    file = load_sweep(options.file, complete=False)
    stage = _stage(options, file.pipeline)
    found = _read(options, stage)
    with stdout_to_stderr():
        root = root_of(options, file)
        run = find_run(options) if options.run_id else latest_run_of(file, folders_of(file, root))
        if run and (options.run_id or not run.is_over(run.read_state())):
            steer(for_chosen_item(run, options), options, action="import", trials=found.trials)
        else:
            _add_to_history(file, root, stage, found, _item(file, options))
    return 0


def _stage(options: argparse.Namespace, pipeline: dict[str, Stage]) -> Stage:
    options.stage = options.stage or last_of(pipeline).name
    if options.stage not in pipeline:
        raise InputError(f"--stage: there is no stage {options.stage!r}. {suggest(options.stage, pipeline)}")
    return pipeline[options.stage]


def _item(file: SweepFile, options: argparse.Namespace) -> str:
    keys = [key_of(item) for item in items_of(file.sweep.for_each)]
    if options.item is None and keys:
        raise InputError(f"{file.path}: each item has a history of its own. Name one, as in --item {keys[0]}.")
    return "" if options.item is None else find_key(options.item, keys, "--item")


def _read(options: argparse.Namespace, stage: Stage) -> _Imported:
    """Only the trials that have a finite score."""
    if storage := options.storage or ("://" in options.trials and options.trials):
        found = _Imported(without_password(storage), *read_study(storage, options.study, stage))
    else:
        found = _Imported(options.trials, _read_nnis(Path(options.trials)), {})
    usable = [trial for trial in found.trials if _is_scorable(trial[1], stage)]
    try:
        check_importable(stage, usable or found.trials)
    except InputError as error:
        raise InputError(f"{found.source}: {error}") from None
    if left_out := len(found.trials) - len(usable):
        print(f"Note: {left_out} trials have no finite score, and are left out.", file=sys.stderr)
    return found._replace(trials=usable)


def _read_nnis(path: Path) -> Trials:
    document, trials = read_document(path, []), []
    if not isinstance(document, list) or not document:
        raise InputError(f'{path}: holds no list of trials. Write it like [{{"parameter": {{"x": 1}}, "value": 0.9}}].')
    for position, entry in enumerate(document):
        if not isinstance(entry, dict) or not isinstance(entry.get("parameter"), dict) or "value" not in entry:
            fix = "needs a mapping `parameter`, and a `value`, as `trials --format nni` writes them"
            raise InputError(f"{path}: entry {position}: {brief(entry)} {fix}.")
        metric = entry["value"]
        try:
            while isinstance(metric, str):  # NNI has it as JSON in a string, and some versions twice over
                metric = json.loads(metric, parse_constant=lambda _: None)
        except ValueError:
            raise InputError(f"{path}: entry {position}: the value {brief(metric)} is not a number.") from None
        trials.append((entry["parameter"], metric))
    return trials


def _is_scorable(metric: Any, stage: Stage) -> bool:
    try:
        return bool(score(metric, stage.sweep.objective))
    except UnscorableError:
        return False


def _add_to_history(file: SweepFile, root: str, stage: Stage, imported: _Imported, item: str) -> None:
    source, trials, declared = imported
    sweep, name = stage.sweep, f"imported {Path(source).name}"
    if sweep.algorithm.name == "Batch":
        raise InputError(f"{source}: none would be used, since Batch runs its own list. Choose another tuner.")
    try:
        inside = in_search_space(stage, trials, part_of_point)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    scored = [(score(metric, sweep.objective), found) for found, metric in inside]
    scored.sort(key=lambda result: rank_of_result(result[0], result[1], sweep))
    results = [{"parameters": found, "heritage": {}, "value": values[0]} for values, found in scored]
    kept = describe_results(stage, results, len(results), declared)
    entry: dict[str, Any] = {"runId": name, "dagId": None, "date": time.time(), "status": "SUCCEEDED", "champion": None}
    entry |= {"seconds": None, "trialSeconds": None, "stages": {stage.name: kept}}
    folder = folder_name(f"{name} {zlib.crc32(json.dumps(results).encode()):x}")  # the same trials twice count once
    histories = histories_to_import_into(file, root)
    for history in histories.values():
        history.of_item(item).add_run(folder, entry)
    is_warm = stage.starts_warm(is_scheduled=file.sweep.airflow.schedule is not None)
    advice = "Its next run starts from them." if is_warm else "Set warmStart: true for its next run to start from them."
    print(f"Trials added to the history of {' and '.join(histories)}: {len(kept['trials'])}. {advice}")
    if outside := len(trials) - len(inside):
        print(f"Left out, since they lie outside the search space: {outside}.")
    if thinned := len(inside) - len(kept["trials"]):
        print(f"Left out, since a history keeps only the best and a sample of the others: {thinned}.")
