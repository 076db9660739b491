"""A `trialFunction` as the command that calls it, and what its source shows to be wrong."""

import ast
import re
from collections.abc import Collection, Iterator
from contextlib import suppress

from nni_airflow.errors import InputError, brief, suggest


def check_target(target: str) -> str:
    module, _, name = target.partition(":")
    if module.endswith(".py") or not all(part.isidentifier() for part in (*module.split("."), *name.split("."))):
        raise InputError(f"{brief(target)} is not module:function. For fit in models/train.py, write models.train:fit.")
    return target


def command_for(target: str) -> str:
    return f"python3 -m nni._function {target}"


def source_path(target: str) -> str:
    """Relative to the code's folder."""
    return f"{target.partition(':')[0].replace('.', '/')}.py"


def definition_in(source: str | bytes, target: str) -> ast.FunctionDef | None:
    """None unless `source` plainly defines the function."""
    name, definitions = target.partition(":")[2], []
    with suppress(SyntaxError, ValueError, RecursionError):  # it may be for a newer Python
        statements = ast.parse(source).body
        statements += (inner for outer in list(statements) if isinstance(outer, ast.If) for inner in outer.body)
        definitions = [node for node in statements if isinstance(node, ast.FunctionDef) and node.name == name]
    return definitions[0] if len(definitions) == 1 else None


def trial_parameter(definition: ast.FunctionDef) -> str | None:
    """The name under which an Optuna objective takes its trial. `nni._function` has the same rule."""
    positional = [*definition.args.posonlyargs, *definition.args.args]
    for first in positional[:1]:
        if re.search(r"^(t|_)$|trial$", first.arg) or (first.annotation and "Trial" in ast.unparse(first.annotation)):
            return first.arg
    return next((one.arg for one in (*positional, *definition.args.kwonlyargs) if one.arg == "trial"), None)


def signature_problems(
    definition: ast.FunctionDef, names: Collection[str], optional: Collection[str], *, gets_a_trial: bool
) -> Iterator[str]:
    """Nothing for one with a decorator, which may change what it takes. Each runner checks the real function."""
    if definition.decorator_list:
        return
    name, trial = definition.name, trial_parameter(definition)
    if gets_a_trial and not trial:
        yield f"{name} takes no `trial`, so it cannot declare its search space. Give searchSpace."
        return
    if trial == "trial" and not gets_a_trial and trial not in names and _needs(definition, trial):
        yield f"{name} is an Optuna objective, which declares its own search space. Remove the sweep's."
        return
    names = {*names, *([trial] if gets_a_trial and trial else [])}
    arguments = definition.args
    taken = [argument.arg for argument in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)]
    for unknown in sorted(set(names) - set(taken)) if not arguments.kwarg else ():
        fix = suggest(unknown, taken) if taken else "Add it to the function."
        yield f"{name} takes no parameter {unknown!r}, which the sweep gives it. {fix}"
    for missing in (one for one in taken if one not in (*names, *optional) and _needs(definition, one)):
        fix = "Add it to one" + ", or give repeats" * (missing in ("repeat", "seed"))
        yield f"{name} needs {missing!r}, which is in neither the search space nor the inputs. {fix}."


def _needs(definition: ast.FunctionDef, parameter: str) -> bool:
    """Whether it has no default."""
    arguments = definition.args
    positional = [*arguments.posonlyargs, *arguments.args]
    required = positional[: len(positional) - len(arguments.defaults)]
    required += (one for one, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True) if not default)
    return any(one.arg == parameter for one in required)
