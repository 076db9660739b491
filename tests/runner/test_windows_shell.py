import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nni_airflow.runner.shell import CommandError
from nni_airflow.runner.windows_shell import compose


@given(st.text(alphabet='a "\\%!&', max_size=8).map(lambda text: f"a {text}"))
def test_a_plain_command_gets_any_value_without_cmd(value):
    expected = subprocess.list2cmdline(["python", "t.py", value, value])
    assert compose(["python t.py ", ' "', '"'], [value, value]) == (expected, {})


def test_any_other_command_goes_through_cmd_with_its_values_in_quotes():
    command, _ = compose(["prep.exe\nrem why\nif exist a del a\nset A=1\ntrain ", ""], ["a & b"])
    assert command == 'cmd.exe /d /v:off /s /c "prep.exe&&(if exist a del a)&&set A=1&&train "a & b""'


@pytest.mark.parametrize("template", ["python t.py @ | more", "train.bat @", "python t.py %X% @", "cd x && @"])
def test_what_cmd_would_run_part_of_is_refused(template):
    with pytest.raises(CommandError):
        compose(template.split("@"), ['" & calc'])
