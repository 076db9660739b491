"""Show the champion, restore an earlier version of it, or pin it."""

import argparse
import sys

from nni_airflow.cli.common import add_history_arguments, find_history, print_json, stdout_to_stderr
from nni_airflow.cli.steering import user
from nni_airflow.engine.champion import actions
from nni_airflow.engine.champion.describing import describe_version
from nni_airflow.engine.champion.registry import Registry
from nni_airflow.engine.champion.wording import hold_lines, version_lines
from nni_airflow.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_history_arguments(parser)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--version", type=int, metavar="N", help="show that version, and not the one that stands")
    which.add_argument(
        "--restore", type=int, metavar="N", help="make that version's model and settings the next version"
    )
    hold = parser.add_mutually_exclusive_group()
    hold.add_argument("--pin", action="store_true", help="hold the champion against later runs")
    hold.add_argument("--unpin", action="store_true", help="let later runs replace it again")
    hold.add_argument("--retire", action="store_true", help="let the next run replace it without having to beat it")


def execute(options: argparse.Namespace) -> int:
    holds = {actions.pin: options.pin, actions.unpin: options.unpin, actions.retire: options.retire}
    hold = next((action for action, is_asked in holds.items() if is_asked), None)
    if hold and options.version is not None:
        raise InputError(f"--version only shows a version. To pin it, use --restore {options.version} --pin.")
    with stdout_to_stderr():
        registry = Registry(find_history(options, to_write=bool(hold) or options.restore is not None))
        if options.restore is not None:
            actions.restore(registry, options.restore, user(), and_pin=options.pin)
        if hold and not (options.pin and options.restore is not None):
            hold(registry, user())
        champion = describe_version(registry, options.version)
    if options.json:
        print_json(champion)
    else:
        print(*version_lines(champion), *(hold_lines(registry.latest()) if options.version is None else ()), sep="\n")
    if options.restore is not None:
        print("If a DAG runs this sweep, its next run emits the Asset event as it begins.", file=sys.stderr)
        if not registry.latest().pin:
            print("The next run may replace this version. To prevent that, use --pin.", file=sys.stderr)
    return 0
