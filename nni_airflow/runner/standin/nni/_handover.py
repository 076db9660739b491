"""Replaces the stand-in with the real `nni`, the first time that something only it has is needed."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing typing or importlib would cost every trial several milliseconds
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_ADVICE = "The trial API needs no installation, but this does: pip install nni"
_has_handed_over = False


def _real_spec() -> ModuleSpec | None:
    from importlib.machinery import PathFinder

    elsewhere = [entry for entry in sys.path if not os.path.exists(os.path.join(entry, "nni", "_handover.py"))]
    spec = PathFinder.find_spec("nni", elsewhere)
    return spec if spec and spec.origin else None  # a bare folder named nni is no package


def is_installed() -> bool:
    return _real_spec() is not None


def _real(name: str) -> ModuleType:
    from importlib import import_module, util

    global _has_handed_over
    if not _has_handed_over:
        _has_handed_over = True
        spec = _real_spec()
        assert spec
        assert spec.loader
        # nni.trial stays ours, so the real package shares the parameters that were already fetched.
        sys.modules.pop("nni.utils", None)
        package = sys.modules["nni"] = util.module_from_spec(spec)
        vars(package)["trial"] = sys.modules["nni.trial"]
        spec.loader.exec_module(package)
    return import_module(name)


def attribute(module: str, name: str) -> object:
    if (name.startswith("__") and name != "__version__") or not is_installed():
        raise AttributeError(f"module {module!r} has no attribute {name!r}. {_ADVICE}")
    return getattr(_real(module), name)


class Finder:
    """Catches `import nni.something`, which never asks the package's `__getattr__`."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_always_ours = name in ("nni.trial", "nni.utils") or name.startswith("nni._")
        if _has_handed_over or is_always_ours or not name.startswith("nni."):
            return None
        from importlib.machinery import ModuleSpec, PathFinder

        if spec := _real_spec():
            exists = PathFinder.find_spec(name, spec.submodule_search_locations)
            return ModuleSpec(name, self) if exists else None  # type: ignore[arg-type]
        if name in ("nni.tuner", "nni.assessor"):
            return None
        raise ModuleNotFoundError(f"No module named {name!r}. {_ADVICE}", name=name)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        del sys.modules[placeholder.__name__]
        _real(placeholder.__name__)
