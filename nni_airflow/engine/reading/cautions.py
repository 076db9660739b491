"""What a careful person would point out about a search's results, for a summary's `warnings`."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from nni_airflow.algorithms.points import part_of_point
from nni_airflow.config.dimensions import Integers, Reals
from nni_airflow.config.space import name_of, parse_space
from nni_airflow.config.sweep import Sweep
from nni_airflow.engine.reading.ranking import ranked
from nni_airflow.engine.reading.wording import first_few, in_one_line, without_tail
from nni_airflow.engine.stored.state import SearchState
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.errors import InputError

_MANY_FAILURES, _FEWEST_RESULTS = 0.2, 3
_EDGE = 0.05  # of a range


def cautions(progress: SearchState, sweep: Sweep, search_space: Any, *, with_logs: bool = True) -> Iterator[str]:
    failed, best_first = (
        [trial for trial in progress.finished if trial.state == "FAILED"],
        ranked(progress.trials, sweep),
    )
    if best_first and len(failed) > 1 and len(failed) >= _MANY_FAILURES * len(progress.finished):
        example = (
            f"Trial {failed[-1].number}: {(in_one_line if with_logs else without_tail)(failed[-1].reason or '')[:200]}"
        )
        yield f"{len(failed)} of {len(progress.finished)} trials failed, so the best may be among them. {example}"
    elif best_first and (broken := {trial.parameter_set[0] for trial in failed if trial.repeats}):
        yield f"{len(broken)} of {len(progress.finished_sets)} parameter sets cannot win, since a repeat failed."
    if best_first and all(trial.spread == 0 for trial in best_first):
        yield "All repeats of each parameter set have the same score. Check that the trial uses its repeat or seed."
    if len(best_first) < _FEWEST_RESULTS or not search_space:
        return
    if best_first[0].values == best_first[-1].values:
        yield (
            f"All {len(best_first)} scores are equal, so the best trial is merely the first. "
            "Check that the parameters reach the model, and that the score is not rounded."
        )
    elif edges := list(_edges(best_first[0], search_space)):
        yield f"The best trial lies at the edge of its range, in {first_few(edges)}. A wider range may do better."


def _edges(best: Trial, search_space: Any) -> Iterator[str]:
    """Of ranges that have a middle."""
    with suppress(InputError):  # a custom tuner may have a space of its own kind
        point = part_of_point(space := parse_space(search_space), best.parameters) or {}
        for one in space.walk():
            if isinstance(one, Integers | Reals) and one.key in point and one.size > 2:
                value = one.at(point[one.key])
                if not one.at(_EDGE) < value < one.at(1 - _EDGE):
                    yield f"{name_of(one)} = {value:.4g} (from {one.at(0):.4g} to {one.at(1):.4g})"
