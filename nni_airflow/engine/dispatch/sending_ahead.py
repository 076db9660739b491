"""Decides when trials wait at the runner, so that no slot stands idle for a suggestion, a commit and a message."""

from nni_airflow.config.sweep import Sweep
from nni_airflow.engine.dispatch.active_run import ActiveRun
from nni_airflow.engine.dispatch.searches import Searches
from nni_airflow.engine.environments.environment import Environment
from nni_airflow.engine.searches.search import Search
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.trial import Trial

_BRIEF_SECONDS, _TRIALS_TO_JUDGE_BY = 0.25, 20
_QUEUED_PER_SLOT = 16
_RESULTS_PER_QUEUED = 20


class SendingAhead:
    """Follows the journal to know whether trials are brief."""

    def __init__(self, active: ActiveRun, searches: Searches) -> None:
        self._active, self._searches = active, searches
        self._brief_in_a_row = 0
        active.journal.subscribe(self._notice)

    def next_in_queue(self) -> tuple[Search, Environment] | None:
        """The search that may queue one more trial, and where. It is asked once no slot is free."""
        environments, concurrency = self._active.pool.environments.values(), self._searches.concurrency
        if self._brief_in_a_row < _TRIALS_TO_JUDGE_BY or len(environments) != 1 or self._active.run.sweep.stages:
            return None
        (environment,) = environments
        search = next((one for one in self._searches.in_line() if one.stage.name == self._active.run.last.name), None)
        if not search or not environment.takes_trials or len(environment.service.nodes) > 1:
            return None
        jobs = environment.recorded.jobs
        if environment.service.gpus_for(search.stage) or not 0 <= len(jobs) - concurrency < _room(search, concurrency):
            return None
        # A trial that is being rerun may be what ended the last environment.
        is_rerun = (search.next_trial and search.next_trial.attempts) or any(one.attempts > 1 for one in jobs.values())
        return None if is_rerun else (search, environment)

    def _notice(self, record: r.Record) -> None:
        if isinstance(record, r.Finished):
            trial = self._active.state.searches[record.search].trials[record.number]
            self._brief_in_a_row = self._brief_in_a_row + 1 if _was_brief(trial) else 0


def queue_length(concurrency: int, results: int) -> int:
    """For a tuner that learns. It grows with the results, so that a suggestion misses only a small share of them."""
    return min(concurrency * _QUEUED_PER_SLOT, results // _RESULTS_PER_QUEUED)


def _room(search: Search, concurrency: int) -> int:
    """How many trials may wait at the runner."""
    sweep = search.stage.sweep
    learns = not sweep.algorithm.ignores_results or sweep.is_declared
    # With one slot, a seed must give the same trials whatever the timing.
    if _must_decide_at_the_start(sweep) or (concurrency == 1 and (learns or sweep.stop)):
        return 0
    if not learns:
        return concurrency * _QUEUED_PER_SLOT
    return queue_length(concurrency, len(search.progress.finished_sets)) if sweep.algorithm.traits.suggests_ahead else 0


def _must_decide_at_the_start(sweep: Sweep) -> bool:
    """Whether the dispatcher must be there as each trial begins. A set of repeats cannot be withdrawn in part."""
    may_be_stopped = sweep.stop or sweep.max_experiment_duration
    return bool(
        sweep.trial_reuse == "environment"
        or sweep.assessor
        or sweep.max_trials_per_minute
        or sweep.trial_retry_delay
        or (sweep.stop and sweep.stop.total)
        or (sweep.repeats and may_be_stopped)
    )


def _was_brief(trial: Trial) -> bool:
    if trial.state != "SUCCEEDED" or not trial.result or trial.current.started is None:
        return False
    # A process that goes from trial to trial by itself would never make way for the queue.
    return not trial.current.phase and trial.result.at - trial.current.started < _BRIEF_SECONDS
