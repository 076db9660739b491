"""Tells a trial's exit handlers from those of imports, so that the trial's can run without ending the process."""

from __future__ import annotations

import atexit
import functools
import sys
import traceback
from typing import Any, Callable

_register, _unregister = atexit.register, atexit.unregister


class ExitHandlers:
    def __init__(self) -> None:
        self.are_a_trials = False
        self.libraries: set[str] = set()
        """The modules that registered one as they were imported."""
        self._handlers: list[functools.partial[Any]] = []

        def register(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
            if self.are_a_trials:
                self._handlers.append(functools.partial(function, *arguments, **options))
                return function
            self.libraries.add(sys._getframe(1).f_globals.get("__name__", ""))
            return _register(function, *arguments, **options)

        def unregister(function: Callable[..., Any]) -> None:
            self._handlers = [handler for handler in self._handlers if handler.func != function]
            if not self.are_a_trials:
                _unregister(function)

        atexit.register, atexit.unregister = register, unregister

    @property
    def are_waiting(self) -> bool:
        return bool(self._handlers)

    def run(self) -> None:
        """The trial's, last first."""
        while self._handlers:
            handler = self._handlers.pop()
            try:
                handler()
            except SystemExit:
                pass
            except BaseException as error:
                print(f"Exception ignored in atexit callback: {handler.func!r}", file=sys.stderr)
                traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
