"""Rewrites a shell script so that it ends at the first program that fails, unless the script handles that failure.

`set -eo pipefail` would miss a failure before `&&`, take a lost reader for one, and reach into sourced files. So each
such command gets a check of its own. A check that fails writes the status to a file, since a subshell has no other way
to pass it on, and ends the main shell. The checks need only a POSIX shell.
"""

from __future__ import annotations

import enum
import re
from collections import defaultdict

from .shell_syntax import SyntaxNode, parse

# A check's flags say what is known of its command:
#   q  It may answer a question, so 1 means no.        w  It writes to a pipe, and may lose its reader.
#   s  It runs in a subshell.                          e  Its errors do not reach the log.
# A writer that ignores SIGPIPE, as Python does, ends with an error of its own. It has merely lost its reader if the
# pipe takes no more, and the log, which lags a little, says that this was the error.
# The functions are joined into one line, so that the shell's errors have the user's line numbers.
FUNCTIONS = re.sub(
    r"\n *",
    " ",
    r"""
    _nni_check() {
        [ ! -s "$_nni_record" ] || exit 1;
        case $1:$2 in
            0:* | 1:*q*) return "$1";;
            141:*w*) return 0;;
            *w*) if [ "$1" -lt 126 ] && _nni_lost_reader "$1:$2"; then return 0; fi;;
        esac;
        echo "$1" >> "$_nni_record";
        case $2 in *s*) kill $$ || :;; esac;
        exit "$1";
    };
    _nni_lost_reader() {
        if (trap '' PIPE; echo); then return 1; fi;
        case $1 in 1:*e* | 120:*e*) return 0;; esac;
        for _nni_pause in 0.02 0.1 0.2 0.5 1 0; do
            if tail -n 5 "$_nni_log" | grep -Eiq 'broken ?pipe|EPIPE'; then return 0; fi;
            sleep $_nni_pause;
        done;
        return 1;
    };
    _nni_check_source() {
        if [ "$1" = 1 ] && grep -Ev '^[[:space:]]*(#|$|fi$|done$)' "$3" | tail -n 1 |
            grep -Eq '^[[:space:]]*(\[|test |command -v ).*&&'; then _nni_check 1 "q$2"; else _nni_check "$@"; fi;
    };
    _nni_forget() {
        [ $# != 0 ] || _nni_jobs=' ';
        for _nni_job; do
            case $_nni_jobs in *" $_nni_job "*) _nni_jobs="${_nni_jobs%% $_nni_job *} ${_nni_jobs#* $_nni_job }";; esac;
        done;
    };
    _nni_handled_wait() { _nni_forget "$@"; wait "$@"; };
    _nni_wait() {
        if [ $# = 0 ]; then eval "set -- $_nni_jobs"; _nni_rest=wait; else _nni_rest=:; fi;
        for _nni_next; do
            _nni_status=0;
            _nni_handled_wait "$_nni_next" || _nni_status=$?;
            while [ $_nni_status -gt 128 ] && kill -0 "$_nni_next" 2>/dev/null; do
                _nni_status=0;
                wait "$_nni_next" || _nni_status=$?;
            done;
            if [ $_nni_status -le 128 ] || [ -z "$_nni_has_killed" ]; then _nni_check $_nni_status s; fi;
        done;
        $_nni_rest;
    };
    _nni_finish() {
        _nni_last=$1;
        eval "set -- $_nni_jobs";
        for _nni_left; do kill -0 "$_nni_left" 2>/dev/null || _nni_wait "$_nni_left"; done;
        return "$_nni_last";
    };
    _nni_jobs=' ' _nni_has_killed=;
    """,
).lstrip()

_TESTS = ("[", "[[", "test")  # alone on a line, one of these is an assertion
_QUESTIONS = re.compile(r"[efz]?grep|rg|pgrep|p?kill|killall|cmp|diff|expr|let|read|which|type|hash|getopts|\(\(|!")
_JUMPS = ("break", "continue", "return", "exit")


class _Status(enum.IntEnum):
    """What becomes of a command's exit status."""

    LOST = 0
    USED = 1
    """The script acts on it, or exits with it. Failures inside the command that do not show in it are still lost."""
    IGNORED = 2
    """The script expects failures anywhere in the command."""


def add_checks(script: str) -> str:
    """The script as it is, if it needs none. Otherwise it needs FUNCTIONS, `_nni_record` and `_nni_log` before it."""
    return _Checks(script).rewritten()


