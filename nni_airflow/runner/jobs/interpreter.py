"""A Python process that runs trial after trial. The other side is `standin/nni/_interpreter.py`.

Requests are lines on its standard input. Its answers are marked stretches of its output, so they also tell where one
trial's log ends and the next begins. Of each trial it tells these, in order:

- `pid`: the trial's, if that is a fork.
- `code`: how the trial has exited.
- `is_idle`: nothing of the trial is left.
- `hazard`: None when it is ready for the next, or why it cannot be shared. It also says this before the first.
- `remarks`: what the user should know of it.
- `replacement`: what the trial has done that makes the interpreter end with it.
"""

from __future__ import annotations

import io
import json
import secrets
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any, Callable

from ..codec import to_line
from ..messages import LINKS_VARIABLE
from ..system.current import ProcessTree, command_line
from .call import Call, InterpreterKey, UnfitError
from .process import OnOutput, Process

_ANSWER_SECONDS = 5.0  # for an answer that takes no work


class AnswerParser:
    """Tells answers from output. An answer is the mark, JSON and a NUL, and the mark starts with a NUL."""

    def __init__(self, on_output: OnOutput, on_answer: Callable[[Any], None]) -> None:
        self.mark = f"\0{secrets.token_hex(8)}"
        self._mark = self.mark.encode()
        self._on_output, self._on_answer = on_output, on_answer
        self._held = b""

    def feed(self, chunk: bytes) -> None:
        data = self._held + chunk
        while (start := data.find(self._mark)) >= 0 and (end := data.find(b"\0", start + 1)) >= 0:
            self._on_output(data[:start])
            self._on_answer(json.loads(data[start + len(self._mark) : end]))
            data = data[end + 1 :]
        if start < 0:
            start = data.rfind(b"\0", -len(self._mark))
            start = start if start >= 0 and self._mark.startswith(data[start:]) else len(data)
        self._on_output(data[:start])
        self._held = data[start:]


class Interpreter:
    def __init__(self, kind: InterpreterKey, call: Call, owner: str) -> None:
        self.kind, self.folder = kind, call.folder
        self.is_alive, self.is_closed = True, False
        self.trials = 0
        self._news = threading.Condition()
        self._said: dict[str, Any] = {}
        """Of its start, and then of the latest trial."""
        self._listeners: tuple[OnOutput, Callable[[], None]] | None = None
        self._process_count = 0
        command = command_line([*kind.python, "-m", "nni._interpreter", kind.mode, *kind.script])
        variables = {**call.common_variables, **dict(kind.gpus), **({LINKS_VARIABLE: "1"} if kind.has_links else {})}
        tree = ProcessTree(command, call.folder, variables, owner, subprocess.PIPE)
        self._requests = io.BufferedWriter(tree.process.stdin)  # type: ignore[type-var]
        parser = AnswerParser(self._pass_on, self._note)
        self._process = Process(tree, parser.feed, self._note_death)
        self._request(parser.mark)

    @property
    def tree(self) -> ProcessTree:
        return self._process.tree

    @property
    def exit_code(self) -> int | None:
        """The latest trial's, or else its own."""
        code: int | None = self._said.get("code", self._process.exit_code)
        return code

    @property
    def remarks(self) -> list[str]:
        return list(self._said.get("remarks", ()))

    @property
    def replacement(self) -> str | None:
        return self._said.get("replacement")

    def await_imports(self, is_abandoned: Callable[[], bool]) -> bool:
        while not self._await("hazard", 0.1) and self.is_alive:
            if is_abandoned():
                self.close()
                return False
        if hazard := self._said.get("hazard", "Python ended before the script's first line"):
            self.close()
            raise UnfitError(hazard)
        if sys.platform == "win32":
            self._process_count = self._process.tree.process_count()
        return True

    def begin(self, arguments: list[str], call: Call, on_output: OnOutput, on_exit: Callable[[], None]) -> None:
        self.trials += 1
        self._said, self._listeners = {}, (on_output, on_exit)
        self._request({"arguments": arguments, "variables": call.own_variables})
        if not self.is_alive:
            on_exit()

    def end(self, grace_period: float) -> int | None:
        """Ends the trial, and returns its exit code. That may close the interpreter too."""
        if self.kind.mode == "imports" and "is_idle" not in self._said and self._await("pid", _ANSWER_SECONDS):
            self._process.tree.end_offspring(self._said["pid"], grace_period)
            self._await("is_idle", _ANSWER_SECONDS)
        # On Windows a process cannot tell whether it has children.
        has_strays = sys.platform == "win32" and self._process.tree.process_count() > self._process_count
        own_code = self.close(grace_period) if has_strays or "is_idle" not in self._said else None
        code: int | None = self._said.get("code", own_code)
        return code

    def close(self, grace_period: float = 0) -> int | None:
        if not self.is_closed:
            self.is_closed = True
            with suppress(OSError):
                self._requests.close()  # so that it leaves, if its trial takes the signal and returns
            self._process.end(grace_period)
        return self._process.exit_code

    def _request(self, content: Any) -> None:
        with suppress(OSError):  # it has died, which its waiter reports
            self._requests.write(to_line(content))
            self._requests.flush()

    def _await(self, key: str, seconds: float) -> bool:
        with self._news:
            self._news.wait_for(lambda: key in self._said or not self.is_alive, seconds)
        return key in self._said

    def _pass_on(self, output: bytes) -> None:
        if output and (listeners := self._listeners):
            listeners[0](output)

    def _note(self, answer: dict[str, Any]) -> None:
        listeners = self._listeners
        with self._news:
            self._listeners = None if "is_idle" in answer else listeners
            self._said.update(answer)
            self._news.notify_all()
        if listeners and "code" in answer:
            listeners[1]()

    def _note_death(self) -> None:
        with self._news:
            self.is_alive = False
            self._news.notify_all()
        if listeners := self._listeners:
            listeners[1]()
