import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nni_airflow.runner.shell import CommandError
from nni_airflow.runner.windows_shell import compose


@given(st.text(alphabet='a "\\%!&', max_size=8).map(lambda text: f"a {text}"))
def test_a_value_is_quoted_as_a_program_will_read_it(value):
    assert compose(["train ", ""], [value]) == (
        "train !NNI_VALUE_0!",
        {"NNI_VALUE_0": subprocess.list2cmdline([value])},
    )


@pytest.mark.parametrize("template", ["train @ | more", "train.bat @", "call train @", "cd x && @"])
def test_what_would_run_part_of_a_value_is_refused(template):
    with pytest.raises(CommandError):
        compose(template.split("@"), ["a & calc"])
