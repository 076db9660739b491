"""`trialReuse`: which interpreter a trial gets, if any."""

from __future__ import annotations

import itertools
import sys
import threading
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Callable

from ..messages import Advice
from .call import Call, InterpreterKey, UnfitError
from .interpreter import Interpreter
from .process import OnOutput

_FORKS = sys.platform != "win32"
_MOST_IDLE_KINDS = 4
_MOST_FAILED_SECOND_TRIALS = 2
# Beyond both, forks cost less than the imports of new interpreters.
_MOST_REPLACEMENTS, _LARGEST_REPLACED_SHARE = 3, 0.1


class Interpreters:
    """One for each trial that runs at once. `say` tells the user something."""

    def __init__(self, environment: str, say: Callable[[Advice], None]) -> None:
        self._environment, self._numbers = environment, itertools.count()
        self._say = say
        self._idle: dict[Interpreter, float] = {}
        """Each with the time since when."""
        self._demoted: dict[tuple[str, tuple[str, ...]], str] = {}
        """By the mode that was asked for and the command, the mode that it gets."""
        self._second_trials: dict[tuple[str, ...], Counter[bool]] = defaultdict(Counter)
        """By command, how many have failed and how many have not."""
        self._process_trials: Counter[tuple[str, ...]] = Counter()
        self._replacements: Counter[tuple[str, ...]] = Counter()
        self._remarks: set[str] = set()
        self._mutex = threading.Lock()

    def launch(
        self, call: Call, on_output: OnOutput, on_exit: Callable[[], None], is_abandoned: Callable[[], bool]
    ) -> Interpreter | None:
        """None if the trial needs a process of its own."""
        mode = self._demoted.get((call.mode, call.pieces), call.mode)
        if mode == "environment":
            return None
        try:
            kind, arguments = call.key_and_arguments(mode)
            interpreter = self._take(kind, call.folder) or self._start(kind, call)
            if not interpreter.await_imports(is_abandoned):
                return None
        except UnfitError as error:
            self._demote(call, mode, "environment", str(error))
            return None
        interpreter.begin(arguments, call, on_output, on_exit)
        return interpreter

    def give_back(self, interpreter: Interpreter, call: Call, exit_code: int | None, *, was_stopped: bool) -> None:
        remarks = set(interpreter.remarks)
        if interpreter.kind.mode == "process" and not was_stopped:
            if interpreter.replacement:
                remarks.add(f"an interpreter was replaced, since a trial {interpreter.replacement}")
            if reason := self._note_process_trial(interpreter, call, exit_code):
                self._demote(call, "process", "imports" if _FORKS else "environment", reason)
        with self._mutex:
            for remark in sorted(remarks - self._remarks):
                self._remarks.add(remark)
                self._say(Advice(f"trialReuse: {remark}."))
            if not interpreter.is_closed:
                self._idle[interpreter] = time.monotonic()

    def release_gpus(self) -> None:
        """An idle interpreter keeps its memory on a GPU, and might so keep away the very trial that it waits for."""
        lately = time.monotonic() - 1
        self._close_idle(lambda idle, since: idle.kind.mode == "process" and bool(idle.kind.gpus) and since < lately)

    def close(self) -> None:
        self._close_idle(lambda idle, since: True)

    def _note_process_trial(self, interpreter: Interpreter, call: Call, exit_code: int | None) -> str | None:
        """Returns why the command's trials should no longer share an interpreter, if that is so."""
        command = call.pieces
        self._process_trials[command] += 1
        if interpreter.trials == 2:
            failures = self._second_trials[command]
            failures[bool(exit_code)] += 1
            if failures[True] >= _MOST_FAILED_SECOND_TRIALS and not failures[False]:
                return "the script keeps failing when it is run a second time in one interpreter"
        if interpreter.replacement:
            self._replacements[command] += 1
            limit = max(_MOST_REPLACEMENTS, _LARGEST_REPLACED_SHARE * self._process_trials[command])
            if self._replacements[command] >= limit:
                return f"the script {interpreter.replacement}"
        return None

    def _demote(self, call: Call, unfit: str, mode: str, reason: str) -> None:
        with self._mutex:
            if self._demoted.get((call.mode, call.pieces), call.mode) == unfit:
                self._demoted[call.mode, call.pieces] = mode
                instead = "Trials use imports" if mode == "imports" else "Each trial gets a new process"
                text = f"trialReuse: {unfit} cannot apply, since {reason}. {instead}."
                self._say(Advice(text, is_warning=call.mode != "imports"))  # that is the default, wherever it applies

    def _take(self, kind: InterpreterKey, folder: Path) -> Interpreter | None:
        with self._mutex:
            for idle in self._idle:
                if (idle.kind, idle.folder) == (kind, folder) and idle.is_alive:
                    del self._idle[idle]
                    return idle
            are_many = len({idle.kind for idle in self._idle}) >= _MOST_IDLE_KINDS
        # One that has run trials may hold memory on a GPU that is now another's.
        self._close_idle(
            lambda idle, since: are_many or not idle.is_alive or bool(idle.kind.gpus and idle.kind != kind)
        )
        return None

    def _start(self, kind: InterpreterKey, call: Call) -> Interpreter:
        return Interpreter(kind, call, f"{self._environment}/python-{next(self._numbers)}")

    def _close_idle(self, is_due: Callable[[Interpreter, float], bool]) -> None:
        with self._mutex:
            for idle in [idle for idle, since in self._idle.items() if is_due(idle, since)]:
                del self._idle[idle]
                idle.close()
