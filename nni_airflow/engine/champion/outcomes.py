"""A contest's finished repeats, as the contenders that `decision` judges."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from nni_airflow.config.pipeline import CHAMPION
from nni_airflow.config.space import identity
from nni_airflow.engine.champion import files
from nni_airflow.engine.champion.contenders import (
    DEFENDER,
    STORED,
    contender_of,
    model_stages,
    reads_files_of,
    why_it_trains,
)
from nni_airflow.engine.champion.decision import Contender, Contest, Decision, Model
from nni_airflow.engine.champion.entries import Entry, Version
from nni_airflow.engine.reading.ranking import ranked
from nni_airflow.engine.searches.rules import why_not_good_enough
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import State
from nni_airflow.engine.stored.trial import Trial


@dataclass(frozen=True, eq=False, kw_only=True)
class Repeats(Contender):
    trials: list[Trial]
    best: Trial | None
    """The best of those whose files are here. Its model is the one that would be published."""

    def describe(self) -> Json:
        return {
            "trial": self.trials[0].variant["contender"],
            "parameters": self.trials[0].parameters,
            "mean": self.mean,
            "spread": self.spread,
            "values": list(self.scores.values()),
        }


class ContestResults:
    def __init__(self, run: Run, state: State, champion: Version | None) -> None:
        self._run, self._champion = run, champion
        groups: dict[int | str, list[Trial]] = defaultdict(list)
        for trial in state.searches[run.search_of(CHAMPION)].trials:
            groups[contender_of(trial.variant)].append(trial)
        stored_stages = groups[STORED][0].variant["ancestors"] if STORED in groups else {}
        reads_the_model = champion and reads_files_of(run, champion, stored_stages)
        self._why_it_trains = why_it_trains(run, champion) if champion and reads_the_model else None
        self._only_evaluates = bool(reads_the_model and not self._why_it_trains)
        contenders = {key: self._repeats(trials) for key, trials in groups.items()}
        self._defender, self._stored = contenders.pop(DEFENDER, None), contenders.pop(STORED, None)
        self._challengers = list(contenders.values())
        self._could_not_enter = bool(champion and not (self._defender or self._stored))

    def contest(self, latest: Entry) -> Contest:
        objective, settings = self._run.last.sweep.objective[0], self._run.sweep.champion
        defender, stored = self._defender, self._stored
        if not self._only_evaluates:  # then it has trained on the stored outputs too, which is the second choice
            defender, stored = defender if defender and (defender.finished or not stored) else stored, None
        recorded = latest.score.for_objective(objective).value
        rules = recorded, settings.refresh, latest.pin is not None, latest.is_retired
        opponent = Contender({}) if self._could_not_enter else defender  # as one that has failed in every repeat
        return Contest(objective.mode, settings.confidence, self._challengers, opponent, stored, *rules)

    def describe(self, contest: Contest, decision: Decision) -> Json:
        challenger, defender = contest.challenger, self._defender or self._stored
        return {
            "change": decision.change,
            "promoted": decision.change == "promoted",
            "reason": " ".join([decision.reason, *self._remarks(decision)]),
            "pValue": decision.p_value,
            "challenger": challenger.describe() if isinstance(challenger, Repeats) else None,
            "defender": defender and defender.describe(),
            "stored": self._stored and self._stored.describe(),
            "isStoredModel": self._only_evaluates,
            "candidates": [one.describe() for one in self._challengers],
        }

    def _remarks(self, decision: Decision) -> Iterator[str]:
        """What the scores alone do not tell."""
        winner, last = decision.winner, self._run.last
        if self._could_not_enter:
            yield "An earlier stage has failed with its settings, so the champion could not be trained again."
        if (
            decision.change == "refreshed"
            and isinstance(winner, Repeats)
            and not self._has_same_settings(winner.trials[0])
        ):
            yield "Its parameters have changed, because the sweep file has."
        elif self._defender and not self._has_same_settings(self._defender.trials[0]):
            yield "The champion has defended with other parameters than its own, because the sweep file has changed."
        if decision.change == "refreshed" and winner is self._stored and not self._only_evaluates:
            yield "It builds on the stored outputs of the earlier stages, since those gave none with its settings."
        if self._why_it_trains and not (last.sweep.search_space or self._run.sweep.champion.model_stages):
            yield (
                f"The stage {last.name} counts as training, because {self._why_it_trains}, so the stored model "
                "does not defend. If it only evaluates, name the stages that train in champion.modelStages."
            )

    def _has_same_settings(self, repeat: Trial) -> bool:
        assert self._champion
        settings = self._champion.heritage | {CHAMPION: self._champion.parameters}
        ours = repeat.heritage | {CHAMPION: repeat.parameters}
        return all(identity(parameters) == identity(settings.get(name, {})) for name, parameters in ours.items())

    def _repeats(self, trials: list[Trial]) -> Repeats:
        sweep, scored = self._run.last.sweep, [trial for trial in trials if trial.values]
        is_too_poor = bool(scored and why_not_good_enough(scored, sweep))
        ruled_out = [trial for trial in scored if trial.violation or is_too_poor]
        counted = [trial for trial in trials if trial.has_survived and trial not in ruled_out]
        scores = {trial.variant["seed"]: trial.value if trial in counted else None for trial in trials}
        best = next(filter(self._has_all_files, ranked(counted, sweep)), None)
        model: Model = "new" if best else "missing"
        if best and self._champion:
            model = self._beside_champion(best, self._champion)
        return Repeats(
            scores, model, bool(ruled_out), [trial.value or 0 for trial in ruled_out], trials=trials, best=best
        )

    def _has_all_files(self, repeat: Trial) -> bool:
        needed = (t for t in repeat.upstream.values() if t.has_written or self._run.stages[t.stage].passes_output)
        return all(map(self._run.holds_output_of, (repeat, *needed)))

    def _beside_champion(self, repeat: Trial, champion: Version) -> Model:
        ours, history = self._run.storage, self._run.history.storage
        # A report of an evaluation is no part of the model.
        pairs = [] if self._only_evaluates else [(repeat.output_folder, champion.output)]
        for name in model_stages(self._run):
            if name in repeat.upstream and self._run.holds_output_of(repeat.upstream[name]):
                stored = champion.ancestors.get(name, {}).get("output", f"ancestors/{champion.folder}/{name}")
                pairs.append((repeat.upstream[name].output_folder, stored))
        had_files = any(files.listing(history, stored) for _, stored in pairs)
        if had_files and not any(files.listing(ours, origin) for origin, _ in pairs):
            return "missing"
        is_same = self._has_same_settings(repeat) and all(files.is_stored(ours, o, history, s) for o, s in pairs)
        return "same" if is_same else "new"
