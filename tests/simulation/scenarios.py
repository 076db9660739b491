"""The sweeps that are simulated. Each says what else goes on beside the faults, and what must hold at the end."""

import functools
from contextlib import suppress

from nni_airflow.algorithms.base import Outcome
from nni_airflow.algorithms.catalogue import make_tuner
from nni_airflow.algorithms.simple import AnnealTuner
from nni_airflow.config.space import parse_space
from nni_airflow.config.sweep import Sweep
from nni_airflow.engine.champion.entries import Score, Version
from nni_airflow.engine.champion.registry import Registry
from nni_airflow.engine.steering.inbox import submit
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.journal import Journal
from nni_airflow.errors import InputError
from tests.simulation.actors import range_of_trial

TRIALS, LEASE = 5, 8


class Plain:
    """A trial's score is the sum of its parameters."""

    longest_step = 0.6
    defer_after = None
    longest_pause = 0
    """Of the DAG, from when a trigger fires."""

    @classmethod
    def keys(cls):
        space, tuner = {"x": {"_type": "uniform", "_value": [0, 1]}}, {"name": "Random", "classArgs": {"seed": 1}}
        return {"searchSpace": space, "tuner": tuner, "maxTrialNumber": TRIALS}

    @classmethod
    @functools.cache
    def sweep(cls, concurrency, reuse):
        keys = {"trialCommand": "trial", "trialConcurrency": concurrency, "trialReuse": reuse, "maxTrialLosses": 1000}
        keys |= {"orphanTimeout": LEASE, "stopGracePeriod": 1, "objective": {"mode": "maximize"}}
        return Sweep.model_validate(keys | cls.keys())

    def interfere(self, run):
        """Is called once, at some time in the run's first seconds."""

    def check(self, run, state):
        tuner, trials = make_tuner(run.sweep, 0, None, ""), state.searches["search"].trials
        own = [trial for trial in trials if not trial.added_by]
        expected = [tuner.ask(trial.number).parameters["x"] for trial in own]
        assert ([trial.value for trial in own], len(own)) == (expected, TRIALS), "1, 3: not an unbroken run's results"


class Deferring(Plain):
    """Trials outlast their leases, and a trigger stands in for the dispatcher meanwhile. The DAG may be paused."""

    longest_step = LEASE
    defer_after = 0.6
    longest_pause = 2 * LEASE


class Pipeline(Plain):
    """The second stage begins while the first still runs."""

    @classmethod
    def keys(cls):
        second = {"searchSpace": {"y": [10, 20]}, "inputs": {"x": "<% $stages.first.value %>"}}
        return {"stages": {"first": {"searchSpace": {"x": [1, 2]}}, "second": second}}

    def check(self, run, state):
        assert not state.set_aside, "2: a stage has started over"
        assert sorted(trial.value for trial in state.searches["second"].trials) == [11, 12, 21, 22], "1: not each once"


class Steering(Plain):
    """A user adds a trial."""

    request = None

    def interfere(self, run):
        with suppress(InputError):  # the run has ended, or not begun
            self.request = submit(run, run.read_state(), {"action": "addTrial", "parameters": {"x": 7}}, "someone")

    def check(self, run, state):
        added = [trial.value for trial in state.searches["search"].trials if trial.added_by]
        if not (answer := state.requests.get(self.request)):
            assert not self.request or run.storage.names("inbox") == [self.request], "1: a request is lost"
        assert added == [7] * bool(answer and not answer.refusal), "1: a request does not count exactly once"
        super().check(run, state)


