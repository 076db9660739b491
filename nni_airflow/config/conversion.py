"""Gives values that someone has typed the types of their parameters. They may lie outside the search space."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from nni_airflow.config.algorithms import BUDGET
from nni_airflow.config.declared import Distribution, as_search_space
from nni_airflow.config.dimensions import Integers, Reals
from nni_airflow.config.references import as_text
from nni_airflow.config.space import (
    Choice,
    Constant,
    Entry,
    Space,
    identity,
    is_same,
    parse_space,
    refuse_space_as_value,
)
from nni_airflow.config.sweep import Sweep
from nni_airflow.errors import InputError, brief, suggest

_Path = tuple[str, ...]


def converted(parameters: dict[str, Any], sweep: Sweep) -> Any:
    """`parameters` as the sweep's own tuner would give them. Raises InputError."""
    refuse_space_as_value(parameters)
    if not sweep.algorithm.is_built_in:
        return parameters
    space = parse_space(sweep.search_space) if sweep.search_space else Space({})
    if sweep.algorithm.name == "Batch":
        space = _of_batch(space, parameters)
    if BUDGET not in sweep.algorithm.traits.adds:
        return _convert(parameters, space, ())
    own = {name: value for name, value in parameters.items() if name != BUDGET}
    if BUDGET not in parameters:
        raise _error((), f"give a value for {BUDGET}.")
    budget = _number(parameters[BUDGET], (BUDGET,))
    return _convert(own, space, ()) | {BUDGET: int(budget) if budget == int(budget) else budget}


def converted_for_objective(parameters: dict[str, Any], declared: dict[str, Distribution]) -> dict[str, Any]:
    """For an Optuna objective, whose trials have only some of the parameters that it has `declared`."""
    if not declared:
        raise _error((), "the objective has declared none yet. Try again once a trial has.")
    _check_known(parameters, declared, ())
    typed: dict[str, Any] = _convert(
        parameters, parse_space(as_search_space({name: declared[name] for name in parameters})), ()
    )
    for name, value in typed.items():
        if value not in declared[name].get("choices", [value]):
            raise _error(
                (name,), f"{brief(value)} is none of its choices. Use one of {brief(declared[name]['choices'])}."
            )
    return typed


def _of_batch(space: Space, given: dict[str, Any]) -> Space:
    """Each name as a choice of the values that the sets give it. A set need not have them all."""
    (choice,) = space.dimensions
    assert isinstance(choice, Choice)
    sets = [next(iter(space.parameters({choice.key: index}).values())) for index in range(len(choice.options))]
    names = dict.fromkeys(name for found in sets for name in found)
    _check_known(given, names, ())
    return Space({name: Choice(name, tuple(Constant(s[name]) for s in sets if name in s)) for name in given})


def _convert(value: Any, entry: Entry, path: _Path) -> Any:
    match entry:
        case Constant():
            return _in_choice(value, Choice("", (entry,)), path)
        case Space():
            return _in_space(value, entry, path)
        case Choice():
            return _in_choice(value, entry, path)
        case Integers():
            return _integer(value, path)
        case Reals():
            return float(_number(value, path))


def _in_space(value: Any, space: Space, path: _Path) -> Any:
    if (given := space.take_apart(value)) is None:
        form = f"a list of {len(space.entries)}" if space.form == "list" else f"a mapping of {', '.join(space.entries)}"
        raise _error(path, f"{brief(value)} should be {form}.")
    _check_known(given, space.entries, path)
    given = {name: entry.value for name, entry in space.entries.items() if isinstance(entry, Constant)} | given
    if missing := [name for name in space.entries if name not in given]:
        raise _error(path, f"give a value for {', '.join(missing)}.")
    inner = {name: path if space.form == "single" else (*path, name) for name in space.entries}
    return space.assemble({name: _convert(given[name], entry, inner[name]) for name, entry in space.entries.items()})


def _in_choice(value: Any, choice: Choice, path: _Path) -> Any:
    constants = [option.value for option in choice.options if isinstance(option, Constant)]
    for match in _matches(value, constants):
        return match
    problem = None
    for option in (option for option in choice.options if isinstance(option, Space) and option.could_give(value)):
        try:
            return _in_space(value, option, path)
        except InputError as error:
            problem = problem or error
    if problem:
        raise problem
    if len(constants) < len(choice.options):
        names = [o.entries.get("_name") for o in choice.options if isinstance(o, Space)]
        known = [as_text(name.value) for name in names if isinstance(name, Constant)]
        fix = suggest(value.get("_name"), known) if known and isinstance(value, dict) else "Write it like one of them."
        raise _error(path, f"{brief(value)} is like none of its options. {fix}")
    return _like(value, constants, path)


def _matches(value: Any, options: list[Any]) -> Iterator[Any]:
    """The options that `value` stands for, the most literal reading first."""
    yield from (option for option in options if identity(option) == identity(value))
    yield from (option for option in options if is_same(option, value))
    if type(value) is float:  # its spelling is lost: 1.1 may have been typed as 1.10
        spelt = [option for option in options if isinstance(option, str) and _as_float(option) == value]
        yield from spelt if len(spelt) == 1 else ()
    else:
        yield from (option for option in options if as_text(option) == as_text(value))


def _like(value: Any, options: list[Any], path: _Path) -> Any:
    """A value that is no option gets the type that the options have."""
    kinds = {type(option) for option in options} - {type(None)} or {type(value)}
    if type(value) in kinds:
        return value
    if kinds == {int}:
        return _integer(value, path)
    if kinds <= {int, float} or (float in kinds and type(value) is int):
        return float(_number(value, path))
    if kinds == {str} and type(value) is int:
        return str(value)
    fix = "Put it in quotes." if str in kinds else "Write it like one of them."
    raise _error(path, f"{as_text(value)[:80]} has another type than its options, {brief(options)}. {fix}")


def _check_known(given: dict[str, Any], known: dict[str, Any], path: _Path) -> None:
    for name in (name for name in given if name not in known):
        raise _error(path, f"{brief(name)} is not in the search space. {suggest(name, known)}")


def _integer(value: Any, path: _Path) -> int:
    if isinstance(value, bool) or not isinstance(value, int | float) or value != int(value):
        raise _error(path, f"{brief(value)} is not a whole number. Write it like 3.")
    return int(value)


def _number(value: Any, path: _Path) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or abs(value) > 1e308:
        raise _error(path, f"{brief(value)} is not a number. Write it like 0.01.")
    return value


def _as_float(text: str) -> float | None:
    with suppress(ValueError):
        return float(text)
    return None


def _error(path: _Path, problem: str) -> InputError:
    return InputError(f"parameters: {'.'.join(path)}: {problem}" if path else f"parameters: {problem}")
