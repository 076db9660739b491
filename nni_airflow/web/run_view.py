"""A run, or one of its items, as the page gets it. After the first answer, only what is new is sent."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nni_airflow.config import requests
from nni_airflow.config.consistency import parameter_names
from nni_airflow.config.items import find_key
from nni_airflow.config.pipeline import CHAMPION, Stage
from nni_airflow.config.space import as_before
from nni_airflow.engine.past import describe_contest
from nni_airflow.engine.reading.logs import TAIL_BYTES, read_tail
from nni_airflow.engine.reading.ranking import as_loss, finalists, ranked
from nni_airflow.engine.reading.results import describe_trial, describe_trials, stage_status
from nni_airflow.engine.reading.spreadsheet import csv_records
from nni_airflow.engine.reading.wording import without_tail
from nni_airflow.engine.searches.rules import item_verdict
from nni_airflow.engine.steering.inbox import submit, unanswered
from nni_airflow.engine.stored.amending import amended_stage, concurrency_of, space_of
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.run import FIRST_WAIT, Run
from nni_airflow.engine.stored.state import SearchState
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.engine.summary import review_stage
from nni_airflow.errors import InputError, brief
from nni_airflow.web import rows
from nni_airflow.web.curves import curves_of
from nni_airflow.web.following import FROM_THE_START, Follower

_IN_FULL_OFFLINE = 100
_QUIET_SECONDS = 150  # a dispatcher commits at least once a minute


class RunView:
    """Safe to use from several threads. That of a run with items lists them, and each item's has its stages."""

    def __init__(self, run: Run, follower: Follower | None = None) -> None:
        self.run = run
        self._follower = follower or Follower(run)
        self._state = self._follower.state
        self._stages = {} if run.has_all_items else run.stages

    def for_item(self, wanted: str | None) -> "RunView":
        """It shares this one's reading of the journal. Raises InputError unless the run has that item."""
        if wanted is None:
            return self
        return RunView(self.run.for_item(find_key(wanted, self.run.items, "item")), self._follower)

    def news(self, cursor: str = "", *, with_logs: bool = True, is_abandoned: bool = False) -> Json:
        """It `is_abandoned` if its DAG run has ended. Reasons quote logs only `with_logs`."""
        follower = self._follower
        with self._up_to_date():
            since = follower.position_of(cursor)
            return {
                "cursor": follower.cursor,
                "isWhole": since == FROM_THE_START,
                "run": self._overview(with_logs, is_abandoned),
                "items": self._items(since, with_logs) if self.run.has_all_items else None,
                "trials": rows.trial_rows(self._changed_trials(since), self.run, self._state, with_logs=with_logs),
                "environments": [
                    rows.environment_row(id, self._state, follower.assigned[id])
                    for id in follower.environments.after(since)
                ],
            }

    def details(self, stage: str, numbers: list[int]) -> list[Json]:
        with self._up_to_date():
            return [self._detail(trial) for number in numbers for trial in self._find(stage, number)]

    def csv(self, *, with_logs: bool = True) -> Json:
        """As `nni-airflow trials` writes it. Each record comes after its trial's stage and number."""
        with self._up_to_date():
            trials = [
                one | {"reason": _shown(one["reason"], with_logs)} for one in describe_trials(self._state, self.run)
            ]
        header, *records = csv_records(trials)
        return {
            "header": header,
            "records": [[t["stage"], t["number"], text] for t, text in zip(trials, records, strict=True)],
        }

    def log(self, stage: str, number: int, size: int = TAIL_BYTES) -> str:
        with self._up_to_date():
            trials = self._find(stage, number)
        return "".join(read_tail(self.run, trial, size) for trial in trials)

    def importance(self, name: str) -> dict[str, float]:
        from nni_airflow.algorithms.importance import importance

        if name not in self.run.pipeline:
            raise InputError(f"There is no stage {brief(name)}.")
        with self._up_to_date():
            stage, progress = self._amended(name), self._progress(name)
            mode = stage.sweep.objective[0].mode
            best_first = [(t.parameters, as_loss(t.value or 0, mode)) for t in finalists(progress.trials, stage.sweep)]
            space = space_of(stage, progress)
        return importance(space, best_first)

    def steer(self, document: Any, by: str) -> str:
        request = requests.parse_request(document)
        return self.for_item(request.item)._submit(request, by)

    def snapshot(self) -> Json:
        """For a page that can ask nothing. Only the best, the latest and failed trials have their curves and logs."""
        news, details, logs = self.news(), [], {}
        for name, stage in self._stages.items():
            trials = self._progress(name).trials
            best = [one for first in ranked(trials, stage.sweep) for one in first.parameter_set]
            groups = best, trials[::-1], [trial for trial in trials if trial.state == "FAILED"]
            for trial in dict.fromkeys(trial for group in groups for trial in group[:_IN_FULL_OFFLINE]):
                details.append(self._detail(trial))
                logs[f"{name}/{trial.number}"] = self.log(name, trial.number, TAIL_BYTES // 8)
        importance = {name: self.importance(name) for name in self._stages if name != CHAMPION}
        csv = None if self.run.has_all_items else self.csv()
        return {"news": news, "details": details, "logs": logs, "importance": importance, "csv": csv}

    @contextmanager
    def _up_to_date(self) -> Iterator[None]:
        with self._follower.mutex:
            self._follower.refresh()
            yield

    def _submit(self, request: requests.Request, by: str) -> str:
        request.item = self.run.item or None
        name = request.stage or self.run.last.name
        with self._up_to_date():
            if name in self.run.stages and isinstance(request, requests.Update):
                request.search_space = as_before(request.search_space, self._amended(name).sweep.search_space)
            elif isinstance(request, requests.AddTrial) and request.like is not None:
                for model in self._find(name, request.like):
                    request.parameters = as_before(request.parameters, model.parameters)
            return submit(self.run, self._state, request.model_dump(mode="json"), by)

    def _amended(self, stage: str) -> Stage:
        return amended_stage(self.run.stages[stage], self._state, self.run.item)

    def _progress(self, stage: str) -> SearchState:
        return self._state.searches[self.run.search_of(stage)]

    def _find(self, stage: str, number: int) -> list[Trial]:
        return self._progress(stage).trials[number : number + 1] if stage in self._stages and number >= 0 else []

    def _changed_trials(self, since: int) -> Iterator[Trial]:
        """The journal may also have searches that the plan has lost, and trials from before a search started over."""
        for search, number in self._follower.trials[self.run.item].after(since):
            if search in self.run.searches:
                yield from self._state.searches[search].trials[number : number + 1]

    def _items(self, since: int, with_logs: bool) -> list[Json]:
        keys = self.run.items if since == FROM_THE_START else self._follower.items.after(since)
        runs = (self.run.for_item(key) for key in keys if key in self.run.items)
        return [rows.item_row(run, self._state, with_logs=with_logs) for run in runs]

    def _overview(self, with_logs: bool, is_abandoned: bool) -> Json:
        run, state = self.run, self._state
        is_going = state.status == "RUNNING"
        status, reason = item_verdict(run, state, state.status) if run.item else (state.status, state.reason)
        pause = max(time.time() - state.heard_at, 0) if is_going and state.has_trials else 0
        decision = None if run.has_all_items else state.decisions.get(run.item)
        is_awaited = state.is_deferred and not is_abandoned
        return {
            "id": run.plan.run_id,
            "name": run.sweep.experiment_name,
            "item": {"key": run.item, "inputs": run.items[run.item]} if run.item else None,
            "status": status,
            "reason": _shown(reason, with_logs),
            "waiting": self._waiting(is_abandoned) if is_going and status == "RUNNING" else None,
            "elapsed": state.elapsed + (pause if is_awaited else min(pause, _QUIET_SECONDS)),
            "now": time.time() if is_going else state.heard_at,
            "concurrency": concurrency_of(run, state),
            "pipeline": list(run.pipeline),
            "goal": _goals(run.last)[0],
            "stages": [self._stage(self._amended(name), with_logs) for name in self._stages],
            "champion": decision and describe_contest(decision),
            "requests": [vars(request) for request in state.requests.values()][-50:],
            "unanswered": len(unanswered(run, state)) if is_going else 0,
        }

    def _waiting(self, is_abandoned: bool) -> str | None:
        state = self._state
        if self._follower.journal.is_torn:
            return "the journal's last batch was cut short, as by a power cut. Clear the task dispatch to go on"
        if is_abandoned and (state.is_deferred or not state.epoch):
            return "its DAG run has ended without it. Clear the task dispatch to go on, or use `nni-airflow stop`"
        if not state.epoch and (queued := self.run.storage.read(FIRST_WAIT)):
            return queued.decode()
        if not state.epoch:
            return "the first environment is starting. The tasks provision and ready show how it goes"
        if not state.is_deferred and (quiet := time.time() - state.heard_at) > _QUIET_SECONDS:
            return f"no dispatcher has been heard from for {quiet / 60:.0f} minutes. See the task dispatch"
        return state.waiting_for

    def _stage(self, stage: Stage, with_logs: bool) -> Json:
        progress, sweep = self._progress(stage.name), stage.sweep
        has_known_names = sweep.search_space and sweep.algorithm.is_built_in and not sweep.is_declared
        has_ended = stage_status(progress, self._state) != "RUNNING" and stage.name != CHAMPION
        front = self._follower.front(self.run.search_of(stage.name), sweep) if len(sweep.objective) > 1 else None
        return {
            "name": stage.name,
            "parents": [self.run.last.name] if stage.name == CHAMPION else stage.parents,
            "status": stage_status(progress, self._state),
            "reason": _shown(progress.reason, with_logs),
            "budget": rows.known_budget(stage, progress),
            "maxTrialNumber": sweep.max_trial_number,
            "repeats": stage.repeats,
            "timeLimit": sweep.max_experiment_duration,
            "began": progress.began,
            "tuner": sweep.algorithm.label,
            "objectives": _goals(stage),
            "front": front and [trial.number for trial in front],
            "reduce": sweep.reduce,
            "space": space_of(stage, progress),
            "isDeclared": sweep.is_declared,
            "tuned": list(parameter_names(sweep)) if has_known_names else None,
            "rules": {
                "constraints": sweep.constraints,
                "failIf": sweep.fail_if,
                "stop": sweep.stop and sweep.stop.model_dump(),
            },
            "assessor": sweep.assessor and sweep.assessor.label,
            "review": review_stage(self.run.stages[stage.name], self._state, self.run, with_logs=with_logs)
            if has_ended
            else None,
        }

    def _detail(self, trial: Trial) -> Json:
        detail = describe_trial(trial, self._state, self.run, with_intermediates=False)
        detail["reason"] = _shown(detail["reason"], with_logs=False)
        objective = self.run.stages[trial.stage].sweep.objective[0]
        return detail | curves_of(trial.attempt.intermediates if trial.attempt else [], objective)


def _goals(stage: Stage) -> list[Json]:
    return [{"metric": goal.metric, "mode": goal.mode} for goal in stage.sweep.objective]


def _shown(reason: str | None, with_logs: bool) -> str | None:
    return reason if with_logs or not reason else without_tail(reason)
