import os
import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nni_airflow.runner.system import shell

HOSTILE = st.text(alphabet="a '\"`$\\(){}*;&|<>#!~\né%-", max_size=12).map(lambda text: f"{text}.")


def output_of(template, value):
    pieces = template.split("@")
    command, variables = shell.compose(pieces, [value] * (len(pieces) - 1))
    return subprocess.run([shell.SHELL, "-c", command], env=os.environ | variables, capture_output=True).stdout.decode()


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("printf '[%s]' @", "[@]"),
        ("printf '[%s]' --x=@,@ end", "[--x=@,@][end]"),
        ("printf '[%s]' 'it is @ here'", "[it is @ here]"),
        ('printf "[%s]" "it\'s @ here" @', "[it's @ here][@]"),
        ('printf "[%s]" "$(printf %s @)" @', "[@][@]"),
        ('printf "[%s]" "$(printf %s \'@\')"', "[@]"),
        ('printf "[%s]" "$(printf %s "$(printf a)")@" "$((1 + (2)))@" @', "[a@][3@][@]"),
        ('printf "[%s]" "$(printf %s $(printf a))@"', "[a@]"),
        ("printf '[%s]' \\'@ \"\\\"@\"", "['@][\"@]"),
        ("printf '[%s]' $@ \"$@\"", "[$@][$@]"),
        ("printf '[%s]' $'\\'@\\t'", "['@\t]"),
        ("true # it's @\nprintf '[%s]' a#b @", "[a#b][@]"),
        ("printf '[%s]' @#@ $((2*(1+1))) $(( 8 / $(echo 2))) @", "[@#@][4][4][@]"),
        ("cat <<END-X\n$@ $(printf %s '@')\nEND-X\nprintf '[%s]' @", "$@ @\n[@]"),
        ("printf '[%s]' \\\n @ \"a;@\" 'b\n@'", "[@][a;@][b\n@]"),
        ("X=@ printenv X", "@\n"),
        ("cat <<EOF\nit's @\nEOF\nprintf '[%s]' @", "it's @\n[@]"),
        ("printf '[%s]' \"<<a\" @", "[<<a][@]"),
    ],
)
@settings(max_examples=15)
@given(value=HOSTILE)
@example(value="$(echo run) `echo run`; echo '\"  *.")
def test_a_value_stays_text_wherever_it_stands(template, expected, value):
    assert output_of(template, value) == expected.replace("@", value)


def test_arithmetic_takes_only_whole_numbers():
    assert output_of("echo $(( @ * 2 ))", "21") == "42\n"
    with pytest.raises(shell.CommandError, match="not a whole number"):
        output_of("echo $(( @ * 2 ))", "a[$(id)]")


@pytest.mark.parametrize(
    ("template", "problem"),
    [
        ("@ train.py", "may not choose the program"),
        ("cd . && '@' train.py", "may not choose the program"),
        ('A=1 "@"', "may not choose the program"),
        ("cat <<'EOF'\n@\nEOF", "quoted here-document"),
        ("echo 'open", "not a valid shell line"),
        ("no-such-program --flag", "'no-such-program', which is not on PATH"),
        ("./missing.sh", "missing or not executable"),
        ("bash missing.sh @", "'missing.sh', which is not in trialCodeDirectory"),
    ],
)
def test_a_command_that_cannot_work_is_refused(tmp_path, template, problem):
    with pytest.raises(shell.CommandError, match=problem):
        shell.check(template.split("@"), tmp_path, os.environ)


@pytest.mark.parametrize(
    "command",
    [
        "cd sub && ./x",
        "module load cuda || true",
        "f() { x; }; f",
        "A=1 ./x",
        "source env.sh; x",
        "if true; then x; fi",
        "(x)",
        "$HOME/x",
        "true\nx",
        "# c\nx",
    ],
)
def test_a_command_that_might_work_is_let_through(tmp_path, command):
    assert shell.check([command], tmp_path, os.environ) is None
