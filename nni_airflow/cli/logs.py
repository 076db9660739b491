"""Print a trial's log, or a line for each trial that has ended."""

import argparse
import functools
import sys
import time
from collections.abc import Callable

from nni_airflow.cli.common import add_item_argument, add_run_arguments, find_run, stdout_to_stderr
from nni_airflow.engine.environments.services import Services
from nni_airflow.engine.reading.wording import headline
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.journal import Journal
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.errors import InputError, suggest
from nni_airflow.runner.messages import TRIAL_LOG

_CHUNK, _POLL_SECONDS = 2**20, 0.3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    add_item_argument(parser)
    parser.add_argument("--trial", type=int, metavar="NUMBER")
    parser.add_argument("--stage", help="the trial's stage; by default the last")
    parser.add_argument("--follow", "-f", action="store_true", help="go on until the trial, or the run, has ended")


def execute(options: argparse.Namespace) -> int:
    with stdout_to_stderr():
        run = find_run(options)
    if options.trial is None:
        _print_events(run, options.follow)
    elif (stage := options.stage or run.last.name) in run.stages:
        _print_log(run, stage, options.trial, options.follow)
    else:
        raise InputError(f"--stage: there is no stage {stage!r}. {suggest(stage, run.stages)}")
    return 0


def _print_events(run: Run, follow: bool) -> None:
    journal = Journal(run.storage)

    def show(record: r.Record) -> None:
        if isinstance(record, r.Finished) and (record.search in run.searches or not run.item):
            print(headline(journal.state.searches[record.search].trials[record.number]), flush=True)
        elif isinstance(record, r.Steered):
            refusal = f" That was refused: {record.refusal}" if record.refusal else ""
            print(f"{record.by} asked to {record.words}.{refusal}", flush=True)
        elif isinstance(record, r.Waiting) and record.reason:
            print(f"Trials are waiting: {record.reason}.", flush=True)
        elif isinstance(record, r.Concluded):
            print(f"The run has ended as {record.status}. {record.reason or ''}".rstrip(), flush=True)

    while not run.is_over(journal.refresh(show)) and follow:
        time.sleep(_POLL_SECONDS)


def _print_log(run: Run, stage: str, number: int, follow: bool) -> None:
    journal, offset, source = Journal(run.storage), 0, None
    services = functools.cache(lambda: Services(run))  # only a log that is still elsewhere needs them
    while True:
        trials = journal.refresh().searches[run.search_of(stage)].trials
        trial, is_over = trials[number] if 0 <= number < len(trials) else None, run.is_over(journal.state)
        if not trial and (is_over or not follow):
            raise InputError(f"--trial: there is no trial {number} in {stage}, which has {len(trials)}.")
        if trial and trial.attempt:
            # A rerun on the same machine adds to the log, and one on another begins a new one.
            offset, source = offset if source == trial.attempt.service else 0, trial.attempt.service
            offset = _copy_from(run, services, trial, offset)
        if not follow or is_over or (trial and run.has_log_of(trial)):
            return
        time.sleep(_POLL_SECONDS)


def _copy_from(run: Run, services: Callable[[], Services], trial: Trial, offset: int) -> int:
    attempt = trial.current
    is_here = trial.collected or run.is_in_place(attempt) or attempt.service not in services()
    while True:
        with stdout_to_stderr():
            storage = run.storage if is_here else services()[attempt.service].site_of(attempt.environment)
            data = storage.read(f"{attempt.folder}/{TRIAL_LOG}", offset, _CHUNK)
        if not data:
            return offset
        offset += sys.stdout.buffer.write(data)
        sys.stdout.flush()
