"""Who wins a contest. This is a pure function of the scores: it reads and writes nothing."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from nni_airflow.engine.reading.ranking import as_loss

Change = Literal["promoted", "refreshed", "kept"]
Model = Literal["new", "same", "missing"]

IGNORES_SEED = (
    "Each contender got one score in all its repeats, so the code does not use the seed, and no confidence is "
    "claimed. Pass <% $trial.seed %> in its command, read NNI_TRIAL_SEED, or give its function a parameter seed."
)
_RETIRING = "To replace the champion all the same, retire it: nni-airflow champion FILE --retire."


@dataclass(frozen=True, eq=False)
class Contender:
    scores: Mapping[int, float | None]
    """By seed, with None for a repeat that failed."""
    model: Model = "new"
    """Its files and settings beside the standing version's. They are missing if they were lost, or never saved."""
    breaks_constraints: bool = False
    """In some repeat, which then counts as failed. If `failIf` holds for its mean, all do."""
    ruled_out: Sequence[float] = ()
    """The scores of those repeats. They count in its mean, which would otherwise rise as it gets worse."""

    @property
    def finished(self) -> dict[int, float]:
        return {seed: score for seed, score in self.scores.items() if score is not None}

    @property
    def mean(self) -> float | None:
        return statistics.fmean(measured) if (measured := [*self.finished.values(), *self.ruled_out]) else None

    @property
    def spread(self) -> float | None:
        return statistics.stdev(measured) if len(measured := [*self.finished.values(), *self.ruled_out]) > 1 else None


@dataclass(frozen=True)
class Contest:
    mode: str | None
    confidence: float
    challengers: Sequence[Contender]
    defender: Contender | None = None
    """The champion's settings, trained again."""
    stored: Contender | None = None
    """The champion's stored model, where the last stage only evaluates."""
    recorded: float | None = None
    """The champion's latest score, if that was for this objective."""
    refresh: bool = True
    is_pinned: bool = False
    is_retired: bool = False

    @property
    def challenger(self) -> Contender | None:
        """The one with the best mean, of those that finished every repeat."""
        whole = (one for one in self.challengers if None not in one.scores.values())
        return min(whole, key=lambda one: as_loss(one.mean or 0, self.mode), default=None)


class Decision(NamedTuple):
    change: Change
    winner: Contender | None
    """Whose model is the champion's from now on. If that is kept, whoever has measured it again."""
    p_value: float | None
    reason: str


class _Comparison(NamedTuple):
    is_won: bool
    p_value: float | None
    reason: str


def decide(contest: Contest) -> Decision:
    challenge = _challenge(contest)
    if challenge.is_won and not contest.is_pinned:
        decision = Decision("promoted", contest.challenger, challenge.p_value, challenge.reason)
    else:
        change, winner, reason = _defend(contest)
        decision = Decision(change, winner, challenge.p_value, f"{challenge.reason} {reason}".strip())
    spreads = {one.spread for one in (*contest.challengers, contest.defender, contest.stored) if one} - {None}
    return decision._replace(reason=f"{decision.reason} {IGNORES_SEED}") if spreads == {0} else decision


def _challenge(contest: Contest) -> _Comparison:
    """Whether the settings change. The challenger must beat both the champion's settings and its stored model."""
    if not contest.challengers:
        return _Comparison(False, None, "No trial differs from the champion.")
    if not (challenger := contest.challenger):
        return _Comparison(False, None, "Every candidate failed in some repeat.")
    if challenger.model == "missing":
        return _Comparison(
            False, None, f"The challenger has left no model to take the place of the champion's. {_RETIRING}"
        )
    # A stored model that has run speaks for its settings too, if those could not be trained again.
    is_represented = contest.stored and contest.stored.finished and contest.defender and not contest.defender.finished
    opponents = {"the champion": None if is_represented else contest.defender, "the stored model": contest.stored}
    comparisons = [
        _compare(contest, ("The challenger", challenger), (name, opponent), len(contest.challengers))
        for name, opponent in opponents.items()
        if opponent
    ]
    if not comparisons:
        return _Comparison(
            True, None, "The champion was retired." if contest.is_retired else "There was no champion yet."
        )
    return max(comparisons, key=lambda comparison: (not comparison.is_won, comparison.p_value or 0))


