"""Turns the inbox's requests into records."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

from pydantic.alias_generators import to_camel

from nni_airflow.algorithms.points import point_of
from nni_airflow.config import requests
from nni_airflow.config.fields import format_duration
from nni_airflow.config.pipeline import Stage
from nni_airflow.config.sweep import STAGE
from nni_airflow.engine.clock import Clock
from nni_airflow.engine.reading.ranking import ranked
from nni_airflow.engine.reading.wording import format_parameters, mention
from nni_airflow.engine.searches.search import Search
from nni_airflow.engine.steering.inbox import INBOX, Submission, read_submissions
from nni_airflow.engine.steering.validation import check, in_search_space, typed_parameters
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.amending import limits_of
from nni_airflow.engine.stored.journal import Journal
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import State
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.errors import InputError

log = logging.getLogger(__name__)

_INBOX_SECONDS = 0.5


class Steering:
    """The dispatcher's part that takes in users' requests."""

    def __init__(
        self, run: Run, journal: Journal, searches: dict[str, Search], clock: Clock, commit: Callable[[], None]
    ) -> None:
        self._run, self._journal, self._searches, self._clock, self._commit = run, journal, searches, clock, commit
        self._next_look = 0.0

    def take_requests(self) -> None:
        """Called in each turn. A request leaves the inbox only once it is committed, under its id."""
        if self._clock.monotonic() < self._next_look:
            return
        self._next_look = self._clock.monotonic() + _INBOX_SECONDS
        state = self._journal.state
        for submission in read_submissions(self._run, state):
            for record in _answer(self._run, state, self._searches, submission, self._clock.time()):
                self._journal.record(record)
            self._commit()
            self._run.storage.remove(f"{INBOX}/{submission.id}")


def _answer(
    run: Run, state: State, searches: dict[str, Search], submission: Submission, now: float
) -> Iterator[r.Record]:
    """Each record must have been applied before the next is asked for."""
    request, refusal = submission.request, None
    space = request.search_space if isinstance(request, requests.Update) else None
    try:
        targets = check(run, state, request)
        for one, stage in targets[:1] if space is not None else ():
            if objection := searches[one.search_of(stage.name)].objection_to(space, state.elapsed):
                raise InputError(objection)
    except InputError as error:  # things have moved on since it was made
        targets, refusal = [], str(error)
    words = _in_words(request, [stage for _, stage in targets]) + f" for {request.item}" * bool(request.item)
    log.info("%s asked to %s.%s", submission.by, words, f" That is refused: {refusal}" if refusal else "")
    yield r.Steered(submission.id, submission.by, now, request.action, words, refusal)
    if isinstance(request, requests.Update) and request.trial_concurrency and not refusal:
        yield r.Amended(None, "trial_concurrency", run.sweep.trial_concurrency, request.trial_concurrency)
    for one, stage in targets:
        if isinstance(request, requests.AddTrial) or space is not None:
            searches[one.search_of(stage.name)].await_tuner(state.elapsed)
        yield from _in_stage(one, state, stage, submission, now)


def _in_stage(run: Run, state: State, stage: Stage, submission: Submission, now: float) -> Iterator[r.Record]:
    request, progress = submission.request, state.searches[search := run.search_of(stage.name)]
    match request:
        case requests.StopTrial():
            yield from _cancel(progress.trials[request.number], f"{submission.by} stopped it", now)
        case requests.Finish():
            yield r.Finishing(search, limits_of(run.stages[stage.name]))
            for trial in [*progress.running.values(), *progress.waiting.values()]:
                yield from _cancel(trial, f"{submission.by} finished the sweep early", now)
        case requests.AddTrial():
            models = ranked(progress.trials, stage.sweep) if request.like is None else progress.trials[request.like :]
            variant = progress.variants.index(models[0].variant) if models else 0
            number, parameters = len(progress.trials), typed_parameters(request, stage, progress)
            yield r.Suggested(search, number, parameters, None, variant, state.elapsed, submission.by, stage.repeats)
        case requests.Import():
            yield r.Imported(search, [list(trial) for trial in request.trials])
        case requests.Update():
            for key in ("max_trial_number", "max_experiment_duration", "search_space"):
                if (value := getattr(request, key)) is not None or to_camel(key) in (request.unset or ()):
                    yield r.Amended(search, key, getattr(run.stages[stage.name].sweep, key), value)


def _cancel(trial: Trial, reason: str, now: float) -> Iterator[r.Record]:
    if trial.state == "WAITING":
        yield r.Finished(trial.search, trial.number, "CANCELED", None, None, reason, now)
    elif not trial.current.stop_reason:
        yield r.StopRequested(trial.search, trial.number, reason, "CANCELED")


def _in_words(request: requests.Request, stages: list[Stage]) -> str:
    where = f" in {stages[0].name}" if len(stages) == 1 and stages[0].own_keys else ""
    match request:
        case requests.StopTrial():
            return f"stop {mention(stages[0].name if stages else STAGE, request.number)}"
        case requests.AddTrial():
            return f"add a trial{where} with {format_parameters(request.parameters)}"
        case requests.Import():
            count = len(request.trials)
            used = len(in_search_space(stages[0], request.trials, point_of)) if stages else count
            rest = f", of which the {used} in the search space will be used" if used < count else ""
            return f"import {count} trial{'s' * (count != 1)}{where}{rest}"
        case requests.Update():
            changes = request.model_dump(exclude_none=True, exclude={"action", "stage", "item", "unset"})
            parts = [_setting(key, value) for key, value in (dict.fromkeys(request.unset or ()) | changes).items()]
            return f"set {', '.join(parts)}{where}"
    return f"finish early{where}" if isinstance(request, requests.Finish) else "stop the sweep"


def _setting(key: str, value: Any) -> str:
    if key == "searchSpace":
        return "a new search space"
    if value is None:
        return f"{key} to none"
    return f"{key} to {format_duration(value) if key == 'maxExperimentDuration' else value}"
