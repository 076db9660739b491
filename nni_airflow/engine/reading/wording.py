"""Trials in words, for logs, the terminal and the grid."""

import re
from typing import Any

from nni_airflow.config.references import as_text
from nni_airflow.config.sweep import STAGE
from nni_airflow.engine.stored.trial import Trial, item_of, stage_of


def mention(search: str, number: int) -> str:
    stage, item = stage_of(search), item_of(search)
    return f"trial {number}" + f" of {stage}" * (stage != STAGE) + f" for {item}" * bool(item)


def title(search: str, number: int) -> str:
    return "T" + mention(search, number)[1:]


def in_words(state: str) -> str:
    return state.lower().replace("_", " ")


def headline(trial: Trial, alike: Trial | None = None) -> str:
    """`alike` is an earlier trial that has failed in the same way."""
    outcome = f"{title(trial.search, trial.number)} {in_words(trial.state)}"
    if trial.result and trial.result.values:
        outcome += f" with {', '.join(f'{value:.6g}' for value in trial.result.values)}"
    if trial.result and trial.attempt and trial.current.started:
        outcome += f" in {trial.result.at - trial.current.started:.1f}s"
    reason = f"the same as {mention(alike.search, alike.number)}" if alike else trial.reason
    is_at_fault = trial.state != "SUCCEEDED" or (trial.result and max(trial.result.excess or [0]) > 0)
    return f"{outcome} ({describe_choices(trial)})" + f": {reason}" * bool(reason and is_at_fault)


def describe_choices(trial: Trial) -> str:
    """Its own parameters, and the trials that it builds on."""
    origins = ", ".join(f"{name} {number}" for name, number in trial.lineage.items())
    repeat = f"repeat {trial.repeat}" * bool(trial.repeats)
    return ", ".join(
        filter(None, [format_parameters(trial.parameters, 150), repeat, origins and f"from {origins[:40]}"])
    )


def label(number: int, trial: Trial | None) -> str:
    """For the grid, where Airflow allows 250 characters and sorts as text."""
    if not trial:
        return f"#{number:02}"
    ending = in_words(trial.state) if trial.result else "running"
    outcome = ending if trial.own_value is None else f"score {trial.own_value:.5g}"
    return f"#{number:02} {outcome}: {describe_choices(trial)}".removesuffix(": ")


def format_parameters(parameters: Any, width: int = 200) -> str:
    """On one line, like `lr=0.00123 optimizer=adam(beta=0.9)`."""
    text = "".join(char if char.isprintable() else " " for char in _format(parameters)[: width + 1])
    return text if len(text) <= width else text[: width - 1] + "…"


def _format(value: Any, nested: bool = False) -> str:
    if not isinstance(value, dict):
        return f"{value:.4g}" if isinstance(value, float) else as_text(value)
    items = " ".join(f"{name}={_format(item, True)}" for name, item in value.items() if name != "_name")
    name = str(value.get("_name", ""))
    return f"{name}({items})" if (nested or name) and items else name or items


_TAIL_FOLLOWS = " Its log ends:\n"
# The first line after a traceback's frames that is not indented. torchrun puts a rank before each line.
_EXCEPTION = re.compile(r'^(?:\[\w+\]: )?  File ".*\n(?:(?:\[\w+\]: )? .*\n)*+(?:\[\w+\]: )?(\S.*)', re.M)


def without_tail(reason: str) -> str:
    """Also without an exception from there, which a search's verdict puts first."""
    cause, _, tail = reason.partition(_TAIL_FOLLOWS)
    for exception in _EXCEPTION.findall(tail):
        cause = cause.replace(f"{exception.strip()}\n", "")
    return cause


def exception_in(reason: str) -> str | None:
    """That of the last traceback in its log."""
    exceptions = _EXCEPTION.findall(reason.partition(_TAIL_FOLLOWS)[2])
    return exceptions[-1].strip() if exceptions else None


def way_of_failing(trial: Trial) -> str:
    """The same for two trials whose failures differ at most in their numbers."""
    return re.sub(r"(?<![\w.])(?<!code )\d[\d.e+-]*", "", in_one_line(trial.reason or ""))


def in_one_line(reason: str) -> str:
    """With only one line of the log: the exception of its last traceback, or else its last line."""
    cause, _, tail = reason.partition(_TAIL_FOLLOWS)
    if exception := exception_in(reason):
        return f"{cause} It raised {exception}"
    return f"{cause}{_TAIL_FOLLOWS.rstrip()} {tail.splitlines()[-1]}" if tail else cause


def with_tail(reason: str, tail: str) -> str:
    return f"{reason.rstrip('.')}.{_TAIL_FOLLOWS}{tail}" if tail else reason


def first_few(names: list[str], most: int = 5) -> str:
    rest = [f"and {len(names) - most:,} more"] if names[most:] else []
    return ", ".join([*names[:most], *rest])
