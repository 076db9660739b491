"""Tells a function's metrics from the other things that it returns, and saves those for `load_output`."""

from __future__ import annotations

import os
import sys

from ._json import dumps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_DAG_PACKAGE = "_dag"  # as in config/extraction.py, which a trial cannot import
_LONGEST_METRIC, _MOST_NUMBERS, _DEEPEST = 2**14, 1000, 12


def is_metric(value: Any, *, exactly: bool = False) -> bool:
    """Whether it is small, and JSON can carry it. An array or a tuple can be carried, but not `exactly`."""
    return _is_plain(value, exactly, 0) and len(dumps(value)) <= _LONGEST_METRIC


def metrics_of(result: Any, *, saves: bool) -> Any:
    """What can be reported of a result. If it `saves`, the rest goes into the trial's output."""
    if not isinstance(result, dict):
        return result
    for name, value in result.items() if saves else ():
        if not is_metric(value, exactly=True):
            save(name, value)
    return {name: value for name, value in result.items() if is_metric(value)}


def save(name: Any, value: Any) -> None:
    import pickle
    from urllib.parse import quote

    if os.environ.get("RANK", "0") != "0" and "WORLD_SIZE" in os.environ:
        return
    output = os.environ["NNI_OUTPUT_DIR"]
    path = os.path.join(output, f"{quote(str(name), safe=' ')}.pkl")
    try:
        try:
            _dump(pickle, value, path, output)
        except (pickle.PicklingError, AttributeError):  # it holds a lambda, or a class that a function defines
            _dump(__import__("cloudpickle"), value, path, output)
    except (ImportError, pickle.PicklingError, TypeError) as error:
        os.remove(path)
        cause = error.__context__ if isinstance(error, ImportError) else error
        raise TypeError(
            f"{name!r} is no metric, and cannot be pickled ({cause}). Save it in NNI_OUTPUT_DIR yourself. "
            "For a lambda or a local class, it is enough to install cloudpickle."
        ) from None


def _dump(library: Any, value: Any, path: str, output: str) -> None:
    """No other process can import what a DAG file defines, so that module's source is saved too."""
    import shutil

    class Pickler(library.Pickler):  # type: ignore[misc]
        def reducer_override(self, item: Any) -> Any:
            if callable(item) and str(module := getattr(item, "__module__", "")).startswith(f"{_DAG_PACKAGE}."):
                os.makedirs(folder := os.path.join(output, _DAG_PACKAGE), exist_ok=True)
                shutil.copy(str(sys.modules[module].__spec__.origin), folder)  # type: ignore[union-attr]
            return getattr(super(), "reducer_override", lambda item: NotImplemented)(item)

    with open(path, "wb") as file:
        Pickler(file, protocol=5).dump(value)


def _is_plain(value: Any, exactly: bool, depth: int) -> bool:
    if isinstance(value, float) and exactly and depth:
        return abs(value) < float("inf")
    if value is None or isinstance(value, (str, int, float, os.PathLike)):
        return True
    if isinstance(value, (list, tuple, dict)):
        has_other_keys = isinstance(value, dict) and not all(isinstance(key, str) for key in value)
        if exactly and (has_other_keys or type(value) not in (list, dict)):
            return False
        items = value.values() if isinstance(value, dict) else value
        is_small = len(value) <= _MOST_NUMBERS and depth < _DEEPEST
        return is_small and all(_is_plain(item, exactly, depth + 1) for item in items)
    if isinstance(value, type) or not hasattr(value, "__float__"):
        return False
    count = 1
    for length in (shape := getattr(value, "shape", ())):  # of NumPy, PyTorch, TensorFlow or JAX
        count *= length
    return count <= _MOST_NUMBERS and not (exactly and len(shape))
