"""From a path to a checked `Sweep`."""

import ast
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from nni_airflow.config import legacy
from nni_airflow.config.consistency import problems_of
from nni_airflow.config.data import with_data_as_files
from nni_airflow.config.documents import plain, read_with_syntax
from nni_airflow.config.fields import FileContext, lookup
from nni_airflow.config.functions import definition_in, signature_problems, source_path, trial_parameter
from nni_airflow.config.pipeline import Stage, item_names, pipeline_of
from nni_airflow.config.problems import describe
from nni_airflow.config.space import DECLARED
from nni_airflow.config.spelling import read_values, sweep_content
from nni_airflow.config.sweep import Sweep
from nni_airflow.errors import InputError, brief


@dataclass(frozen=True)
class SweepFile:
    path: Path
    sweep: Sweep
    notes: list[str]
    """What the user should know, though nothing is wrong."""
    made_files: dict[str, bytes] = field(default_factory=dict)
    """Code that a DAG file has put together, by its path in the code's folder."""
    ships_folder: bool = True
    """Whether that folder's own files are code too."""
    problem: str | None = None
    """Why it is broken, if it is. Then `sweep` is only what gives its DAG a shape."""
    data: dict[str, bytes] = field(default_factory=dict)
    """The inputs that are tables or arrays, by the paths that stand for them in `inputs`."""

    @property
    def name(self) -> str:
        """The experiment's name, which is its folder under the results root."""
        return self.sweep.experiment_name or self.sweep.airflow.dag_id or name_from_path(self.path)

    @property
    def dag_id(self) -> str:
        return self.sweep.airflow.dag_id or as_dag_id(self.name)

    @cached_property
    def pipeline(self) -> dict[str, Stage]:
        return pipeline_of(self.sweep)

    @property
    def asset(self) -> str | None:
        """The name of the Asset that each new version of the champion updates."""
        return asset_of(self.sweep, self.name)

    def named(self, name: str) -> "SweepFile":
        return replace(self, sweep=self.sweep.model_copy(update={"experiment_name": name}))

    def with_changes(self, changes: dict[str, Any], origin: str) -> "SweepFile":
        """This file with some top-level keys replaced. Errors name `origin`, where the changes came from."""
        try:
            inputs, data = with_data_as_files(changes.get("inputs", {}))
            changes = plain(changes | ({"inputs": inputs} if data else {}))
        except InputError as error:
            raise InputError(f"{origin}: {error}") from None
        if "searchSpace" in changes:
            changes["searchSpaceFile"] = None
        checked = _validate(self.sweep.model_dump(mode="json") | changes, None, origin)
        # Dumping masked the secrets, so take only the changed fields from the copy.
        names = [name for name, known in Sweep.model_fields.items() if known.alias in changes]
        sweep = self.sweep.model_copy(update={name: getattr(checked, name) for name in names})
        _refuse(list(problems_of(sweep, complete=False)), origin)
        return replace(self, sweep=sweep, data=self.data | data)

    def check_complete(self) -> None:
        _refuse(list(problems_of(self.sweep, complete=True)), str(self.path))
        _refuse(list(self.function_problems()), str(self.path))

    def function_problems(self) -> Iterator[str]:
        for stage in self.pipeline.values():
            where = f"stages.{stage.name}: " * bool(self.sweep.stages)
            if stage.knows_its_parameters and (definition := self.definition_of(stage.sweep.trial_function)):
                problems = signature_problems(
                    definition, stage.tuned, stage.optional_keywords, gets_a_trial=stage.takes_a_trial
                )
                yield from (where + problem for problem in problems)

    def definition_of(self, target: str | None) -> ast.FunctionDef | None:
        """None if a `trialFunction`'s source is not at hand. It may be installed on the workers."""
        if not target:
            return None
        path = source_path(target)
        with suppress(OSError):
            return definition_in(
                self.made_files.get(path) or Path(self.sweep.trial_code_directory, path).read_bytes(), target
            )
        return None


def asset_of(sweep: Sweep, experiment: str) -> str | None:
    return (sweep.champion.asset or f"{experiment}.champion") if sweep.champion else None


def full_path(file: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(os.path.expanduser(file)))


def name_from_path(path: Path) -> str:
    return f"{path.parent.name}_{path.stem}"


