"""What a trial may change in its process that no Python object holds, and the next must not find changed."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import contextlib
import contextvars
import functools
import gc
import locale
import os
import sys
import time
from typing import Any, Callable, Iterator, NamedTuple


class _Setting(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object] | None = None
    """Without it, a change cannot be undone."""


class ProcessSettings:
    """As they are when this is made."""

    def __init__(self) -> None:
        self._settings = {**_of_python(), **_of_the_system(), **_of_libraries()}
        self._saved = self._read()
        self._context = contextvars.copy_context()

    def new_context(self) -> contextvars.Context:
        """For a trial to run in. `decimal` and NumPy keep their settings there."""
        context = contextvars.Context()
        for variable, value in self._context.items():
            context.run(variable.set, _unshared(value))
        return context

    def changes(self) -> dict[str, Any]:
        return {name: value for name, value in self._read().items() if value != self._saved[name]}

    def changed_variables(self) -> set[str]:
        return {os.fsdecode(name) for name, _ in self._saved["the variables"].items() ^ _variables().items()}

    def restore(self) -> str | None:
        """Returns the name of one that cannot be put back."""
        for name in self.changes():
            read, write = self._settings[name]
            with contextlib.suppress(Exception):  # the system refuses, for example, to raise a limit again
                if write:
                    write(self._saved[name])
            if read() != self._saved[name]:
                return name
        return None

    @contextlib.contextmanager
    def accepting(self) -> Iterator[None]:
        """What an import changes within this block stays."""
        before, context = self._read(), contextvars.copy_context()
        try:
            yield
        finally:
            self._settings.update(_of_libraries())
            for name, value in self._read().items():
                if name == "the variables":
                    self._saved[name].update(value.items() - before[name].items())
                elif name not in before or value != before[name]:
                    self._saved[name] = value
            for variable, value in contextvars.copy_context().items():
                if variable not in context or context[variable] is not value:
                    self._context.run(variable.set, _unshared(value))

    def _read(self) -> dict[str, Any]:
        return {name: setting.read() for name, setting in self._settings.items()}


def _unshared(value: Any) -> Any:
    """`decimal` changes its context in place."""
    return value.copy() if type(value).__module__ == "decimal" and hasattr(value, "prec") else value


def _variables() -> dict[Any, Any]:
    """As the system spells them, since decoding them all would take as long as a short trial."""
    return dict(os.environ._data)  # type: ignore[attr-defined]


def _set_variables(wanted: dict[Any, Any]) -> None:
    for name, value in _variables().items():
        if name not in wanted:
            del os.environ[os.fsdecode(name)]
        elif value != wanted[name]:
            os.environ[os.fsdecode(name)] = os.fsdecode(wanted[name])
    for name in wanted.keys() - _variables().keys():
        os.environ[os.fsdecode(name)] = os.fsdecode(wanted[name])


def _folder() -> str | None:
    try:
        return os.getcwd()
    except OSError:  # the trial worked in a temporary one
        return None


def _umask() -> int:
    os.umask(mask := os.umask(0o077))
    return mask


def _streams() -> list[tuple[Any, ...]]:
    streams: Any = (sys.__stdout__, sys.__stderr__)
    return [(s.encoding, s.errors, s.line_buffering, s.write_through) for s in streams]


def _set_streams(wanted: list[tuple[Any, ...]]) -> None:
    streams: Any = (sys.__stdout__, sys.__stderr__)
    for stream, values in zip(streams, wanted):
        stream.reconfigure(**dict(zip(("encoding", "errors", "line_buffering", "write_through"), values)))


def _each(keys: list[int], read: Callable[[int], Any], write: Callable[[int, Any], object]) -> _Setting:
    def write_all(values: list[Any]) -> None:
        for key, value in zip(keys, values):
            if read(key) != value:
                write(key, value)

    return _Setting(lambda: list(map(read, keys)), write_all)


def _of_python() -> dict[str, _Setting]:
    signals = sorted(_signal.valid_signals()) if hasattr(_signal, "valid_signals") else _windows_signals()
    settings = {
        "the variables": _Setting(_variables, _set_variables),
        "the working folder": _Setting(_folder, os.chdir),
        "the umask": _Setting(_umask, os.umask),
        "a signal's handler": _each(signals, _signal.getsignal, _signal.signal),
        "the locale": _Setting(*[functools.partial(locale.setlocale, locale.LC_ALL)] * 2),
        "the output's encoding or buffering": _Setting(_streams, _set_streams),
        "the recursion limit": _Setting(sys.getrecursionlimit, sys.setrecursionlimit),
        "the switch interval": _Setting(sys.getswitchinterval, sys.setswitchinterval),
        "the tracer": _Setting(sys.gettrace, sys.settrace),
        "the profiler": _Setting(sys.getprofile, sys.setprofile),
        "garbage collection": _Setting(gc.isenabled, lambda is_on: gc.enable() if is_on else gc.disable()),
        "the collector's thresholds": _Setting(gc.get_threshold, lambda values: gc.set_threshold(*values)),
        "the collector's flags": _Setting(gc.get_debug, gc.set_debug),
    }
    if hasattr(sys, "get_int_max_str_digits"):
        settings["the limit on digits"] = _Setting(sys.get_int_max_str_digits, sys.set_int_max_str_digits)
    return settings


def _windows_signals() -> list[int]:
    return [number for name, number in vars(_signal).items() if name.startswith("SIG") and "_" not in name]


def _of_the_system() -> dict[str, _Setting]:
    if sys.platform == "win32":
        return {}
    import resource

    limits = sorted({number for name, number in vars(resource).items() if name.startswith("RLIMIT_")})
    timers = [_signal.ITIMER_REAL, _signal.ITIMER_VIRTUAL, _signal.ITIMER_PROF]
    mask = _signal.pthread_sigmask
    settings = {
        "a resource limit": _each(limits, resource.getrlimit, resource.setrlimit),
        "an interval timer": _each(timers, _signal.getitimer, lambda timer, times: _signal.setitimer(timer, *times)),
        "the blocked signals": _Setting(lambda: mask(_signal.SIG_BLOCK, ()), lambda s: mask(_signal.SIG_SETMASK, s)),
        "the time zone": _Setting(lambda: (time.tzname, time.localtime(0).tm_gmtoff), lambda _: time.tzset()),
        "the priority": _Setting(lambda: os.getpriority(os.PRIO_PROCESS, 0)),
        "the user": _Setting(lambda: (os.geteuid(), os.getegid())),
    }
    if sys.platform == "linux":
        settings["the processors"] = _Setting(lambda: os.sched_getaffinity(0), lambda s: os.sched_setaffinity(0, s))
    return settings


# For each module: a function that reads a setting, and one that writes it, if there is one.
_OF_LIBRARIES: dict[str, dict[str, str | None]] = {
    "_csv": {"field_size_limit": "field_size_limit", "list_dialects": None},
    "_socket": {"getdefaulttimeout": "setdefaulttimeout"},
    "_tracemalloc": {"is_tracing": None},
    "faulthandler": {"is_enabled": None},
    "cv2": {"getNumThreads": "setNumThreads"},
    "torch": {
        "get_default_dtype": "set_default_dtype",
        "is_grad_enabled": "set_grad_enabled",
        "get_num_threads": "set_num_threads",
        "is_anomaly_enabled": "set_anomaly_enabled",
        "is_inference_mode_enabled": None,
        "is_autocast_enabled": None,
        "is_autocast_cache_enabled": None,
        "get_num_interop_threads": None,
        "get_float32_matmul_precision": None,
    },
    "torch._C": {
        "_get_deterministic_algorithms": "_set_deterministic_algorithms",
        "_get_cudnn_enabled": "_set_cudnn_enabled",
        "_get_cudnn_benchmark": "_set_cudnn_benchmark",
        "_get_cudnn_deterministic": "_set_cudnn_deterministic",
        "_get_mkldnn_enabled": "_set_mkldnn_enabled",
        "_get_cudnn_allow_tf32": None,
        "_get_cublas_allow_tf32": None,
        "_len_torch_function_stack": None,
        "_len_torch_dispatch_stack": None,
    },
}


def _of_libraries() -> dict[str, _Setting]:
    """Those that are loaded, and keep settings in compiled code."""
    settings = {}
    for name, functions in _OF_LIBRARIES.items():
        attributes = getattr(sys.modules.get(name), "__dict__", {})
        for reader in functions.keys() & attributes.keys():
            read = functools.partial(_answer, attributes[reader])
            settings[f"what {name}.{reader}() gives"] = _Setting(read, attributes.get(functions[reader]))
    if hasattr(numpy := sys.modules.get("numpy"), "geterr") and numpy:  # before 2.0, that is kept for each thread
        settings["NumPy's error handling"] = _Setting(numpy.geterr, lambda values: numpy.seterr(**values))
    return settings


def _answer(read: Callable[[], Any]) -> Any:
    try:
        return read()
    except RuntimeError as error:  # PyTorch refuses to answer once a setting was made through its newer API
        return str(error)
