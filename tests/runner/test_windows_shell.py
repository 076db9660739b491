import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nni_airflow.runner.system.shell import CommandError
from nni_airflow.runner.system.windows_shell import compose


@given(st.text(alphabet='a "\\%!&', max_size=8).map(lambda text: f"a {text}"))
def test_a_plain_command_gets_any_value_without_cmd(value):
    expected = subprocess.list2cmdline(["python", "t.py", value, value])
    assert compose(["python t.py ", ' "', '"'], [value, value]) == (expected, {})


def test_any_other_command_goes_through_cmd_with_its_values_in_quotes():
    command, _ = compose(["prep.exe\nrem why\nif exist a del a\nset A=1\ntrain ", ""], ["a & b"])
    assert command == 'cmd.exe /d /v:off /s /c "prep.exe&&(if exist a del a)&&set A=1&&train "a & b""'


@pytest.mark.parametrize(
    ("command", "fix"),
    [
        ("python t.py 2>&1 | findstr loss", "Write to a file"),
        ("echo y | python t.py | more", "Write to a file"),
        ("python t.py & echo done", "Write &&"),
        ("python t.py && echo a & echo done", "Write &&"),
        ("cd x\nfor %n in (1 2) do python t.py %n", r"End it with \|\| exit 1"),
    ],
)
def test_a_failure_that_cmd_would_hide_is_refused(command, fix):
    with pytest.raises(CommandError, match=fix):
        compose([command], [])


@pytest.mark.parametrize(
    "line",
    ['t "a | b & c" ^& 2>&1', "echo y| t", "set A=1& t", "t || exit 1", "for %n in (1 2) do t %n || exit 1"],
)
def test_what_hides_no_failure_is_let_through(line):
    assert line in compose([line], [])[0]


def test_a_lines_handler_does_not_take_an_earlier_lines_failure():
    assert compose(["a\nb || echo no\nset A=1& c"], [])[0].endswith('"a&&(b || echo no)&&(set A=1& c)"')


@pytest.mark.parametrize("template", ["echo y | python t.py @", "train.bat @", "python t.py %X% @", "cd x && @"])
def test_what_cmd_would_run_part_of_is_refused(template):
    with pytest.raises(CommandError):
        compose(template.split("@"), ['" & calc'])
