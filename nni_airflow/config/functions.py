"""A `trialFunction` as the command that calls it, and what its source shows to be wrong."""

import ast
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


def signature_problems(source: str | bytes, target: str, names: Collection[str]) -> Iterator[str]:
    """Nothing, unless `source` plainly defines the function. Each runner checks the real one."""
    name, definitions = target.partition(":")[2], []
    with suppress(SyntaxError, ValueError, RecursionError):  # it may be for a newer Python
        statements = ast.parse(source).body
        statements += (inner for outer in list(statements) if isinstance(outer, ast.If) for inner in outer.body)
        definitions = [node for node in statements if isinstance(node, ast.FunctionDef) and node.name == name]
    if len(definitions) != 1 or definitions[0].decorator_list:
        return
    arguments = definitions[0].args
    taken = [argument.arg for argument in (*arguments.args, *arguments.kwonlyargs)]
    for unknown in sorted(set(names) - set(taken)) if not arguments.kwarg else ():
        fix = suggest(unknown, taken) if taken else "Add it to the function."
        yield f"{name} takes no parameter {unknown!r}, which the sweep gives it. {fix}"
    positional = [*arguments.posonlyargs, *arguments.args]
    required = positional[: len(positional) - len(arguments.defaults)]
    required += (
        argument for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True) if not default
    )
    for argument in required:
        if argument.arg not in names:
            yield f"{name} needs {argument.arg!r}, which is in neither the search space nor the inputs. Add it to one."