def _defend(contest: Contest) -> tuple[Change, Contender | None, str]:
    """What becomes of the model while the settings stand."""
    stored, defender = (one if one and one.finished else None for one in (contest.stored, contest.defender))
    measured = next((one for one in (stored, defender) if one and one.model == "same"), None)
    if contest.is_pinned:
        return "kept", measured, "The champion is pinned."
    if not contest.refresh:
        return "kept", measured, "The model stays, since refresh is false." if defender and not measured else ""
    if defender and defender.model == "new":
        if not contest.stored:
            return "refreshed", defender, "The champion's settings were trained again, and that model is published."
        comparison = _compare(contest, ("The retrained model", defender), ("the stored model", contest.stored), 1)
        if comparison.is_won:
            return "refreshed", defender, comparison.reason
        reason = comparison.reason
    elif defender and defender.model == "missing":
        reason = "The champion's settings left no model this time."
    else:
        has_failed = contest.defender and not (defender or stored)
        reason = "The champion failed in every repeat." if has_failed and not contest.challenger else ""
    if stored and stored.model == "new":
        return "refreshed", stored, f"{reason} The stored model is published with its changed parameters.".strip()
    return "kept", measured, reason


def _compare(contest: Contest, ours: tuple[str, Contender], theirs: tuple[str, Contender], rivals: int) -> _Comparison:
    """Whether `ours` beats `theirs`. Each comes with its name."""
    (subject, contender), (name, opponent) = ours, theirs
    if not opponent.finished and opponent.breaks_constraints:
        return _Comparison(True, None, f"{name.capitalize()} breaks the constraints, and {subject.lower()} meets them.")
    if not opponent.finished:
        return _compare_with_record(contest, subject, contender, name)
    seeds = [seed for seed in opponent.finished if seed in contender.finished]
    if len(seeds) < 2:
        return _Comparison(False, None, f"{subject} and {name} finished too few of the same repeats to be compared.")
    losses, their_losses = ([as_loss(one.finished[s], contest.mode) for s in seeds] for one in (contender, opponent))
    chance = p_value(losses, their_losses, rivals)
    is_won = chance < 1 - contest.confidence
    verdict = f"{subject} is {'' if is_won else 'not '}better than {name}"
    if len(set(losses)) == len(set(their_losses)) == 1:  # one observation of each, which says nothing of noise
        return _Comparison(is_won, None, f"{verdict}.")
    return _Comparison(is_won, chance, f"{verdict} at {contest.confidence * 100:g}% confidence.")


def _compare_with_record(contest: Contest, subject: str, contender: Contender, name: str) -> _Comparison:
    """One that cannot run tonight is not thereby beaten."""
    failure = f"{name.capitalize()} failed in every repeat"
    if contest.recorded is None:
        return _Comparison(False, None, f"{failure}, and has no recorded value for this objective. {_RETIRING}")
    if as_loss(contender.mean or 0, contest.mode) <= as_loss(contest.recorded, contest.mode):
        verdict = f"{subject} is no worse than its recorded value, {contest.recorded:.6g}."
        return _Comparison(True, None, f"{failure}. {verdict}")
    verdict = f"{subject} is worse than its recorded value, {contest.recorded:.6g}."
    return _Comparison(False, None, f"{failure}. {verdict} {_RETIRING}")


def p_value(challenger: Sequence[float], champion: Sequence[float], challengers: int) -> float:
    """An upper bound on how often the best of so many equal challengers would look this good.

    The losses are paired by seed, which takes out what a seed does to both. It is a one-sided t-test, with
    Bonferroni's correction for having picked the challenger by these same losses.
    """
    from scipy.special import stdtr

    gains = [theirs - ours for ours, theirs in zip(challenger, champion, strict=True)]
    mean, spread = statistics.fmean(gains), statistics.stdev(gains)
    if abs(mean) <= 1e-12 * max(map(abs, champion)):  # rounding, in trials that are otherwise exact
        return 1.0
    t = mean / spread * math.sqrt(len(gains)) if spread else math.copysign(math.inf, mean)
    return min(float(stdtr(len(gains) - 1, -t)) * challengers, 1.0)
