import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nni_airflow.engine.reading.abridging import abridged

SIZES = st.sampled_from([0, 3, 900, 20_000])


def trial(steps=0, keys=0, text=0):
    return {
        "value": 0.5,
        "output": "/somewhere",
        "parameters": {"lr": 0.1, "blob": "é" * text},
        "metrics": {f"metric{n}": n for n in range(keys)},
        "intermediates": list(range(steps)),
        "reason": "ü" * text,
    }


def test_what_fits_is_left_alone():
    assert abridged(trial(500, 50, 500)) == trial(500, 50, 500)


def test_a_long_curve_is_thinned_and_keeps_its_end():
    short = abridged(trial(steps=100_000))
    assert (short["intermediates"][-1], short["abridged"]) == (99_999, ["intermediates"])


@given(SIZES, SIZES.map(lambda n: n // 10), SIZES)
@pytest.mark.slow
def test_any_trial_or_summary_fits_an_xcom(steps, keys, text):
    best = trial(steps, keys, text)
    summary = abridged({"best": best, "stages": {"search": {"best": best}}, "pareto": [best] * 5, "reason": "x" * text})
    for document, kept in ((abridged(best),) * 2, (summary, summary["best"])):
        assert len(json.dumps(document)) < 16_000
        assert (kept["value"], kept["output"], kept["parameters"]["lr"]) == (0.5, "/somewhere", 0.1)