def as_dag_id(name: str) -> str:
    return re.sub(r"\.{2,}|[^\w.-]+", "_", name)[:200]


def load_sweep(file: str | os.PathLike[str], *, complete: bool = True) -> SweepFile:
    """Reads and checks a v1 or v2 sweep file and its search space. Unless `complete`, a DAG will add to it."""
    problems: list[str] = []
    loaded = read_sweep(file, problems)
    _refuse(problems, str(loaded.path))
    return _checked(loaded, complete)


def read_sweep(file: str | os.PathLike[str], problems: list[str] | None = None) -> SweepFile:
    """Checks only its form. That is enough to find its runs and their secrets, even if it would be refused today."""
    path = full_path(file)
    if path.suffix == ".py":
        raise InputError(f"{path}: is Python, not a sweep file. For @task.sweep, name its folder under the root.")
    reading = FileContext(path.parent)
    document = sweep_content(read_with_syntax(path, reading.notes), [] if problems is None else problems)
    reading.is_legacy = legacy.is_legacy(document)
    try:
        document = _as_v2(document, reading.notes)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return SweepFile(path, _validate(document, reading, str(path)), reading.notes)


def sweep_from(keys: dict[str, Any], origin: Path, made_files: dict[str, bytes], *, ships_folder: bool) -> SweepFile:
    """A sweep that is written in the Python file `origin`. A DAG will add to it."""
    try:
        document = plain(keys)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    reading = FileContext(origin.parent)
    sweep = _validate(document, reading, str(origin))
    return _checked(SweepFile(origin, sweep, reading.notes, made_files, ships_folder), complete=False)


def _checked(file: SweepFile, complete: bool) -> SweepFile:
    """Also reads the search spaces that it names."""
    sweep, path = file.sweep, file.path
    for where, block in {"": sweep, **{f"stages.{name}: ": block for name, block in sweep.stages.items()}}.items():
        try:
            if block.search_space_file:
                block.search_space = read_values(Path(block.search_space_file), file.notes)
                if block.search_space is None:
                    raise InputError(f"{block.search_space_file} is empty. Write the parameters into it.")
        except InputError as error:
            raise InputError(f"{path}: {where}searchSpaceFile: {error}") from None
    _mark_optuna_objectives(file)
    if problems := list(problems_of(sweep, complete=complete)):
        _refuse([*problems, *(note for note in file.notes if "is given twice" in note)], str(path))  # a likely cause
    _refuse(list(file.function_problems()) if complete else [], str(path))
    return file


def _mark_optuna_objectives(file: SweepFile) -> None:
    """A function without a search space is one if it takes a trial. A stage may also run one that does not."""
    top = file.sweep
    for block in top.stages.values() or [top]:
        function = block.trial_function or (not block.trial_command and top.trial_function)
        space = block.search_space if "search_space" in block.model_fields_set else top.search_space
        if function and space is None:
            definition = file.definition_of(function)
            if (
                trial_parameter(definition) not in (None, *top.inputs, *item_names(top), *block.inputs)
                if definition
                else not top.stages
            ):
                block.search_space = DECLARED


def _as_v2(document: Any, notes: list[str]) -> dict[str, Any]:
    if not isinstance(document, dict):
        found = "is empty" if document is None else f"holds {brief(document)}"
        raise InputError(f"{found}, but a sweep file is a mapping with keys such as trialCommand and tuner.")
    if "protocolVersion" in document:
        raise InputError("is an OpenPAI job. Check it with `protocol`, or name it in a sweep file's openpaiConfigFile.")
    if legacy.is_legacy(document):
        return legacy.convert(document, notes)
    if str(lookup(document, "experimentType")).lower() == "nas":
        raise InputError(
            "experimentType: nas (architecture search) is not supported. "
            "Describe the architecture's options as a search space of nested choices."
        )
    return document


def _validate(document: dict[str, Any], reading: FileContext | None, origin: str) -> Sweep:
    try:
        return Sweep.model_validate(document, context=reading)
    except ValidationError as error:
        raise _input_error(describe(error), origin) from None


def _refuse(problems: list[str], origin: str) -> None:
    if problems:
        raise _input_error(problems, origin)


def _input_error(problems: list[str], origin: str) -> InputError:
    return InputError("\n".join(f"{origin}: {problem}" for problem in dict.fromkeys(problems)))
