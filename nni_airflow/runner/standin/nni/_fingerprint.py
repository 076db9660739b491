"""A digest of all that a call can reach in the user's own code: functions, classes and globals."""

from __future__ import annotations

import functools
import hashlib
import mmap
import pickle
import sys
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, Iterator

from ._source import ABOUT_ITS_TRIAL, is_own, is_own_module

_CACHED = type(functools.lru_cache(len))
_BOOKKEEPING = ("__dict__", "__weakref__", "_abc_impl", "__dataclass_fields__", "__slotnames__", "__annotations__")


class UnkeptError(Exception):
    """The message says why a cached value cannot serve another trial."""


class Copier(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        if type(getattr(item, "_mmap", None) if type(item).__name__ == "memmap" else None) is mmap.mmap:
            raise pickle.PicklingError("it is mapped from a file")
        return NotImplemented


class _Describer(Copier):
    """Pickles the user's code by its content, where pickle would give only its name."""

    def __init__(self, digest: Any) -> None:
        super().__init__(SimpleNamespace(write=digest.update), protocol=5)
        self.pending: list[Any] = []
        self._numbers: dict[int, tuple[int, Any]] = {}
        self._names: set[str] = set()
        self._modules: dict[str, ModuleType] = {}
        self._described: set[tuple[str, str]] = set()

    def persistent_id(self, item: Any) -> Any:
        kind = type(item)
        if kind is str:  # or it would matter which equal texts are one object
            return item.encode(errors="backslashreplace")
        if kind is _CACHED or kind is FunctionType or issubclass(kind, (type, ModuleType)):
            if id(item) not in self._numbers:
                self._numbers[id(item)] = len(self._numbers), item
                self.pending.append(self._content(item))
            return self._numbers[id(item)][0]
        return None

    def attributes(self) -> list[Any]:
        """Of the user's modules that were met, those that any code that was met names."""
        wanted = {
            (module, name) for module, found in self._modules.items() for name in self._names & vars(found).keys()
        }
        new = sorted(wanted - self._described)
        self._described |= wanted
        return [(name, vars(self._modules[module])[name]) for module, name in new]

    def _content(self, item: Any) -> Any:
        if isinstance(item, ModuleType):
            if is_own_module(item):
                self._modules[item.__name__] = item
            return item.__name__
        if type(item) is _CACHED:
            return item.__wrapped__
        name = item.__module__, item.__qualname__
        if isinstance(item, type):
            if not is_own_module(sys.modules.get(item.__module__)):
                return name
            members = ((key, _unwrapped(value)) for key, value in vars(item).items() if key not in _BOOKKEEPING)
            return name, item.__bases__, list(members)
        if not is_own(item.__code__.co_filename):
            return name, vars(item).get("__wrapped__")
        return name, self._function(item)

    def _function(self, function: Any) -> Any:
        codes = list(_codes(function.__code__))
        names = sorted({name for code in codes for name in code.co_names})
        constants = [constant for code in codes for constant in code.co_consts if not isinstance(constant, CodeType)]
        for word in (*names, *constants):
            if isinstance(word, str) and ABOUT_ITS_TRIAL.fullmatch(word):
                raise UnkeptError(f"{function.__name__} uses {word}, which is another for each trial")
        self._names.update(names, (constant for constant in constants if isinstance(constant, str)))
        package = function.__globals__.get("__package__")
        imported = (sys.modules.get(full) for name in names for full in (name, f"{package}.{name}"))
        return (
            [code.co_code for code in codes],
            repr(constants),
            (function.__defaults__, function.__kwdefaults__, vars(function)),
            [cell.cell_contents for cell in function.__closure__ or ()],
            [(name, function.__globals__[name]) for name in names if name in function.__globals__],
            list(filter(is_own_module, imported)),
        )


def fingerprint(*items: Any) -> bytes:
    digest = hashlib.blake2b()
    describer = _Describer(digest)
    pending = [items]
    try:
        while pending:
            describer.dump(pending)
            pending, describer.pending = [*describer.pending, *describer.attributes()], []
    except UnkeptError:
        raise
    except Exception as error:
        raise UnkeptError(f"one of its arguments or globals cannot be compared ({error})") from None
    return digest.digest()


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _unwrapped(member: Any) -> Any:
    """A class's member in a form that can be pickled."""
    if isinstance(member, (staticmethod, classmethod)):
        return member.__func__
    if isinstance(member, property):
        return member.fget, member.fset
    return member.func if isinstance(member, functools.cached_property) else member
