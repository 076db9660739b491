"""The reason of a trial that exited with 0 and gave no score: what it did instead, and the line to add."""

import json
import re
from collections.abc import Iterator

from nni_airflow.config.objective import Objective
from nni_airflow.config.sweep import Sweep
from nni_airflow.engine.reading.ranking import UnscorableError, score
from nni_airflow.engine.reading.wording import first_few
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.errors import brief, closest, suggest
from nni_airflow.runner.messages import Ended

_PRINTED_NUMBER = re.compile(r"(?<![\w./-])([^\W\d][\w/-]{0,40})(['\"]?\s?[=:]\s?| )(?:[-+]?\d*\.\d+|nan\b)")
_LIKE_A_SCORE = re.compile(r"val|test|eval", re.I), re.compile(r"loss|acc|score|auc|err|mse|mae|f1|r2", re.I)


def why_no_score(trial: Trial, end: Ended, sweep: Sweep) -> str:
    objective, reports = sweep.objective[0], trial.current.intermediates
    if objective.score_last_intermediate and reports:
        try:
            score(reports[-1], sweep.objective)
        except UnscorableError as error:
            return str(error)
    return " ".join(
        [
            "it reported no final metric.",
            _what_was_expected(objective, end, sweep, reports),
            *_clues(objective, end, trial),
        ]
    )


def _what_was_expected(objective: Objective, end: Ended, sweep: Sweep, reports: list[object]) -> str:
    if objective.pattern:
        return f"No printed line matched objective.pattern '{objective.pattern}'."
    if objective.logged_in:
        key, path = objective.logged_in
        names = [name for file, found in end.written.items() if file.startswith(path) for name in found]
        fix = f" {suggest(_meant(objective, names) or objective.metric, names)}" if names else ""
        return f"It wrote no value of {objective.metric!r} to {path}, which objective.{key} names.{fix}"
    if sweep.trial_function:
        return "It returned None. Have the function return it: `return score`."
    if reports:
        return "Call nni.report_final_result, or set objective.scoreLastIntermediate."
    return "Call nni.report_final_result, or set objective.pattern or objective.file."


def _clues(objective: Objective, end: Ended, trial: Trial) -> Iterator[str]:
    def line(keys: str) -> str:
        return f"objective: {{{keys}, mode: {objective.mode}}}"

    if reports := trial.current.intermediates:
        last = reports[-1]
        named = f"metric: {_quoted(_likeliest(list(last)))}, " if isinstance(last, dict) and last else ""
        keys = f"{named}scoreLastIntermediate: true"
        yield f"Its last intermediate is {brief(last)}. To score that, write {line(keys)}."
    if printed := {found[1]: found for found in _PRINTED_NUMBER.finditer(end.tail) if found[1] not in trial.parameters}:
        match = printed[_likeliest(list(printed))]
        pattern = rf"\b{match[1]}{match[2]}(\S+)".replace("'", "''")
        keys = f"pattern: '{pattern}'"
        yield f"It printed {match[0]!r}. To score that, write {line(keys)}."
    for path, names in list(end.written.items())[:1]:
        yield f"It wrote {first_few(list(end.written))}."
        if names:
            source = f"{'tensorboard' if path.endswith('/') else 'file'}: {_quoted(path)}"
            keys = f"{source}, metric: {_quoted(_meant(objective, names) or _likeliest(names))}"
            yield f"{path} has {first_few(names, 10)}. To score one of those, write {line(keys)}."
    if not (reports or end.tail or end.written):
        yield "It printed nothing, and wrote no file."


def _meant(objective: Objective, names: list[str]) -> str | None:
    """The one of `names` that its metric is the end of, or a misspelling of."""
    return next((name for name in names if name.endswith(objective.metric)), None) or closest(objective.metric, names)


def _likeliest(names: list[str]) -> str:
    """Of equals, the last."""
    return max(reversed(names), key=lambda name: sum(bool(kind.search(name)) for kind in _LIKE_A_SCORE))


def _quoted(text: str) -> str:
    return text if re.fullmatch(r"[A-Za-z][\w./-]*", text) else json.dumps(text, ensure_ascii=False)
