"""A program that fails ends its command, wherever it stands."""

import os
import shutil
import subprocess

import pytest

from nni_airflow.platforms.kubernetes import pai_variables
from nni_airflow.runner.system import posix, shell

FILES = {
    "fail": 'echo "last words" >&2; exit "${1:-3}"',
    "killed": "echo loss=0.1; kill -9 $$",
    "activate": "false; no-such-program 2>/dev/null; export A=active\n[ -f nothing ] && . ./nothing\n# The end.",
    "broken": "export A=1\n./fail",
}
ENDLESS = "python -Sc 'while True: print(1)'"
CLOSED = "{ exec <&-; touch closed; }"
AFTER_CLOSED = "until [ -e closed ]; do sleep 0.01; done"

FAILING = [
    "./fail; touch later",
    "./fail\ntouch later",
    "./fail # why\n\ntouch later",
    "./fail \\\n 3 > out 2>&1; touch later",
    "./fail && touch later; touch later",
    "true && ./fail; touch later",
    "false || ./fail; touch later",
    "./fail | tee log",
    "./fail 2>&1 | tee log; touch later",
    "./fail | tee log && touch later",
    "./fail | tee log || exit 1",
    "./fail | grep loss || exit 1",
    "exec ./fail | cat",
    "echo | ./fail | cat; touch later",
    "yes | ./fail && touch later",
    "set -e; ./fail | cat; touch later",
    "set -eu; ./fail && true; touch later",
    "if ./fail | tee log; then touch later; fi",
    "if true; then ./fail; touch later; fi",
    "if false; then :; elif false; then :; else ./fail; fi; touch later",
    "[ -d . ] && ./fail; touch later",
    "(./fail; touch later); touch later",
    "((./fail | cat; touch later) ; touch later)",
    "(exit 3); touch later",
    "([ -f nothing ] || exit 3); touch later",
    "{ ./fail; touch later; } | cat",
    "{ ./fail; touch later; } || exit 1",
    "for n in 3 0; do ./fail $n; done",
    "for n in 3 0\ndo\n./fail $n\ndone | cat",
    "echo 3 | while read n; do ./fail $n; touch later; done",
    "case a in (b|c) ;; a) ./fail;; esac; touch later",
    "f() { ./fail; touch later; }; f",
    "f() { return 3; }; f; touch later",
    "f() { ./fail; touch later; }; g() { f | cat; }; g",
    "x=$(./fail); touch later",
    "export x=$(./fail); touch later",
    'touch later "$(./fail)"',
    "touch later `./fail`",
    "touch later ${x:-$(./fail)} $((1 + $(echo 1)))",
    "cat <<EOF\n$(./fail)\nEOF\ntouch later",
    "./fail <<'EOF' | cat\nit's ; $(\nEOF\ntouch later",
    "./fail & true & wait; touch later",
    "true & ./fail & wait",
    "./fail & a=$!; true & wait $a $!; touch later",
    "./fail | tee log & wait; touch later",
    "for n in 3 0; do ./fail $n & done\nwait\ntouch later",
    "(./fail & wait); touch later",
    "./fail & while kill -0 $! 2>/dev/null; do sleep 0.01; done",
    ". ./broken; touch later",
]
FAILING_IN_BASH = [
    "./fail |& cat",
    "time ./fail; touch later",
    "function f { ./fail; }; f; touch later",
    "for ((n = 3; n >= 0; n -= 3)); do ./fail $n; done",
    "cat <(./fail); touch later",
    "a=(1 $(./fail)); touch later",
    "[[ -n a && ( b < c ) ]] && ./fail; touch later",
    "set -o pipefail; ./fail | cat; touch later",
]
WORKING = [
    "./fail || true; echo ok",
    "./fail | cat || true; echo ok",
    "./fail && touch x || echo ok",
    "(./fail; ./fail) || :; echo ok",
    "./fail || code=$?; [ $code = 3 ] && echo ok",
    "./fail; if [ $? = 3 ]; then echo ok; fi",
    "if ./fail; then :; else echo ok; fi",
    "if ./fail | grep x; then :; fi; echo ok",
    "./fail | grep -q x || echo ok",
    "while ./fail; do :; done; until ! ./fail; do :; done; echo ok",
    "for n in 3 0; do ./fail $n && break; done; echo ok",
    "! ./fail; ! true; echo ok",
    "[ -f nothing ] && touch x; echo ok",
    '[ "$(./fail)" = a ] && touch x; echo ok',
    "command -v nothing && touch x; echo ok",
    "for n in 1; do test -f nothing && touch x; done; echo ok",
    "echo a | grep b; echo a | grep b | cat; x=$(echo a | grep b); echo ok",
    "has() { [ -f $1 ]; }; has nothing && touch x; echo ok",
    "f() { ./fail; ./fail; }; f || true; if f; then :; fi; echo ok",
    "f() { [ $1 = 0 ] || f 0; }; f 1; echo ok",
    "f() { [ -f nothing ] && touch x; }; f; echo ok",
    ". ./activate; [ $A = active ] && echo ok",
    "cat <<EOF; true\nok\nEOF",
    "cat <<-A <<B > /dev/null\n\t./fail; '\n\tA\n) ./fail\nB\necho ok",
    "x=$(case a in a) echo ok;; esac); echo $x",
    'echo "a;b" \'|\' \\; ${x:-"}"} "${x#\'"\'}" a#b done > /dev/null; echo ok # ; ./fail',
    "mkdir d; cd d; x=ok; echo $x",
    "yes | head -n 1 > /dev/null && echo ok",
    "while :; do echo; done | head -n 1 > /dev/null; echo ok",
    f"{ENDLESS} | head -n 1 > /dev/null; echo ok",
    f"{ENDLESS} 2>&1 | cat | head -n 1 > /dev/null; echo ok",
    "sleep 600 & echo ok",
    "sleep 600 | cat & echo ok",
    "sleep 600 & true; kill $!; wait; echo ok",
    "./fail & wait $! || true; wait; echo ok",
    "true & (true & wait); wait; echo ok",
    "echo ok & wait;",
    "./fail & wait || true; echo ok",
    "trap 'echo ok' EXIT; true; true",
    "set -eu; true | cat; x=$(echo ok); echo $x",
]
WORKING_IN_BASH = [
    "[[ -z a && -n b || a =~ ^(b|c)$ ]] && touch x; echo ok",
    "true & p=$!; disown; while kill -0 $p 2> /dev/null; do :; done; echo ok",
    "n=0; ((n++)); let n=0; echo ok",
    "a=(o # one\n k); echo ${a[0]}${a[1]}",
    "echo ok > f; x=$(<f); cat <<< $x",
    "mkdir ok; echo $_",
    "head -n 1 <(yes ok); true",
    "echo $'\\';' &> /dev/null; echo {o,}k | cut -c 1-2",
    "set -o pipefail; yes | head -n 0; ./fail | cat || echo ok",
    "time { true; } 2> /dev/null; echo ok",
    f"{pai_variables._EXPORT_PEERS}pai_peers w ok,b 1 ssh=2\necho $PAI_HOST_IP_w_0",
]


