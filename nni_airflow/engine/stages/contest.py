"""The stage in which a run's best trials and the standing champion are rerun on the same fresh seeds."""

from collections.abc import Iterator

from nni_airflow.engine.reading.ranking import finalists
from nni_airflow.engine.stages.lanes import Lane
from nni_airflow.engine.stages.policy import Verdict
from nni_airflow.engine.stages.promotion import contest_id
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.search.base import random_for
from nni_airflow.spec.space import identity

OVERTAKEN = "another run has promoted a champion meanwhile"


class ContestLane(Lane):
    """A variant here is one repeat. It names its `contender`: a trial's number, or None for the champion."""

    def _can_use(self, parent: Lane) -> bool:
        return parent.verdict is not None

    def _failure(self) -> Verdict | None:
        """A repeat that fails counts against its contender, and not against the sweep."""
        verdict = self.parents[0].verdict
        return super()._failure() if verdict and verdict.status != "SUCCEEDED" else None

    def _conclusion(self) -> Verdict | None:
        if any(self._state.stages[name].status == "RUNNING" for name in self.run.pipeline):
            return None  # the decision is made as the run ends, and the champion must still be standing then
        if self._is_settled() or self.progress.variants == list(self._new_variants()):
            return Verdict("SUCCEEDED", None)
        self.start_over(OVERTAKEN)
        return self._take_variants()

    def _is_settled(self) -> bool:
        """Whether this contest has had its decision, which a later champion does not undo."""
        own = contest_id(self.run, self._state)
        return bool(self._state.decision) or any(found["contest"] == own for found in self.run.history.champions())

    def _new_variants(self) -> Iterator[r.Variant]:
        settings, trials = self.run.sweep.champion, finalists(self.parents[0].progress.trials, self.run.last.sweep)
        promotions, standing = self.run.history.promotions(), next(self.run.history.champions(), None)
        if self._is_settled():
            if not self.progress.variants:
                return
            promotions, standing = self.progress.variants[0]["promotions"], self.progress.variants[0]["standing"]
        elif not self.run.owns_history or (standing and standing["date"] > self.run.plan.date):  # or a backfill
            return
        elif standing:
            # A parameter that the search space has gained since gets the best trial's value.
            fitted = {name: standing["parameters"].get(name, value) for name, value in trials[0].parameters.items()}
            standing = {"parameters": fitted, "heritage": standing["heritage"], "ancestors": standing["ancestors"]}
        seen = {(identity(standing["parameters"]), identity(standing["heritage"]))} if standing else set()
        contenders: list[r.Variant] = []
        for trial in trials:
            traits = identity(trial.parameters), identity(trial.heritage)
            if traits not in seen and len(contenders) < settings.candidates:
                seen.add(traits)
                contenders.append(
                    {"contender": trial.number, "parameters": trial.parameters, "upstream": trial.lineage}
                )
        if standing and contenders:
            contenders.append({"contender": None, "parameters": standing["parameters"], **_footing(standing, trials)})
        first = random_for(self.run.plan.seed, "repeats").randrange(2**31 // settings.repeats) * settings.repeats
        for seed in range(first, first + settings.repeats):
            for contender in contenders:
                yield contender | {"seed": seed, "promotions": promotions, "standing": standing}


def _footing(champion: Json, trials: list[Trial]) -> r.Variant:
    """The stages before it are not rerun. It gets this run's like of its ancestors, or else what was kept of them."""
    like = next((trial for trial in trials if trial.heritage == champion["heritage"]), None)
    if like or champion["ancestors"].keys() != trials[0].upstream.keys():  # the second, if the pipeline has changed
        return {"upstream": (like or trials[0]).lineage}
    return {"upstream": {}, "ancestors": champion["ancestors"]}