class _Checks:
    def __init__(self, script: str) -> None:
        self._script, self._root = script, parse(script)
        self._functions = {node.name: node.parts[0] for node in self._root.walk() if node.kind == "function"}
        self._has_pipefail = any(node.name == "set" and "pipefail" in node.words for node in self._root.walk())
        self._has_jobs = any("&" in node.joints for node in self._root.walk())
        self._calls: list[str] = []
        # A function's commands are visited once for each call, and the most lenient call counts.
        self._statuses: dict[SyntaxNode, _Status] = defaultdict(lambda: _Status.LOST)
        self._flags: dict[SyntaxNode, set[str]] = defaultdict(set)
        self._forks: set[SyntaxNode] = set()
        self._jobs: set[SyntaxNode] = set()

    def rewritten(self) -> str:
        self._visit(self._root, _Status.USED, "")
        insertions = self._insertions(self._root)
        if self._has_jobs:
            insertions.append((self._root.end, f"{'' if self._root.joints[-1] else ';'} _nni_finish $?"))
        text, done = "", 0
        for position, addition in sorted(insertions, key=lambda insertion: insertion[0]):
            text, done = text + self._script[done:position] + addition, position
        return text + self._script[done:]

    def _visit(self, node: SyntaxNode, status: _Status, flags: str) -> None:
        if node.kind == "function":
            return
        flags += "e" if any(operator.startswith(("2>", "&>")) for operator in node.redirections) else ""
        self._statuses[node] = max(self._statuses[node], status)
        self._flags[node].update(flags)
        hidden = _Status.IGNORED if status is _Status.IGNORED else _Status.LOST
        for condition in node.conditions:
            self._visit(condition, max(hidden, self._as_condition(condition)), flags)
        for inner in node.substitutions:
            self._forks.add(inner)
            if node.name in _TESTS and status is not _Status.LOST:
                self._visit(inner, _Status.IGNORED, "s")
            elif node.kind == "simple" and not node.words:  # an assignment has the status of its substitution
                self._visit(inner, status, "s")
            else:
                self._visit(inner, hidden, "sw" if inner.name == "<(" else "s")
        if node.kind == "simple" and node.name in self._functions and node.name not in self._calls:
            self._calls.append(node.name)
            self._visit(self._functions[node.name], status, flags)
            self._calls.pop()
        for index in range(len(node.parts)):
            self._visit_part(node, index, status, flags)

    def _visit_part(self, node: SyntaxNode, index: int, status: _Status, flags: str) -> None:
        hidden = _Status.IGNORED if status is _Status.IGNORED else _Status.LOST
        part, joint = node.parts[index], node.joints[index] if node.joints else ""
        if node.kind == "chain":
            self._visit(part, max(status, self._in_chain(node, index)), flags)
        elif node.kind == "subshell" or (node.kind == "pipeline" and not joint):
            self._forks.add(part)
            self._visit(part, status, f"{flags}s")
        elif joint in ("|", "|&"):
            self._forks.add(part)
            is_seen = self._has_pipefail and status is _Status.USED and node is not self._last_of(self._root)
            self._visit(part, status if is_seen else hidden, flags + ("swe" if joint == "|&" else "sw"))
        elif joint == "&":  # a check would take the program's place as $!, so `wait` checks it
            self._forks.add(part)
            if hidden is _Status.LOST and not self._may_answer(part):
                self._jobs.add(part)
            self._visit(part, max(hidden, _Status.USED), f"{flags}s")
        elif node.kind == "loop":
            self._visit(part, hidden, flags)
        elif node.kind == "list" and part is not node.parts[-1]:
            is_tested = re.match(r"""(if\s+(\[+|test|\(\()|case)\s*"?\$\?""", self._text(node.parts[index + 1]))
            self._visit(part, max(hidden, _Status.USED) if is_tested else hidden, flags)
        else:
            self._visit(part, status, flags)

    def _as_condition(self, node: SyntaxNode) -> _Status:
        """Whoever tests `train | tee log` means `train`, but gets the status of `tee`."""
        return _Status.USED if self._last_command(node).name == "tee" else _Status.IGNORED

    def _in_chain(self, chain: SyntaxNode, index: int) -> _Status:
        part, later = self._last_command(chain.parts[index]), list(zip(chain.joints[index:], chain.parts[index + 1 :]))
        handler = next((other for joint, other in later if joint == "||"), None)
        is_quiet_search = part.name.endswith("grep") and any(re.match(r"-\w*q|--quiet", word) for word in part.words)
        if (handler and handler.name in ("true", ":")) or (later and is_quiet_search):
            return _Status.IGNORED
        is_tested = later and (self._is_question(part) or later[-1][1].name in _JUMPS)
        return _Status.USED if handler or is_tested else _Status.LOST

    def _last_of(self, node: SyntaxNode) -> SyntaxNode:
        return self._last_of(node.parts[-1]) if node.kind in ("list", "chain") and node.parts else node

    def _last_command(self, node: SyntaxNode) -> SyntaxNode:
        return self._last_command(node.parts[-1]) if node.parts else node

    def _is_question(self, node: SyntaxNode) -> bool:
        node = self._last_command(self._functions.get(node.name, node))
        is_lookup = node.words[:2] in (["command", "-v"], ["command", "-V"])
        return is_lookup or node.name in _TESTS or bool(_QUESTIONS.fullmatch(node.name))

    def _may_answer(self, node: SyntaxNode, callers: tuple[str, ...] = ()) -> bool:
        """Whether its status can be the answer to a question."""
        if node.kind == "chain":
            last_or = max((index for index, joint in enumerate(node.joints) if joint == "||"), default=-1)
            return any(self._may_answer(part, callers) for part in node.parts[last_or + 1 :])
        if node.parts:
            ends = node.parts[-1:] if node.kind in ("list", "pipeline") else node.parts
            return any(self._may_answer(part, callers) for part in ends)
        if node.name in self._functions and node.name not in callers:
            return self._may_answer(self._functions[node.name], (*callers, node.name))
        if not node.words:
            return any(self._may_answer(inner, callers) for inner in node.substitutions)
        return self._is_question(node)

    def _insertions(self, node: SyntaxNode) -> list[tuple[int, str]]:
        """Each with its position. Those that share one are in order."""
        before, after = self._check(node)
        if node in self._forks and node.kind != "simple" and self._has_jobs and self._waits(node):
            reset = "_nni_jobs=' '; "  # a subshell cannot wait for its parent's jobs
            before, after = (reset + before, after) if node.kind == "list" else (f"{{ {reset}{before}", f"{after}; }}")
        found = [(node.start, before)]
        for child in (*node.conditions, *node.parts, *node.substitutions):
            found += self._insertions(child)
            if child in self._jobs:
                found.append((self._script.index("&", child.end) + 1, ' _nni_jobs="$_nni_jobs$! ";'))
        return [insertion for insertion in (*found, (node.end, after)) if insertion[1]]

    def _waits(self, node: SyntaxNode) -> bool:
        return any(inner.name == "wait" or inner.name in self._functions for inner in node.walk())

    def _check(self, node: SyntaxNode) -> tuple[str, str]:
        """What goes before and after it."""
        if node not in self._statuses or node.kind in ("list", "chain"):
            return "", ""
        is_lost = self._statuses[node] is _Status.LOST
        if self._has_jobs and re.match(r"wait\b(?!\s+-)", self._text(node)) and node.name == "wait":
            is_checked = is_lost or (self._statuses[node] is _Status.USED and len(node.words) != 2)
            return "_nni_" if is_checked else "_nni_handled_", ""
        if self._has_jobs and node.name in ("kill", "pkill", "killall") and "-0" not in node.words:
            return "{ _nni_has_killed=1; ", "; }"  # from here on, the script may have ended a job itself
        if self._has_jobs and node.name == "disown":
            return "{ _nni_forget; ", "; }"
        if not is_lost or node.name in _JUMPS or re.fullmatch(r"<\s*\S+", self._text(node)):  # as in $(<file)
            return "", ""
        is_question = node.name not in _TESTS and self._may_answer(node)
        flags = "".join(sorted(self._flags[node])) + ("q" if is_question else "-")
        # A last argument of $_ keeps its value, and 2>/dev/null keeps the check out of `set -x`.
        if node.name in ("source", ".") and len(node.words) > 1 and not node.substitutions:
            return "{ ", f"; {{ _nni_check_source $? {flags} {node.words[1]}; }} 2>/dev/null; }}"
        check = f'{{ _nni_check $? {flags} "${{_-}}"; }} 2>/dev/null; }}'
        if node.name == "exec" and node in self._forks:  # it would take the place of the subshell that checks it
            return "{ (", f") || {check}"
        # With `set -e`, a subshell would end before its check. But `||` turns that option off inside a command.
        is_program = node.kind == "simple" and node.name not in self._functions and not node.substitutions
        return "{ ", f" || {check}" if is_program and "s" in flags else f"; {check}"

    def _text(self, node: SyntaxNode) -> str:
        return self._script[node.start : node.end]
