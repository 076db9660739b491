"""Change the budget, the concurrency or the search space of a run that is going, or add a trial to it."""

import argparse
from pathlib import Path
from typing import Any

import yaml

from nni_airflow.cli.common import add_run_arguments, find_run, stdout_to_stderr
from nni_airflow.cli.steering import add_steering_arguments, steer
from nni_airflow.config.documents import parse_document
from nni_airflow.config.spelling import checked_values, read_values
from nni_airflow.errors import InputError, brief


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument("--max-trial-number", metavar="COUNT", help="or none, for no limit")
    parser.add_argument("--max-experiment-duration", metavar="DURATION", help="like 90s, 30m or 2d; or none")
    parser.add_argument("--trial-concurrency", metavar="COUNT")
    parser.add_argument("--search-space", type=Path, metavar="SPACE_FILE")
    parser.add_argument("--add-trial", metavar="PARAMETERS", help="like '{lr: 0.01}'")
    add_steering_arguments(parser)


def execute(options: argparse.Namespace) -> int:
    changes = {
        "maxTrialNumber": options.max_trial_number,
        "maxExperimentDuration": options.max_experiment_duration,
        "trialConcurrency": options.trial_concurrency,
        "searchSpace": options.search_space and read_values(options.search_space, []),
    }
    if unset := [key for key in ("maxTrialNumber", "maxExperimentDuration") if (changes[key] or "").lower() == "none"]:
        changes |= dict.fromkeys(unset) | {"unset": unset}
    parameters = options.add_trial and _parameters(options.add_trial)
    with stdout_to_stderr():
        run = find_run(options)
        if options.add_trial is None or any(value is not None for value in changes.values()):
            steer(run, options, action="update", **changes)
        if options.add_trial is not None:
            steer(run, options, action="addTrial", parameters=parameters)
    return 0


def _parameters(text: str) -> Any:
    try:
        document = parse_document(text.encode(errors="replace"), "--add-trial", [])
    except (yaml.YAMLError, ValueError):
        raise InputError(
            f"--add-trial: {brief(text)} is neither JSON nor YAML. Write it like '{{lr: 0.01}}'."
        ) from None
    return checked_values(document, "--add-trial")
