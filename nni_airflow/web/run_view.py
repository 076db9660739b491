"""A run as the page gets it. The journal is read once, and after that only what is new is read, or sent."""

import gc
import itertools
import math
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nni_airflow.algorithms.curves import step_of
from nni_airflow.config import requests
from nni_airflow.config.consistency import parameter_names
from nni_airflow.config.pipeline import CHAMPION, Stage
from nni_airflow.config.space import as_before
from nni_airflow.engine.reading.logs import TAIL_BYTES, read_tail
from nni_airflow.engine.reading.ranking import bearing_on, curve, has_steps, rank_of, ranked, winners
from nni_airflow.engine.reading.results import describe_trial, shown_state, stage_status
from nni_airflow.engine.reading.wording import in_one_line, without_tail
from nni_airflow.engine.steering.inbox import submit, unanswered
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.amending import amended_stage, budget_of, concurrency_of, space_of
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.journal import Journal
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import RecordedEnvironment
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.errors import InputError, brief

_CURVE_POINTS = 300
_IN_FULL_OFFLINE = 100
_QUIET_SECONDS = 150  # a dispatcher commits at least once a minute


class RunView:
    """Safe to use from several threads. A cursor counts records, so any API server can go on from another's."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._journal = Journal(run.storage)
        self._state = self._journal.state
        self._records = self._last_restart = 0
        self._changes: dict[tuple[str, Any], int] = {}
        """For each trial and environment, the count of records at its last change, in that order."""
        self._fronts: dict[tuple[str, int, int], tuple[list[Trial], int]] = {}
        self._identity = f"{zlib.crc32(run.plan.encode()):x}"
        self._mutex = threading.RLock()

    def news(self, cursor: str = "", *, with_logs: bool = True, is_abandoned: bool = False) -> Json:
        """It `is_abandoned` if its DAG run has ended. Reasons quote logs only `with_logs`."""
        with self._mutex, _without_collecting_garbage():
            self._journal.refresh(self._notice)
            identity, _, count = cursor.partition("-")
            since = int(count[:18]) if count.isdecimal() and identity == self._identity else -1
            is_whole = not self._last_restart <= since <= self._records
            keys = [
                key
                for key, _ in itertools.takewhile(lambda c: is_whole or c[1] > since, reversed(self._changes.items()))
            ]
            environments = self._state.closed_environments | self._state.environments
            return {
                "cursor": f"{self._identity}-{self._records}",
                "isWhole": is_whole,
                "run": self._overview(with_logs, is_abandoned),
                "trials": [self._row(trial, with_logs) for key in reversed(keys) for trial in self._find(*key)],
                "environments": [self._environment(id, environments[id]) for kind, id in reversed(keys) if not kind],
            }

    def details(self, stage: str, numbers: list[int]) -> list[Json]:
        with self._mutex:
            self._journal.refresh(self._notice)
            return [self._detail(trial) for number in numbers for trial in self._find(stage, number)]

    def log(self, stage: str, number: int, size: int = TAIL_BYTES) -> str:
        with self._mutex:
            self._journal.refresh(self._notice)
            trials = self._find(stage, number)
        return "".join(read_tail(self.run, trial, size) for trial in trials)

    def importance(self, name: str) -> dict[str, float]:
        from nni_airflow.algorithms.importance import importance

        with self._mutex:
            if name not in self.run.pipeline:
                raise InputError(f"There is no stage {brief(name)}.")
            stage = amended_stage(self.run.stages[name], self._journal.refresh(self._notice))
            best_first = [trial.parameters for trial in ranked(self._state.searches[name].trials, stage.sweep)]
            space = space_of(stage, self._state.searches[name])
        return importance(space, best_first)

    def steer(self, document: Any, by: str) -> str:
        request = requests.parse_request(document)
        with self._mutex:
            self._journal.refresh(self._notice)
            stage = self.run.stages.get(request.stage or self.run.last.name)
            if stage and isinstance(request, requests.Update):
                space = amended_stage(stage, self._state).sweep.search_space
                request.search_space = as_before(request.search_space, space)
            elif stage and isinstance(request, requests.AddTrial) and request.like is not None:
                for model in self._find(stage.name, request.like):
                    request.parameters = as_before(request.parameters, model.parameters)
            return submit(self.run, self._state, request.model_dump(mode="json"), by)

    def snapshot(self) -> Json:
        """For a page that can ask nothing. Only the best, the latest and failed trials have their curves and logs."""
        news, details, logs = self.news(), [], {}
        for name, stage in self.run.stages.items():
            trials = self._state.searches[name].trials
            groups = ranked(trials, stage.sweep), trials[::-1], [trial for trial in trials if trial.state == "FAILED"]
            for trial in dict.fromkeys(trial for group in groups for trial in group[:_IN_FULL_OFFLINE]):
                details.append(self._detail(trial))
                logs[f"{name}/{trial.number}"] = self.log(name, trial.number, TAIL_BYTES // 8)
        importance = {name: self.importance(name) for name in self.run.pipeline}
        return {"news": news, "details": details, "logs": logs, "importance": importance}

    def _notice(self, record: r.Record) -> None:
        self._records += 1
        if isinstance(record, r.TrialRecord):
            self._touch(record.search, record.number)
        elif isinstance(record, r.EnvironmentRecord):
            self._touch("", record.environment)
        elif isinstance(record, r.SearchRestarted):
            self._last_restart = self._records
        elif isinstance(record, r.Concluded | r.TookOver):  # unfinished trials show as cancelled while a run has ended
            for name, stage in self._state.searches.items():
                for number in (*stage.waiting, *stage.running):
                    self._touch(name, number)

    def _touch(self, *key: Any) -> None:
        self._changes.pop(key, None)
        self._changes[key] = self._records

    def _find(self, stage: str, number: Any) -> list[Trial]:
        return (
            self._state.searches[stage].trials[number : number + 1] if stage in self.run.stages and number >= 0 else []
        )

    def _overview(self, with_logs: bool, is_abandoned: bool) -> Json:
        run, state = self.run, self._state
        is_going = state.status == "RUNNING"
        pause = max(time.time() - state.heard_at, 0) if is_going and state.has_trials else 0
        is_awaited = state.is_deferred and not is_abandoned
        return {
            "id": run.plan.run_id,
            "name": run.sweep.experiment_name,
            "status": state.status,
            "reason": _shown(state.reason, with_logs),
            "waiting": self._waiting(is_abandoned) if is_going else None,
            "elapsed": state.elapsed + (pause if is_awaited else min(pause, _QUIET_SECONDS)),
            "now": time.time() if is_going else state.heard_at,
            "concurrency": concurrency_of(run, state),
            "stages": [self._stage(amended_stage(stage, state), with_logs) for stage in run.stages.values()],
            "champion": state.decisions.get(self.run.item),
            "requests": [vars(request) for request in state.requests.values()][-50:],
            "unanswered": len(unanswered(run, state)) if is_going else 0,
        }

    def _waiting(self, is_abandoned: bool) -> str | None:
        state = self._state
        if self._journal.is_torn:
            return "the journal's last batch was cut short, as by a power cut. Clear the task dispatch to go on"
        if is_abandoned and (state.is_deferred or not state.epoch):
            return "its DAG run has ended without it. Clear the task dispatch to go on, or use `nni-airflow stop`"
        if not state.epoch:
            return "the first environment is starting. The tasks provision and ready show how it goes"
        if not state.is_deferred and (quiet := time.time() - state.heard_at) > _QUIET_SECONDS:
            return f"no dispatcher has been heard from for {quiet / 60:.0f} minutes. See the task dispatch"
        return state.waiting_for

    def _stage(self, stage: Stage, with_logs: bool) -> Json:
        progress, sweep = self._state.searches[stage.name], stage.sweep
        has_known_names = sweep.search_space and sweep.algorithm.is_built_in and not sweep.is_declared
        is_root = not stage.parents and stage.name != CHAMPION
        budget = budget_of(stage, progress, len(progress.variants) or 1)
        return {
            "name": stage.name,
            "parents": [self.run.last.name] if stage.name == CHAMPION else stage.parents,
            "status": stage_status(progress, self._state),
            "reason": _shown(progress.reason, with_logs),
            "budget": budget if math.isfinite(budget) and (is_root or progress.has_all_variants) else None,
            "maxTrialNumber": sweep.max_trial_number,
            "timeLimit": sweep.max_experiment_duration,
            "began": progress.began,
            "tuner": sweep.algorithm.label,
            "objectives": [{"metric": goal.metric, "mode": goal.mode} for goal in sweep.objective],
            "front": self._front(stage) if len(sweep.objective) > 1 else None,
            "reduce": sweep.reduce,
            "space": space_of(stage, progress),
            "isDeclared": sweep.is_declared,
            "tuned": list(parameter_names(sweep)) if has_known_names else None,
        }

    def _front(self, stage: Stage) -> list[int]:
        """Only the trials that have finished since it was last worked out are compared with it."""
        progress = self._state.searches[stage.name]
        front, known = self._fronts.get(key := (stage.name, progress.generation, self._state.epoch), ([], 0))
        if known != len(progress.finished):
            front = winners([*front, *progress.finished[known:]], stage.sweep)
            self._fronts[key] = front, len(progress.finished)
        return [trial.number for trial in front]

    def _row(self, trial: Trial, with_logs: bool) -> Json:
        attempt = trial.attempt
        row = {
            "stage": trial.stage,
            "number": trial.number,
            "state": shown_state(trial, self._state),
            "parameters": trial.parameters,
            "values": trial.values,
            "rank": rank_of(trial, self.run.stages[trial.stage].sweep),
            "steps": attempt and len(attempt.intermediates),
            "environment": attempt and attempt.environment,
            "gpus": attempt and attempt.gpus,
            "started": attempt and attempt.started and round(attempt.started, 3),
            "ended": trial.result and round(trial.result.at, 3),
            "reason": trial.reason
            and (trial.state != "SUCCEEDED" or trial.violation)
            and (in_one_line if with_logs else without_tail)(trial.reason)[:300],
            "upstream": trial.upstream and trial.lineage,
            "addedBy": trial.added_by,
        }
        return {key: value for key, value in row.items() if value or key in ("number", "parameters")}

    def _detail(self, trial: Trial) -> Json:
        detail = describe_trial(trial, self._state, self.run, with_intermediates=False)
        detail["reason"] = _shown(detail["reason"], with_logs=False)
        objective = self.run.stages[trial.stage].sweep.objective[0]
        reported = bearing_on(objective, trial.attempt.intermediates) if trial.attempt else []
        steps = map(step_of, reported) if has_steps(reported) else itertools.count(1)
        points = list(zip(steps, curve(reported, objective), strict=False))
        return detail | {"steps": len(points), "curve": points[:: -(len(points) // _CURVE_POINTS + 1)][::-1]}

    def _environment(self, id: str, environment: RecordedEnvironment) -> Json:
        is_closed = id in self._state.closed_environments
        going = "stopping" if environment.retired_because else "ready" if environment.ready_at else "starting"
        return {
            "id": id,
            "service": environment.service,
            "state": "ended" if is_closed else going,
            "reason": environment.retired_because,
            "opened": environment.opened_at,
            "ready": environment.ready_at,
            "gpus": environment.gpus,
        }


def _shown(reason: str | None, with_logs: bool) -> str | None:
    return reason if with_logs or not reason else without_tail(reason)


@contextmanager
def _without_collecting_garbage() -> Iterator[None]:
    """A long journal makes many objects and no garbage, and each full collection walks the whole API server."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
