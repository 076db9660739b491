"""Write a sweep file and a DAG for a function, an Optuna objective or a script."""

import argparse
import ast
import re
import shlex
from pathlib import Path
from typing import Any

import yaml

from nni_airflow.config.guessing import arguments_of, flags_of, literal, range_around, returned_keys
from nni_airflow.config.loading import load_sweep
from nni_airflow.errors import InputError, suggest

_DAG = """\
\"""An Airflow DAG that runs the sweep in {name}.yml.\"""

from pathlib import Path

from nni_airflow import build_dag

dag = build_dag(Path(__file__).with_suffix(".yml"))
"""
_NUMBER = r"([-+]?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="FILE[:FUNCTION]", help="like train.py:fit, or train.py for a script")
    parser.add_argument(
        "--mode", choices=["maximize", "minimize"], type=str.lower, required=True, help="which score is better"
    )
    parser.add_argument(
        "--metric",
        metavar="NAME",
        help="the key of the dict that a function returns, or the word before the score that a script prints",
    )
    parser.add_argument(
        "--set", metavar="NAME=VALUE", action="append", default=[], help="an argument that is the same in every trial"
    )


def execute(options: argparse.Namespace) -> int:
    file, _, function = options.target.partition(":")
    path, source = Path(file), _parsed(Path(file))
    inputs = dict(map(_input, options.set))
    objective = {"mode": options.mode}
    if function:
        trial, definition = {"trialFunction": f"{path.stem}:{function}"}, _function(path, source, function)
        guesses = _guesses_for_function(path, definition, inputs)
        objective |= _metric_of(path, definition, options.metric)
    else:
        trial = {"trialCommand": f"python {shlex.quote(path.name)} <% $argparse.flags %>"}
        guesses = _guesses_for_script(path, source, inputs)
        objective |= {"pattern": _pattern(path, options.metric)}
    space = {name: entry for name, entry in guesses.items() if entry}
    stem = _as_name(f"tune_{path.stem}_{function}")
    name = _as_name(f"{path.resolve().parent.name}_{stem}")  # many projects have a train.py
    keys = {"searchSpace": space, "inputs": inputs, "objective": objective, "maxTrialNumber": 20, "trialConcurrency": 2}
    sweep = {"experimentName": name, **trial, **{key: value for key, value in keys.items() if value}}
    sweep_file, dag_file = _write(path.with_name(f"{stem}.yml"), sweep)
    print(f"Wrote {sweep_file} and {dag_file}. Next:")
    print(f"1. Open {sweep_file}. {_advice(guesses)}")
    print(f"2. Try it without a scheduler: nni-airflow run {shlex.quote(str(sweep_file))}")
    print(f"3. Put the folder {path.resolve().parent} into Airflow's DAG folder, and trigger the DAG {name}.")
    return 0


def _as_name(text: str) -> str:
    return re.sub(r"\W", "_", text, flags=re.ASCII).strip("_")


def _advice(guesses: dict[str, Any]) -> str:
    if not guesses:
        return "Set maxTrialNumber in it."
    tuned, fixed = ([name for name in guesses if bool(guesses[name]) == is_tuned] for is_tuned in (True, False))
    advice = f"Check the ranges of {', '.join(tuned)}, which are guessed from the defaults."
    if any("randint" in str(guesses[name]) for name in tuned):
        advice += " A range of integers excludes its upper end."
    return advice + f" These are not tuned unless you add them: {', '.join(fixed)}." * bool(fixed)


def _parsed(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Name a Python file, like train.py:fit.") from None
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path} is not Python: {error}. Mend it, or name another file.") from None


def _input(assignment: str) -> tuple[str, Any]:
    name, has_value, text = assignment.partition("=")
    if not has_value:
        raise InputError(f"--set: {assignment!r} has no value. Write it like data=train.csv.")
    try:
        return name.lstrip("-"), ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return name.lstrip("-"), text


def _function(path: Path, source: ast.Module, name: str) -> ast.FunctionDef:
    functions = {node.name: node for node in source.body if isinstance(node, ast.FunctionDef)}
    if name not in functions:
        raise InputError(f"{path} defines no function {name!r}. {suggest(name, functions)}")
    return functions[name]


def _metric_of(path: Path, function: ast.FunctionDef, metric: str | None) -> dict[str, str]:
    keys = returned_keys(function)
    if keys and (metric or "default") not in keys:
        raise InputError(
            f"--metric: {path}:{function.name} returns a dict with {', '.join(keys)}. "
            f"Name the key that holds its score, as in --metric {keys[0]}."
        )
    return {"metric": metric} if metric else {}


def _guesses_for_function(path: Path, function: ast.FunctionDef, inputs: dict[str, Any]) -> dict[str, Any]:
    """Each argument's range, or None. There are none for an Optuna objective, which declares its own."""
    arguments = {key: default for key, default in arguments_of(function).items() if key not in inputs}
    _check_given(path, [key for key, default in arguments.items() if not default and key != "trial"])
    if "trial" in arguments:
        return {}
    return _some(path, {key: range_around(key, literal(default)) for key, default in arguments.items()})


def _guesses_for_script(path: Path, source: ast.Module, inputs: dict[str, Any]) -> dict[str, Any]:
    if "get_next_parameter" in ast.dump(source):
        raise InputError(
            f"{path} is written for NNI, so it has a config already. Give that to build_dag, or to `nni-airflow run`."
        )
    flags = {name: keywords for name, keywords in flags_of(source).items() if name not in inputs}
    _check_given(path, [name for name, keywords in flags.items() if literal(keywords.get("required"))])
    guesses = dict.fromkeys(flags)
    for name, keywords in flags.items():
        default = literal(keywords.get("default"))
        if getattr(keywords.get("type"), "id", None) == "float" and isinstance(default, int):
            default = float(default)
        if not isinstance(default, bool) and "action" not in keywords:  # a switch is as likely to be --dry-run
            guesses[name] = range_around(name, default, literal(keywords.get("choices")))
    return _some(path, guesses)


def _check_given(path: Path, missing: list[str]) -> None:
    if missing:
        raise InputError(
            f"{path} has no default for {', '.join(missing)}. To tune one, give it a typical value as its default. "
            f"To keep it fixed, add --set {missing[0]}=VALUE."
        )


def _some(path: Path, guesses: dict[str, Any]) -> dict[str, Any]:
    if not any(guesses.values()):
        raise InputError(
            f"{path} has nothing to tune. Give an argument a number above 0 as its default, as in lr=0.01. "
            f"A script's arguments are those of argparse, and a function is named like {path}:FUNCTION."
        )
    return guesses


def _pattern(path: Path, metric: str | None) -> str:
    if not metric:
        raise InputError(f"--metric: name the word before the score that {path} prints, as in --metric accuracy.")
    return rf"""(?<![\w/]){re.escape(metric)}["']?\s*[:=]?\s*{_NUMBER}"""


def _write(sweep_file: Path, sweep: dict[str, Any]) -> tuple[Path, Path]:
    dag_file = sweep_file.with_suffix(".py")
    if taken := next((path for path in (sweep_file, dag_file) if path.exists()), None):
        raise InputError(f"{taken} exists already. Edit it, or remove it first.")
    sweep_file.write_text(yaml.safe_dump(sweep, sort_keys=False, default_flow_style=None, allow_unicode=True), "utf-8")
    try:
        load_sweep(sweep_file)
    except InputError:
        sweep_file.unlink()
        raise
    dag_file.write_text(_DAG.format(name=sweep_file.stem), "utf-8")
    return sweep_file, dag_file
