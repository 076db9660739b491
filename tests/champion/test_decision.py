"""The decision, which is a pure function of the scores."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nni_airflow.engine.champion.decision import IGNORES_SEED, Contender, Contest, decide, p_value

NOISES = {
    "normal": lambda generator: generator.gauss(0, 1),
    "skewed": lambda generator: generator.lognormvariate(0, 1),
    "coarse": lambda generator: generator.randrange(3),
}


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(("repeats", "rivals", "confidence"), [(5, 3, 0.95), (2, 1, 0.95), (10, 10, 0.8)])
def test_equal_challengers_are_promoted_no_more_often_than_the_confidence_allows(noise, repeats, rivals, confidence):
    generator, contests = random.Random(0), 3000

    def is_promoted(gain):
        luck = [generator.gauss(0, 5) for _ in range(repeats)]  # what a seed does to all
        champion, *others = ([seed + NOISES[noise](generator) for seed in luck] for _ in range(rivals + 1))
        return p_value([loss - gain for loss in min(others, key=sum)], champion, rivals) < 1 - confidence

    allowed = (1 - confidence) * contests
    assert sum(is_promoted(0) for _ in range(contests)) <= allowed + 3 * allowed**0.5
    assert sum(is_promoted(100) for _ in range(100)) == 100


def scoring(*scores, model="new"):
    return Contender(dict(enumerate(scores)), model)


LOW, MIDDLE, HIGH = (0.50, 0.52, 0.49), (0.70, 0.73, 0.71), (0.90, 0.91, 0.93)
FAILED = (None, None, None)


@pytest.mark.parametrize(
    ("challenger", "defender", "stored", "rules", "change", "winner"),
    [
        (LOW, None, None, {}, "promoted", "challenger"),
        (HIGH, LOW, None, {}, "promoted", "challenger"),
        ((0.9, 0.4, 0.5), LOW, None, {}, "refreshed", "defender"),
        ((0.9, None, 0.9), LOW, None, {}, "refreshed", "defender"),
        (HIGH, LOW, None, {"is_pinned": True}, "kept", None),
        (LOW, HIGH, None, {"refresh": False}, "kept", None),
        (HIGH, LOW, None, {"refresh": False}, "promoted", "challenger"),
        (HIGH, (0.1, None, None), None, {}, "refreshed", "defender"),
        (LOW, FAILED, None, {"recorded": 0.9}, "kept", None),
        (HIGH, FAILED, None, {"recorded": 0.9}, "promoted", "challenger"),
        ((0.5, 0.5, 0.5), FAILED, None, {"recorded": 0.5}, "promoted", "challenger"),
        (HIGH, FAILED, None, {}, "kept", None),
        (LOW, HIGH, MIDDLE, {}, "refreshed", "defender"),
        (LOW, MIDDLE, HIGH, {}, "kept", "stored"),
        (MIDDLE, LOW, HIGH, {}, "kept", "stored"),
        (MIDDLE, HIGH, LOW, {}, "refreshed", "defender"),
        (HIGH, MIDDLE, LOW, {}, "promoted", "challenger"),
        (HIGH, FAILED, LOW, {"recorded": 1}, "promoted", "challenger"),
        (LOW, MIDDLE, FAILED, {"recorded": 0.9}, "kept", None),
        (LOW, HIGH, FAILED, {"recorded": 0.9}, "refreshed", "defender"),
        (LOW, HIGH, MIDDLE, {"is_pinned": True}, "kept", "stored"),
    ],
)
@pytest.mark.parametrize(("mode", "sign"), [("maximize", 1), ("minimize", -1)])
def test_who_wins(mode, sign, challenger, defender, stored, rules, change, winner):
    def entered(scores, model="new"):
        return scores and scoring(*(score and score * sign for score in scores), model=model)

    entrants = {"challenger": entered(challenger), "defender": entered(defender), "stored": entered(stored, "same")}
    rules = rules | ({"recorded": rules["recorded"] * sign} if "recorded" in rules else {})
    decision = decide(Contest(mode, 0.95, [entrants["challenger"]], entrants["defender"], entrants["stored"], **rules))
    assert (decision.change, decision.winner) == (change, entrants.get(winner))


def test_identical_repeats_are_one_observation():
    decision = decide(Contest("maximize", 0.95, [scoring(0.81, 0.81, 0.81)], scoring(0.8, 0.8, 0.8)))
    assert (decision.change, decision.p_value) == ("promoted", None)
    assert decision.reason == f"The challenger is better than the champion. {IGNORES_SEED}"


scores = st.lists(st.none() | st.sampled_from([0.0, 0.5, 0.6, 1.0]), min_size=3, max_size=3)
contenders = st.builds(
    lambda found, model: scoring(*found, model=model), scores, st.sampled_from(["new", "same", "missing"])
)
optional = st.none() | contenders


@given(st.lists(contenders, max_size=2), optional, optional, st.none() | st.just(0.5), st.booleans(), st.booleans())
def test_whatever_the_scores_only_a_model_that_ran_and_has_its_files_is_published(
    challengers, defender, stored, recorded, refresh, is_pinned
):
    change, winner, chance, reason = decide(
        Contest("maximize", 0.9, challengers, defender, stored, recorded, refresh, is_pinned)
    )
    assert reason.endswith(".")
    assert chance is None or 0 <= chance <= 1
    if change == "kept":
        assert winner is None or (winner.model == "same" and winner.finished)
    else:
        assert (is_pinned, winner.model == "missing", bool(winner.finished)) == (False, False, True)
        assert (winner in challengers) == (change == "promoted")
