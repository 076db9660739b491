"""How long a trial may be expected to take, for environments that have a time limit."""

from collections import defaultdict

from nni_airflow.config.pipeline import CHAMPION
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.journal import Journal
from nni_airflow.engine.stored.trial import Trial


class TrialDurations:
    def __init__(self, journal: Journal, last_stage: str) -> None:
        self._state, self._last_stage = journal.state, last_stage
        self._longest: dict[str, float] = defaultdict(float)
        for search in journal.state.searches.values():
            for trial in search.finished:
                self._add(trial)
        journal.subscribe(self._notice)

    def longest(self, stage: str) -> float:
        """In seconds, of the trials that have ended. A champion's contest repeats those of the last stage."""
        return self._longest[self._last_stage if stage == CHAMPION else stage]

    def _notice(self, record: r.Record) -> None:
        if isinstance(record, r.Finished):
            self._add(self._state.searches[record.search].trials[record.number])

    def _add(self, trial: Trial) -> None:
        self._longest[trial.stage] = max(self._longest[trial.stage], _duration_of(trial))


def _duration_of(trial: Trial) -> float:
    started = trial.attempt and trial.attempt.started
    return trial.result.at - started if trial.result and started else 0.0
