"""Runs one of Optuna's samplers on the user's own names and ranges, as `study.optimize` would.

That is needed for an Optuna objective, whose space is not known beforehand, and for a sampler that the user names,
whose arguments may refer to parameters.
"""

import itertools
from contextlib import suppress
from typing import Any

import optuna
from optuna.samplers import BaseSampler, BruteForceSampler
from optuna.trial import TrialState

from nni_airflow.algorithms.base import Outcome, Suggestion, Tuner, random_for
from nni_airflow.algorithms.optuna_distributions import Names, as_choice, distribution_for, to_optuna
from nni_airflow.algorithms.studies import SamplerFactory, losses_for, set_constraints, to_forget
from nni_airflow.config.declared import Declaration, Distribution, contains, distribution_of
from nni_airflow.config.dimensions import Reals
from nni_airflow.config.space import MAX_PARAMETERS, Choice, Constant, Dimension, Entry, Point, Space, name_of

_QUANTILE: Distribution = {"type": "float", "low": 0.0, "high": 1.0, "step": None, "log": False}


class _Study(optuna.Study):
    is_stopped = False

    def stop(self) -> None:
        """A sampler calls this when it has tried everything. Optuna's own works only within `optimize`."""
        self.is_stopped = True


class _Trials:
    """A study in memory. Its trials are known by our numbers, and it can sample a value without keeping it."""

    def __init__(self, objectives: int, sampler: BaseSampler) -> None:
        self._storage, self._names = optuna.storages.InMemoryStorage(), Names()
        self._id = self._storage.create_new_study([optuna.study.StudyDirection.MINIMIZE] * objectives, "sweep")
        self.study = _Study("sweep", self._storage, sampler)
        self.open: dict[int, optuna.Trial] = {}

    def begin(self, number: int) -> None:
        self.open[number] = self.study.ask()

    def sample(self, number: int, name: str, declared: Distribution, *, jointly: bool) -> Any:
        trial, name, distribution = self.open[number], self._names.of(name, declared), to_optuna(declared)
        if distribution.single():
            return declared["choices"][0] if "choices" in declared else declared["low"]
        if jointly and name in trial.relative_params and (trial.relative_search_space or {}).get(name) == distribution:
            value = trial.relative_params[name]
        else:
            frozen = self._storage.get_trial(self._id_of(number))
            value = self.study.sampler.sample_independent(self.study, frozen, name, distribution)
        internal = distribution.to_internal_repr(value)
        return declared["choices"][int(internal)] if "choices" in declared else distribution.to_external_repr(internal)

    def keep(self, number: int, name: str, declaration: Declaration) -> None:
        distribution = to_optuna(declaration)
        value = distribution.to_internal_repr(as_choice(declaration["value"]))
        self._storage.set_trial_param(self._id_of(number), self._names.of(name, declaration), value, distribution)

    def end(self, number: int, outcome: Outcome) -> None:
        trial = self.open.pop(number)
        if losses := losses_for(self.study.sampler, outcome):
            set_constraints(trial, outcome)
            self.study.tell(trial, losses)
        elif outcome.stopped_early:
            if outcome.latest_loss is not None and len(self.study.directions) == 1:
                trial.report(outcome.latest_loss, outcome.steps)  # TPE prefers those that got further
            self.study.tell(trial, state=TrialState.PRUNED)
        else:
            self.study.tell(trial, state=TrialState.FAIL)

    def _id_of(self, number: int) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(self._id, self.open[number].number)


