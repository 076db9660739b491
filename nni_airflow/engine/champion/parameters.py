"""The champion's parameters in a search space that has been edited since it won."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from nni_airflow.algorithms.points import completed
from nni_airflow.config.space import Choice, Constant, Entry, Space, is_same, parse_space
from nni_airflow.config.sweep import Sweep
from nni_airflow.errors import InputError

_ABSENT: Any = object()


def carried_over(old: Any, sweep: Sweep, todays: Sequence[Any]) -> Any:
    """It keeps each value that its own branch still has a parameter for, also one that is now out of range.

    What the branch has gained comes from the best of `todays` parameter sets that has it, or else is the first
    option or the middle of the range.
    """
    if sweep.is_declared:  # its objective takes what it asks for, and the dispatcher answers for the rest
        return old
    if not todays or not isinstance(old, dict) or not all(isinstance(parameters, dict) for parameters in todays):
        return old
    if not sweep.search_space:
        return {}
    with suppress(InputError):
        space, tuner = parse_space(sweep.search_space), sweep.algorithm
        if tuner.name == "Batch":  # its one choice holds whole parameter sets
            return _fit(next(iter(space.entries.values())), old, todays)
        if tuner.is_built_in or todays[0].keys() == space.entries.keys():
            added = {name: old.get(name, value) for name, value in todays[0].items() if name not in space.entries}
            return _fit(space, old, todays) | added
    # Only a custom tuner knows the branches of a space of its own kind.
    return {name: value for name, value in todays[0].items() if all(name in other for other in todays)} | old


def lost(old: Any, new: Any, prefix: str = "") -> Iterator[str]:
    """The names of the parameters that only `old` has."""
    for name, value in old.items() if isinstance(old, dict) and isinstance(new, dict) else ():
        yield from lost(value, new[name], f"{prefix}{name}.") if name in new else [prefix + name]


def _fit(entry: Entry, old: Any, todays: Sequence[Any]) -> Any:
    if old is _ABSENT:
        alone = Space({"0": entry}, "single")
        return todays[0] if todays else alone.parameters(completed(alone, {}))
    if isinstance(entry, Choice) and (branch := _branch_of(entry, old)):
        return _fit(branch, old, [value for value in todays if _branch_of(entry, value) == branch])
    if isinstance(entry, Space) and (values := entry.take_apart(old)) is not None:
        others = [parts for parts in map(entry.take_apart, todays) if parts]
        fitted = {
            name: _fit(child, values.get(name, _ABSENT), [parts[name] for parts in others if name in parts])
            for name, child in entry.entries.items()
        }
        return entry.assemble(fitted)
    return old


def _branch_of(choice: Choice, value: Any) -> Space | None:
    """The option that `value` came from: by its `_name` or its keys, or else by a label such as `family: forest`."""
    branches = [branch for branch in map(_as_space, choice.options) if branch]
    if exact := next((branch for branch in branches if branch.could_give(value)), None):
        return exact
    if not isinstance(value, dict):
        return None
    likeness = [(_likeness(branch, value), branch) for branch in branches if branch.form == "mapping"]
    best, branch = max(likeness, key=lambda pair: pair[0], default=((0, 0), None))
    return branch if any(best) else None


def _as_space(option: Space | Constant) -> Space | None:
    if isinstance(option, Space):
        return option
    is_mapping = isinstance(option.value, dict)
    return Space({name: Constant(value) for name, value in option.value.items()}) if is_mapping else None


def _likeness(branch: Space, value: dict[str, Any]) -> tuple[int, int]:
    """How many fixed values agree, and how many keys. Nothing if a label differs, or it merely shares some keys."""
    fixed = {name: e.value for name, e in branch.entries.items() if isinstance(e, Constant) and name in value}
    agreeing = [name for name in fixed if is_same(fixed[name], value[name])]
    labels = [name for name in fixed if isinstance(fixed[name], str)]
    shared = branch.entries.keys() & value.keys()
    is_same_branch = set(labels) <= set(agreeing) and (labels or len(shared) == len(value))
    return (len(agreeing), len(shared)) if is_same_branch else (0, 0)
