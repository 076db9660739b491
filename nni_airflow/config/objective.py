"""The objective, and its direction: stated once, that holds for every stage, tuner and assessor that states none."""

import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from pydantic import Field, ValidationInfo, field_validator

from nni_airflow.config.algorithms import Mode
from nni_airflow.config.fields import Block, Text
from nni_airflow.errors import InputError, brief

if TYPE_CHECKING:
    from nni_airflow.config.sweep import Sweep


class Objective(Block):
    metric: Text = Field("default", description="The key to read when a trial reports a mapping.")
    mode: Mode | None = None
    pattern: Text | None = Field(None, description="Finds the metric in printed lines, as its first group.")
    score_last_intermediate: bool = Field(False, description="Score trials that give no final metric.")

    _is_nnis_default: bool = False

    @property
    def has_nnis_default(self) -> bool:
        """Whether the file that has just been read states no direction. A stored plan always has one."""
        return self._is_nnis_default

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str, info: ValidationInfo) -> str:
        if info.context and "\b" in pattern:  # it can never match, but a stored run that has one must still open
            raise InputError(
                f"{brief(pattern)} holds a backspace, which is what \\b means in double quotes. "
                "Put the pattern in single quotes, or write \\\\b in JSON and Python."
            )
        try:
            re.compile(pattern)
        except (re.error, RecursionError, OverflowError) as error:
            raise InputError(
                f"{brief(pattern)} is not a regular expression ({error}). Write it like 'loss=(\\S+)'."
            ) from None
        return pattern


def settle_directions(sweep: "Sweep", remark: Callable[[str], None]) -> None:
    """Gives a sweep without stages its objectives. One whose direction is stated nowhere keeps None as its `mode`."""
    tuner, assessor = sweep.tuner, sweep.assessor
    is_in_nnis_terms = not (sweep.objective or sweep.trial_function or sweep.champion)
    sweep.objective = _objectives(sweep, [sweep], [])
    first = sweep.objective[0]
    if is_in_nnis_terms and tuner and not first.mode:
        first.mode, first._is_nnis_default = tuner.traits.default_mode, True
        remark(f"no optimize_mode or objective is given, so {tuner.label} will {first.mode} the metric.")
    if is_in_nnis_terms and assessor and assessor.mode not in (None, first.mode):
        remark(f"the tuner will {first.mode}, but the assessor will {assessor.mode}. Is that meant?")


def objectives_of_stage(seen: "Sweep", block: Any, whole: "Sweep") -> list[Objective]:
    """`seen` is the stage's `block` laid over the top level of the `whole` sweep."""
    return _objectives(seen, [block, whole], list(whole.stages.values()))


def _objectives(sweep: "Sweep", nearest: list[Any], others: list[Any]) -> list[Objective]:
    """The `nearest` blocks are asked in turn. The `others` count only where all that state a direction agree."""
    objectives = [objective.model_copy() for objective in sweep.objective] or [Objective.model_validate({})]
    first, tuner_mode = objectives[0], sweep.tuner.mode if sweep.tuner else None
    if first.mode and tuner_mode and first.mode != tuner_mode:
        raise InputError(
            f"objective.mode is {first.mode}, but tuner.classArgs.optimize_mode is {tuner_mode}. Remove one."
        )
    first.mode = first.mode or tuner_mode
    for objective in (objective for objective in objectives if not objective.mode):
        namesakes = (o for block in (*nearest, *others) for o in block.objective if o.metric == objective.metric)
        if objective.metric != "default":
            objective.mode = _agreed({namesake.mode for namesake in namesakes})
    if not first.mode:
        # An assessor comes last, since it may judge another metric than the final one.
        stated = [*map(_stated, nearest), *(block.assessor and block.assessor.mode for block in nearest)]
        first.mode = (
            next(filter(None, stated), None)
            or _agreed({_stated(block) for block in others})
            or _agreed({mode for block in others for mode in _all_stated(block)})
        )
    return objectives


def _stated(block: Any) -> Mode | None:
    mode: Mode | None = (block.objective and block.objective[0].mode) or (block.tuner and block.tuner.mode) or None
    return mode


def _all_stated(block: Any) -> Iterator[Mode | None]:
    yield _stated(block)
    yield block.assessor and block.assessor.mode


def _agreed(modes: set[Mode | None]) -> Mode | None:
    return modes.pop() if len(modes := modes - {None}) == 1 else None
