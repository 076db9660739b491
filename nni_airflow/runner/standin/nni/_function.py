"""`python -m nni._function MODULE:FUNCTION` runs one trial of a `trialFunction`.

With `--check`, it only sees that the function can be imported, and called as NNI_EXPECTED_CALL says.
"""

from __future__ import annotations

import importlib
import os
import sys
from types import GeneratorType

from . import trial as protocol
from ._loading import load
from ._returned import metrics_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def run(target: str) -> None:
    function = load(target, is_objective="modes" in (call := protocol.call()))
    keywords = dict(protocol.get_next_parameter())
    keywords.update({name: read_data(keywords[name]) for name in call.get("data", ())})
    keywords.update({name: call["offered"][name] for name in wanted(function, call.get("offered", ()), keywords)})
    try:
        result = call_objective(function, keywords, call) if "modes" in call else function(**keywords)
        result = follow(result) if isinstance(result, GeneratorType) else result
    except Exception as error:
        if not any(kind.__name__ == "TrialPruned" for kind in type(error).__mro__):
            raise
        protocol.send("PRUNED", str(error)[:500])
        return
    if result is not None:
        protocol.report_final_result(metrics_of(result, saves=True))


def wanted(function: Any, offered: Any, filled: Any) -> list[str]:
    """Of the names `repeat` and `seed`, those that it has parameters for, and that nothing else fills."""
    if not offered:
        return []
    import functools
    import inspect

    taken = [*filled, *(function.keywords if isinstance(function, functools.partial) else ())]
    parameters = inspect.signature(function).parameters.values()
    named = (one.name for one in parameters if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY))
    return [name for name in named if name in offered and name not in taken]


def follow(steps: Any) -> Any:
    """Reports what a generator yields, and returns its result."""
    latest = None
    while True:
        try:
            latest = next(steps)
        except StopIteration as end:
            return latest if end.value is None else end.value
        protocol.report_intermediate_result(metrics_of(latest, saves=False))


def call_objective(function: Any, keywords: dict[str, Any], call: dict[str, Any]) -> Any:
    from ._optuna import Trial

    trial = Trial(call, list(keywords))
    result = function(trial, **keywords) if takes_trial_first(function) else function(trial=trial, **keywords)
    return result[0] if isinstance(result, (list, tuple)) and len(result) == 1 else result


def takes_trial_first(function: Any) -> bool:
    """If not, it takes it by the name `trial`, or not at all."""
    import inspect
    import re

    for first in list(inspect.signature(function).parameters.values())[:1]:
        is_named_so = re.search(r"^(t|_)$|trial$", first.name) or "Trial" in str(first.annotation)
        return first.kind == first.VAR_POSITIONAL or (bool(is_named_so) and first.kind < first.KEYWORD_ONLY)
    return False


def read_data(path: str) -> Any:
    """An input that `config/data.py` has made a file of."""
    if path.endswith(".npy"):
        return importlib.import_module("numpy").load(path)
    frame = importlib.import_module("pandas").read_parquet(path)
    return frame.iloc[:, 0].rename(frame.columns[0] or None) if path.endswith(".series.parquet") else frame


def check(target: str) -> None:
    import importlib.util
    import inspect
    import json

    names, takes_trial, offered = json.loads(os.environ["NNI_EXPECTED_CALL"])
    function = load(target, is_objective=takes_trial)
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        sys.exit("It is async. Make it a plain function, which may call asyncio.run.")
    for name in first_imports(function):
        if name not in sys.modules and not importlib.util.find_spec(name):
            sys.exit(f"It imports {name}, which {sys.executable} lacks. Install it, or list it in requirements.")
    first = [None] * (takes_trial and takes_trial_first(function))
    try:
        if names is not None:
            names += wanted(function, offered, names) + ["trial"] * (takes_trial and not first)
            inspect.signature(function).bind(*first, **dict.fromkeys(names))
    except TypeError as error:
        fix = "Change it, the search space or inputs."
        if takes_trial != bool(first or takes_trial_first(function)):
            fix = "Give a search space." if takes_trial else "For an Optuna objective, write searchSpace: declared."
        sys.exit(f"Called with {', '.join(['a trial'] * len(first) + names) or 'nothing'}: {error}. {fix}")


def first_imports(function: Any) -> list[str]:
    """The packages that it imports before it does anything else."""
    import ast
    import inspect

    try:
        source = inspect.getsource(function)
        tree = ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
        body = next(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)).body
    except (OSError, TypeError, SyntaxError, StopIteration):
        return []
    names = []
    for node in body[bool(function.__doc__) :]:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
        else:
            break
    return [name.partition(".")[0] for name in names]


def main() -> None:
    _, target, *flags = sys.argv
    del sys.argv[1:]  # the user's code may parse them
    try:
        (check if flags else run)(target)
    except Exception as error:
        frames = error.__traceback__
        ours = (__name__, "importlib", "nni")  # the last frame stays, or the log would have no traceback
        while frames and frames.tb_next and frames.tb_frame.f_globals["__name__"].partition(".")[0] in ours:
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        if flags and isinstance(error, ModuleNotFoundError):
            print(f"{sys.executable} lacks {error.name}. Install it, or list it in requirements.", file=sys.stderr)
        sys.exit(1)


if __name__ == "__main__":
    main()