class Contest(Plain):
    """Another run promotes a champion that none of this run's trials can beat."""

    has_rival = False

    @classmethod
    def keys(cls):
        return super().keys() | {"maxTrialNumber": 2, "champion": {"repeats": 2, "candidates": 1}}

    def interfere(self, run):
        latest = (registry := Registry(run.history)).latest()
        number, score = latest.versions + 1, Score(metric="default", mode="maximize", value=2)
        facts = {"runId": "rival", "dagId": None, "date": 0, "heritage": {}, "ancestors": {}, "repeat": 0, "seed": 0}
        version = Version(
            number=number,
            promotion=number,
            change="promoted",
            folder="rival",
            parameters={"x": 2},
            score=score,
            **facts,
        )
        counts = {"versions": number, "promotions": number, "contested": 0}
        self.has_rival = registry.append(latest.followed_by("promoted", version=version, score=score, **counts))

    def check(self, run, state):
        registry = Registry(run.history)
        own = [entry for entry in registry.entries() if entry.contest_id]
        assert [entry.decision for entry in own] == list(state.decisions.values()), (
            "1: a contest is not decided exactly once"
        )
        best = 2 if self.has_rival else max(trial.value for trial in state.searches["search"].trials)
        assert registry.latest().version.parameters == {"x": best}, "1: a worse champion has replaced a better one"


class Objective(Plain):
    """Each trial has a range of its own, and so must ask for its value, also while the dispatcher is deferred."""

    longest_step = 2
    defer_after = 0.6

    @classmethod
    def keys(cls):
        return super().keys() | {"searchSpace": "declared", "trialCommand": None, "trialFunction": "tuning:objective"}

    def check(self, run, state):
        tuner, trials = make_tuner(run.sweep, 0, None, "", for_objective=True), state.searches["search"].trials
        for number in range(TRIALS):
            tuner.ask(number)
            value = tuner.answer(number, "x", range_of_trial(number))
            assert (trials[number].value, trials[number].parameters) == (value, {"x": value}), "1, 3: another value"


class RepeatedItems(Plain):
    """Two items have two parameter sets of two repeats each."""

    @classmethod
    def keys(cls):
        return super().keys() | {"forEach": {"n": [10, 20]}, "repeats": 2, "maxTrialNumber": 2}

    def check(self, run, state):
        tuner = make_tuner(run.sweep, 0, None, "")
        own = [tuner.ask(number).parameters["x"] for number in range(2)]
        for n in (10, 20):
            found = [(trial.own_value, trial.value) for trial in state.searches[f"search@{n}"].trials]
            assert found == [(x + n, x + n) for x in own for _ in range(2)], "1, 3: not an unbroken run's results"


class SlowTuner(Plain):
    """It learns, and results arrive while it is at work."""

    @classmethod
    def keys(cls):
        return super().keys() | {"tuner": {"name": "Anneal", "classArgs": {"seed": 1}}}

    def check(self, run, state):
        tuner, expected, records = AnnealTuner(parse_space(run.sweep.search_space), 1), [], []
        Journal(run.storage).refresh(records.append)
        for record in records:
            if isinstance(record, r.Suggesting) or (isinstance(record, r.Suggested) and record.number == len(expected)):
                expected.append(tuner.ask(len(expected)).parameters["x"])
            elif isinstance(record, r.Finished):
                tuner.tell(record.number, Outcome((-record.values[0],)))
        found = [trial.value for trial in state.searches["search"].trials]
        assert (found, len(found)) == (expected, TRIALS), "3: a suggestion has seen other results than the journal says"


class LoweredBudget(Plain):
    """A user lowers the budget while trials may wait at a runner."""

    @classmethod
    def keys(cls):
        return super().keys() | {"maxTrialNumber": 2 * TRIALS}

    def interfere(self, run):
        with suppress(InputError):  # the run has ended, or not begun
            submit(run, run.read_state(), {"action": "update", "maxTrialNumber": 2}, "someone")

    def check(self, run, state):
        tuner, trials = make_tuner(run.sweep, 0, None, ""), state.searches["search"].trials
        for trial in trials:
            is_withdrawn = state.requests and trial.number >= 2 and trial.state == "WAITING" and trial.is_queued
            assert tuner.ask(trial.number).parameters["x"] == trial.value or is_withdrawn, "1: a trial has no result"


SCENARIOS = [Plain, Deferring, Pipeline, Steering, Contest, Objective, RepeatedItems, SlowTuner, LoweredBudget]
