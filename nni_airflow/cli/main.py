import argparse
import logging
import os
import sys
from collections.abc import Sequence

from nni_airflow import __version__
from nni_airflow.cli import (
    champion,
    compare,
    doctor,
    export,
    handover,
    history,
    import_,
    init,
    logs,
    protocol,
    render,
    replay,
    report,
    run,
    schema,
    stop,
    trials,
    update,
    validate,
)
from nni_airflow.compat import use_the_database_outside_a_task
from nni_airflow.errors import InputError, SweepError

_COMMANDS = (
    *(init, validate, run, trials, logs, replay, report, stop, update, import_, export),
    *(champion, history, compare, handover, doctor, render, protocol, schema),
)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="nni-airflow", description="Hyperparameter sweeps, without a scheduler.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in _COMMANDS:
        name = module.__name__.rpartition(".")[2].rstrip("_")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(execute=module.execute)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit codes: 0 done, 1 the sweep failed, 2 bad input."""
    options = make_parser().parse_args(arguments)
    configure_airflow()
    try:
        return int(options.execute(options))
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except SweepError as error:
        print(error, file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except OSError as error:
        print(
            f"{error}. Nothing that was recorded is lost: fix this, then run again with --resume.",
            file=sys.stderr,
        )
        return 1
    except KeyboardInterrupt:
        return 1


def configure_airflow() -> None:
    """To be called before Airflow is imported."""
    use_the_database_outside_a_task()
    logging.getLogger("azure").setLevel(logging.WARNING)  # Airflow logs to stdout, which is for the result
    # Where there is no database, which the command line does not need, Airflow logs a traceback for each look-up.
    os.environ.setdefault("AIRFLOW__LOGGING__NAMESPACE_LEVELS", "task=CRITICAL")
