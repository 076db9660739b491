"""Run a sweep in the foreground."""

import argparse
import errno
import secrets
import shlex
import signal
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime

from nni_airflow.cli.common import add_run_arguments, lookup, print_json, print_notes, root_of, stdout_to_stderr
from nni_airflow.cli.progress import Progress, logging_to_stderr
from nni_airflow.config.loading import SweepFile, load_sweep
from nni_airflow.config.source import Source
from nni_airflow.engine.dispatch.closing import describe_crash, release
from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.environments.provisioning import resolve_variables
from nni_airflow.engine.planning.claiming import Claim, ClaimLostError, choose_history, claimant_of
from nni_airflow.engine.planning.planner import Resumption, RunContext, plan_run
from nni_airflow.engine.stored.addresses import address_of
from nni_airflow.engine.stored.batches import FencedError
from nni_airflow.engine.stored.catalogue import latest_run_in
from nni_airflow.engine.stored.plan import PLAN, Plan
from nni_airflow.engine.stored.records import RunStatus
from nni_airflow.engine.stored.run import PAST, PAST_OF_ITEMS, Run
from nni_airflow.engine.stored.state import State
from nni_airflow.engine.summary import summarize, summary_lines
from nni_airflow.errors import InputError, SweepError
from nni_airflow.transport import open_storage

_WRONG_PLACE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOENT, errno.ENOTDIR, errno.EEXIST)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s FILE [options]"  # FILE comes first, or --resume would take it for a stage
    add_run_arguments(parser, default_run="a new one; with --resume, the latest")
    existing = parser.add_mutually_exclusive_group()
    existing.add_argument(
        "--resume",
        nargs="*",
        metavar="STAGE",
        help="go on with a run. Stages that have not changed keep their results; or only these and their ancestors do",
    )
    existing.add_argument("--force", action="store_true", help="delete the run of this id, and start over")
    parser.add_argument("--rerun-failed", action="store_true", help="resume, rerun the failed trials, keep the others")
    parser.add_argument("--debug", action="store_true", help="run trials here, one at a time, on this terminal")
    parser.add_argument("--logical-date", type=_date, metavar="DATE", help="the date that the run is for; default: now")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")


def execute(options: argparse.Namespace) -> int:
    file = load_sweep(options.file)
    print_notes(file)
    if options.rerun_failed and options.force:
        raise InputError("--force deletes the trials that --rerun-failed would rerun. Leave out one of the two.")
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


def _date(text: str) -> datetime:
    try:
        date = datetime.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a date like 2026-03-01 or 2026-03-01T06:00+01:00") from None
    return date if date.tzinfo else date.replace(tzinfo=UTC)


def _plan(file: SweepFile, options: argparse.Namespace) -> Run:
    root = root_of(options, file)
    resolve_variables(file.sweep, Source(str(file.path)), lookup)  # so that a missing secret touches nothing
    context = RunContext(options.logical_date, is_debug=options.debug)
    resumption = Resumption(options.force, options.resume or (), options.rerun_failed)
    try:
        while True:
            with suppress(ClaimLostError):
                claim = choose_history(file, root, claimant_of(file))
                # A debugging run has no history, and records an owner only so that a changed name is found again.
                record = claim.record if not options.debug or claim.file.name != file.name else lambda: None
                return plan_run(claim.file, root, _choose_run_id(claim, root, options), context, resumption, record)
    except OSError as error:
        if error.errno not in _WRONG_PLACE:
            raise
        raise InputError(f"The results root {root} cannot be used: {error}. Give another with --root.") from None


def _choose_run_id(claim: Claim, root: str, options: argparse.Namespace) -> str:
    file, folder = claim.file, address_of(root, claim.file.name)
    resumes = options.resume is not None or options.rerun_failed
    if options.run_id is None and not resumes:
        return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    if options.run_id is None:
        if latest := latest_run_in([folder], lambda run: run.maker.is_now(claimant_of(file))):
            return latest.plan.run_id
        if theirs := latest_run_in([folder]):
            raise InputError(
                f"The runs in {folder} were not begun from this file on the command line: the latest is of "
                f"{theirs.maker}. Leave out --resume, or name a run with --run-id."
            )
        raise InputError(f"There is no run to resume in {folder}. Leave out --resume.")
    storage = open_storage(address_of(folder, options.run_id))
    names = storage.names("")
    if PLAN in names and not (resumes or options.force):
        raise InputError(
            f"The run {storage.address()} exists. Add --resume to go on with it, or --force to start over."
        )
    if file.sweep.read_only_history and (plan := Plan.read(storage)):
        maker = Run(storage, plan).maker
        if not maker.is_now(claimant_of(file)):
            raise InputError(
                f"The run {storage.address()} is of {maker}, and readOnlyHistory is set. Choose another --run-id."
            )
    if PLAN not in names and set(names) - {"code", PAST, PAST_OF_ITEMS}:
        raise InputError(f"{storage.address()} holds other files than a run's. Choose another --run-id.")
    if PLAN not in names and resumes:
        print(f"There is no run {options.run_id!r} yet, so it starts from the beginning.", file=sys.stderr)
    return str(options.run_id)


def _dispatch(run: Run) -> State:
    dispatcher: Dispatcher | None = None
    was_interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal was_interrupted
        was_interrupted = True
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a second Ctrl-C does not wait
        if dispatcher:
            dispatcher.interrupt()

    handled = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]  # nohup
    previous = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, *handled)}
    advice = f"Go on with --run-id {shlex.quote(run.plan.run_id)} --resume."
    try:
        dispatcher = Dispatcher(run, lookup)
        if was_interrupted:
            dispatcher.interrupt()
        if run.is_debugged:  # a display would draw over the debugger's prompt
            is_over = dispatcher.dispatch()
        else:
            with Progress(dispatcher) as progress:
                is_over = dispatcher.dispatch(on_turn=progress.update)
        if is_over:
            return dispatcher.state
        _release_own(dispatcher, f"It was interrupted. {advice}", "CANCELED")
        return run.read_state()
    except FencedError:
        raise
    except Exception as error:  # there is no retry here to adopt the trials
        with suppress(OSError, SweepError):
            if dispatcher:
                _release_own(dispatcher, f"Its dispatcher failed: {describe_crash(error)}. {advice}", "FAILED")
        raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _release_own(dispatcher: Dispatcher, reason: str, status: RunStatus) -> None:
    if dispatcher.run.read_state().epoch != dispatcher.state.epoch:
        raise FencedError
    release(dispatcher.run, reason, status)