class SamplerTuner(Tuner):
    """It suggests the parameters of `space`, and proposes a value for each one that an objective has declared.

    A sampler that `has_state` lives on, and resuming asks it everything again. Any other is made anew for each use.
    """

    def __init__(self, space: Space, seed: int, objectives: int, sampler: SamplerFactory, *, has_state: bool) -> None:
        self._space, self._seed, self._objectives, self._sampler = space, seed, objectives, sampler
        self._has_state = has_state
        self._trials = _Trials(objectives, sampler(seed % 2**32))
        self._known: dict[str, Distribution] = {}
        """The latest for each name."""
        self._used: dict[int, dict[str, Declaration]] = {}
        self._outcomes: dict[int, Outcome] = {}
        self._absorbed = itertools.count(-1, -1)  # numbers that no trial has

    def ask(self, number: int) -> Suggestion | None:
        if self._trials.study.is_stopped:
            return None
        self._renew_sampler(number)
        self._begin(number)
        parameters = self._sample(number, self._space)
        # Brute force follows the order in which an objective asks, so it cannot answer ahead.
        known = {} if isinstance(self._trials.study.sampler, BruteForceSampler) else self._known
        proposals = {
            name: distribution | {"value": self._trials.sample(number, name, distribution, jointly=True)}
            for name, distribution in list(known.items())[-MAX_PARAMETERS:]
        }
        return Suggestion(parameters, {"proposals": proposals, "used": dict(self._used[number])})

    def recall(self, number: int, suggestion: Suggestion) -> None:
        if not (self._has_state and self.ask(number)):
            self._begin(number)
        self._use(number, suggestion.memo["used"])

    def accept(self, number: int, point: Point, parameters: Any) -> Any:
        self._begin(number)
        self._use(number, {name_of(d): _declaration(d, point[d.key]) for d in self._space.walk() if d.key in point})
        return parameters

    def absorb(self, point: Point | None, parameters: Any, outcome: Outcome) -> None:
        if point is not None:
            self.accept(number := next(self._absorbed), point, parameters)
            known = ((name, self._known[name]) for name in parameters if name in self._known)
            self._use(number, {n: d | {"value": parameters[n]} for n, d in known if contains(d, parameters[n])})
            with suppress(KeyError):  # Optuna's grid knows only the trials that it has chosen
                self.tell(number, outcome)

    def answer(self, number: int, name: str, distribution: Distribution) -> Any:
        self._renew_sampler(number, name)
        return self._trials.sample(number, name, distribution, jointly=False)

    def declare(self, number: int, parameters: dict[str, Declaration]) -> None:
        if number in self._trials.open:
            self._use(number, parameters)
        self._known |= {name: distribution_of(declaration) for name, declaration in parameters.items()}

    def tell(self, number: int, outcome: Outcome) -> None:
        self._trials.end(number, outcome)
        self._outcomes[number] = outcome
        if not self._has_state and (forgotten := to_forget(self._outcomes)):
            used, self._used = self._used, {}
            self._outcomes = {kept: one for kept, one in self._outcomes.items() if kept not in forgotten}
            self._trials = _Trials(self._objectives, self._trials.study.sampler)
            for kept in (kept for kept in used if kept not in forgotten):
                self._begin(kept)
                self._use(kept, used[kept])
                if kept in self._outcomes:
                    self._trials.end(kept, self._outcomes[kept])

    def _renew_sampler(self, *seeds: int | str) -> None:
        if not self._has_state:
            self._trials.study.sampler = self._sampler(random_for(self._seed, *seeds).getrandbits(32))

    def _begin(self, number: int) -> None:
        self._trials.begin(number)
        self._used[number] = {}

    def _use(self, number: int, parameters: dict[str, Declaration]) -> None:
        for name, declaration in parameters.items():
            if self._used[number].get(name) != declaration:
                self._used[number][name] = declaration
                # A user may have added a trial whose value lies outside the range, which no sampler expects.
                if contains(declaration, declaration["value"]):
                    self._trials.keep(number, name, declaration)

    def _sample(self, number: int, entry: Entry) -> Any:
        if isinstance(entry, Constant):
            return entry.value
        if isinstance(entry, Space):
            return entry.assemble({name: self._sample(number, child) for name, child in entry.entries.items()})
        distribution = _sampled_from(entry)
        value = self._trials.sample(number, name_of(entry), distribution, jointly=True)
        self._use(number, {name_of(entry): distribution | {"value": value}})
        if isinstance(entry, Choice):
            position = next(n for n, choice in enumerate(distribution["choices"]) if choice is value)
            return self._sample(number, entry.options[position])
        if distribution is _QUANTILE:
            return entry.at(value)
        return entry.at(entry.quantile_of(value)) if entry.step else value


def _sampled_from(dimension: Dimension) -> Distribution:
    """Optuna has no normal distributions, so it samples their quantiles."""
    return _QUANTILE if isinstance(dimension, Reals) and dimension.normal else distribution_for(dimension)


def _declaration(dimension: Dimension, coordinate: float) -> Declaration:
    distribution = _sampled_from(dimension)
    if isinstance(dimension, Choice):
        return distribution | {"value": distribution["choices"][int(coordinate)]}
    return distribution | {"value": coordinate if distribution is _QUANTILE else dimension.at(coordinate)}
