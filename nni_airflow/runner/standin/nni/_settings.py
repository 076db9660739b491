"""What a trial may change in its process, and the next must not find changed."""

from __future__ import annotations

import os
import signal
import sys
from typing import Any

_SIGNAL_NAMES = ("SIGTERM", "SIGINT", "SIGBREAK", "SIGALRM", "SIGUSR1", "SIGUSR2", "SIGCHLD")
_SIGNALS = [getattr(signal, name) for name in _SIGNAL_NAMES if hasattr(signal, name)]


class ProcessSettings:
    """As they are when this is made."""

    def __init__(self) -> None:
        self._variables, self._folder, self._path = dict(os.environ), os.getcwd(), list(sys.path)
        self._signal_handlers = {number: signal.getsignal(number) for number in _SIGNALS}
        self._log_handlers = _log_handlers()
        self._pid, self._streams = os.getpid(), (sys.stdout, sys.stderr)

    def can_be_restored(self) -> bool:
        has_its_streams = self._streams == (sys.stdout, sys.stderr) and not any(s.closed for s in self._streams)
        return has_its_streams and self._pid == os.getpid()

    def restore(self) -> None:
        for logger, handler in _log_handlers() - self._log_handlers:
            is_a_librarys = logger.name != "__main__" and logger.name.partition(".")[0] in sys.modules
            if not is_a_librarys or hasattr(handler, "baseFilename"):
                logger.removeHandler(handler)
                handler.close()
        if sys.platform != "win32":
            signal.alarm(0)
        for number, handler in self._signal_handlers.items():
            if signal.getsignal(number) != handler:
                signal.signal(number, handler)
        variables = dict(os.environ)
        for name in variables.keys() - self._variables.keys():
            del os.environ[name]
        os.environ.update(dict(self._variables.items() - variables.items()))
        os.chdir(self._folder)
        sys.path[:] = self._path


def _log_handlers() -> set[tuple[Any, Any]]:
    if not (logging := sys.modules.get("logging")):
        return set()
    loggers = (logging.root, *logging.root.manager.loggerDict.values())
    return {(logger, handler) for logger in loggers for handler in getattr(logger, "handlers", ())}
