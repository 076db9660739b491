"""Holds trials back for `maxTrialsPerMinute` and `trialRetryDelay`.

Nothing of it is journalled. A new dispatcher does not know when the last trial began or failed, so it waits in full.
"""

from nni_airflow.engine.dispatch.active_run import ActiveRun
from nni_airflow.engine.reading.wording import mention
from nni_airflow.engine.searches.search import Search
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.trial import stage_of

_LONGEST_BACKOFF = 600.0


class Pacing:
    """Follows the journal. While a search's next trial waits for its retry, that search starts no other."""

    def __init__(self, active: ActiveRun) -> None:
        self._run, self._clock = active.run, active.clock
        self._began = self._clock.monotonic()
        self._first_start = self._began if active.state.has_trials else -float("inf")
        self._last_starts: dict[str, float] = {}
        """By the stage that has a rate of its own, and under "" for all stages together."""
        self._failures: dict[tuple[str, int], float] = {}
        active.journal.subscribe(self._notice)

    def wait_of(self, search: Search) -> tuple[float, str]:
        """How many seconds it must wait before it starts a trial, which may be none, and why."""
        now, waits = self._clock.monotonic(), [(0.0, ""), self.backoff_of(search)]
        for scope, rate in self._rates(search.stage.name):
            due = self._last_starts.get(scope, self._first_start) + 60 / rate
            waits.append((due - now, f"maxTrialsPerMinute is {rate:g}"))
        return max(waits)

    def backoff_of(self, search: Search) -> tuple[float, str]:
        """Likewise, for the retry of its next trial alone. The seconds are negative once that is overdue."""
        trial, delay = next(iter(search.progress.waiting.values()), None), search.stage.sweep.trial_retry_delay
        if not (trial and delay and (retries := trial.reruns["failure"])):
            return 0.0, ""
        backoff = min(delay * 2 ** min(retries - 1, 30), max(delay, _LONGEST_BACKOFF))
        due = self._failures.get((search.key, trial.number), self._began) + backoff
        return due - self._clock.monotonic(), f"{mention(search.key, trial.number)} is retried after {backoff:g}s"

    def _rates(self, name: str) -> list[tuple[str, float]]:
        stage = self._run.stages[name]
        own = stage.sweep.max_trials_per_minute if "max_trials_per_minute" in stage.own_keys else None
        # A contest repeats the last stage, and shares its rate.
        scopes = {
            "": self._run.sweep.max_trials_per_minute,
            name if name in self._run.pipeline else self._run.last.name: own,
        }
        return [(scope, rate) for scope, rate in scopes.items() if rate]

    def _notice(self, record: r.Record) -> None:
        if isinstance(record, r.Assigned):
            self._failures.pop((record.search, record.number), None)
            for scope, _ in self._rates(stage_of(record.search)):
                self._last_starts[scope] = self._clock.monotonic()
        elif isinstance(record, r.Requeued) and record.cause == "failure":
            self._failures[record.search, record.number] = self._clock.monotonic()
