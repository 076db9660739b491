import json
import runpy
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nni_airflow.runner

SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(SCALARS, inner), max_leaves=10)


@pytest.fixture(scope="module")
def codec():
    """By its path, since importing the stand-in's package would hook this process's imports."""
    return SimpleNamespace(**runpy.run_path(str(Path(nni_airflow.runner.__file__).parent / "standin/nni/_json.py")))


@given(value=VALUES)
def test_it_writes_and_reads_what_json_does(codec, value):
    assert (text := codec.dumps(value)) == json.dumps(value)
    assert repr(codec.loads(text)) == repr(json.loads(text))


def test_foreign_numbers_become_plain_odd_keys_are_left_out_and_a_cycle_is_refused(codec):
    assert codec.dumps({"a": Decimal("0.5"), (1, 2): 3}) == '{"a": 0.5}'
    (cycle := []).append(cycle)
    with pytest.raises(ValueError, match="Circular"):
        codec.dumps(cycle)