def in_shells(everywhere, only_in_bash):
    return [("bash", text) for text in everywhere + only_in_bash] + [("dash", text) for text in everywhere]


@pytest.fixture
def bench(bench, request, monkeypatch):
    if name := getattr(request, "param", None):
        monkeypatch.setattr(posix, "SHELL", shutil.which(name) or pytest.skip(f"needs {name}"))
    for name, text in FILES.items():
        bench.add(name, f"#!/bin/sh\n{text}\n")
        (bench.folder / name).chmod(0o755)
    return bench


@pytest.mark.parametrize(("bench", "command"), in_shells(FAILING, FAILING_IN_BASH), indirect=["bench"])
def test_a_failure_ends_the_command_with_its_own_status(bench, command):
    end = bench.run(command)
    assert (end.cause, end.exit_code, end.problem) == ("exit", 3, "exited with code 3")
    assert "last words" in end.tail or "./fail" not in command or "> out" in command
    assert not (bench.folder / "later").exists()


@pytest.mark.parametrize(("bench", "command"), in_shells(WORKING, WORKING_IN_BASH), indirect=["bench"])
def test_what_is_handled_or_is_no_failure_goes_on(bench, command):
    end = bench.run(command)
    assert end.exit_code == 0, end.tail
    assert "ok" in end.tail.splitlines()


@pytest.mark.parametrize("rest", ["", " > out", " | tee log", "; true", " && true", " & wait"])
def test_a_signal_is_named_and_what_was_printed_is_no_result(bench, rest):
    end = bench.run(f"./killed{rest}", patterns={"loss": r"loss=(\S+)"})
    assert (end.exit_code, bench.reported(final=True)) == (-9, [])
    assert end.problem.startswith("was killed by SIGKILL")


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("./fail 137", 137),
        (f"{{ {AFTER_CLOSED}; ./fail 1; }} | {CLOSED}", 1),
        ("cd nowhere; true", 1),
        ("test -f nothing; true", 1),
        ("grep a nothing; true", 2),
        ("source nothing; true", 1),
        ("no-such-program | cat", 127),
        ("while read n; do :; done < nothing; true", 1),
    ],
)
def test_other_failures_keep_their_status(bench, command, code):
    assert bench.run(command).exit_code == code


def test_a_value_stays_text_among_the_checks(bench):
    value = "a; ./fail | $(./fail) '"
    assert bench.run('printf "%s\\n" @ | cat; echo "$(echo @)"', value, value).tail.splitlines() == [value] * 2


@pytest.mark.parametrize("command", ["python t.py --a 'b; c' > log", "cd x && A=1 python t.py &&\n cp a b\n"])
def test_a_program_or_a_chain_of_them_is_left_exactly(tmp_path, command):
    assert shell.Script(command, tmp_path, tmp_path).text == command


def test_the_last_program_still_takes_the_shells_place(tmp_path):
    script = shell.Script("true\necho $$\nsh -c 'echo $$'", tmp_path / "record", tmp_path)
    first, second = subprocess.check_output([shell.SHELL, "-c", script.text]).split()
    assert first == second


def test_syntax_that_cannot_be_checked_is_refused():
    with pytest.raises(shell.CommandError, match="Move it into a script"):
        shell.check(["coproc a { true; }"], None, os.environ)
