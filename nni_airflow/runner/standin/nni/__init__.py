"""A stand-in for NNI that imports in a millisecond. Anything beyond the trial API goes to the real package."""

from __future__ import annotations

import sys

from . import _handover
from .trial import *  # noqa: F403


def __getattr__(name: str) -> object:
    if name == "__version__" and not _handover.is_installed():
        return "3.0"
    if name in ("assessor", "tuner", "utils"):
        __import__(f"{__name__}.{name}")
        return sys.modules[f"{__name__}.{name}"]
    if name in ("ClassArgsValidator", "NoMoreTrialError") and not _handover.is_installed():
        from . import tuner

        return getattr(tuner, name)
    return _handover.attribute("nni", name)


sys.meta_path.insert(0, _handover.Finder())
