"""Run a sweep in the foreground."""

import argparse
import secrets
import shlex
import signal
import sys
import time
from contextlib import suppress

from nni_airflow.cli.common import add_run_arguments, lookup, print_json, print_notes, root_of, stdout_to_stderr
from nni_airflow.cli.progress import Progress, logging_to_stderr
from nni_airflow.engine.custody import release
from nni_airflow.engine.dispatcher import Dispatcher
from nni_airflow.engine.planning import plan_run
from nni_airflow.engine.results import summarize, summary_lines
from nni_airflow.engine.run import PLAN, Run, address_of, latest_run
from nni_airflow.engine.state import State
from nni_airflow.engine.variables import resolve_variables
from nni_airflow.errors import InputError
from nni_airflow.spec.loading import SweepFile, load_sweep
from nni_airflow.transport.storage import open_storage


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser, default_run="a new one; with --resume, the latest")
    existing = parser.add_mutually_exclusive_group()
    existing.add_argument("--resume", action="store_true", help="go on with a run, keeping its finished trials")
    existing.add_argument("--force", action="store_true", help="delete the run of this id, and start over")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")


def execute(options: argparse.Namespace) -> int:
    file = load_sweep(options.file)
    print_notes(file)
    with stdout_to_stderr(), logging_to_stderr():
        run = _plan(file, options)
        print(f"Results: {run.address}", file=sys.stderr)
        summary = summarize(_dispatch(run), run)
    if options.json:
        print_json(summary)
    else:
        print(*summary_lines(summary), sep="\n")
    if summary["status"] != "SUCCEEDED":
        print(
            f"The sweep {'failed' if summary['status'] == 'FAILED' else 'is unfinished'}. {summary['reason']}",
            file=sys.stderr,
        )
    return 0 if summary["status"] == "SUCCEEDED" else 1


def _plan(file: SweepFile, options: argparse.Namespace) -> Run:
    root = root_of(options, file)
    resolve_variables(file.sweep, str(file.path), lookup)  # a missing secret is known before anything is touched
    try:
        return plan_run(file, root, _choose_run_id(file, root, options), start_over=options.force)
    except OSError as error:
        raise InputError(f"The results root {root} cannot be used: {error}. Give another with --root.") from None


def _choose_run_id(file: SweepFile, root: str, options: argparse.Namespace) -> str:
    if options.run_id is None and not options.resume:
        return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    if options.run_id is None:
        if latest := latest_run(root, file.name):
            return latest.plan.run_id
        raise InputError(f"There is no run to resume in {address_of(root, file.name)}. Leave out --resume.")
    storage = open_storage(address_of(root, file.name, options.run_id))
    names = storage.names("")
    if PLAN in names and not (options.resume or options.force):
        raise InputError(
            f"The run {storage.address()} exists. Add --resume to go on with it, or --force to start over."
        )
    if PLAN not in names and set(names) - {"code"}:
        raise InputError(f"{storage.address()} holds other files than a run's. Choose another --run-id.")
    if PLAN not in names and options.resume:
        print(f"There is no run {options.run_id!r} yet, so it starts from the beginning.", file=sys.stderr)
    return str(options.run_id)


def _dispatch(run: Run) -> State:
    dispatcher = Dispatcher(run, lookup)

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a second Ctrl-C does not wait
        dispatcher.interrupt()

    handled = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]  # nohup
    previous = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, *handled)}
    unfinished = f"It was interrupted. Go on with --run-id {shlex.quote(run.plan.run_id)} --resume."
    try:
        with Progress(dispatcher) as progress:
            is_over = dispatcher.dispatch(on_turn=progress.update)
        if is_over:
            return dispatcher.state
        release(run, unfinished)
        return run.read_state()
    except OSError:  # there is no retry here to adopt the trials
        with suppress(OSError):
            release(run, unfinished)
        raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
