"""Gives references their values: a trial's parameters, its ancestors' results, and the resources."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from nni_airflow.config import references
from nni_airflow.config.consistency import parameter_names
from nni_airflow.config.references import Reference
from nni_airflow.engine.reading.ranking import as_metrics
from nni_airflow.engine.reading.seeds import repeat_of, seed_of
from nni_airflow.engine.reading.wording import mention
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.trial import Trial, item_of
from nni_airflow.errors import InputError, SweepError
from nni_airflow.runner.messages import as_input
from nni_airflow.transport.storage import Folder, Storage


class UnknownReferenceError(SweepError):
    """A trial refers to a value that does not exist. The message completes the sentence "It ..."."""


class Upload(NamedTuple):
    """Files under `origin` in `source`, which belong at `path` on a site."""

    name: str
    source: Storage
    origin: str
    path: str
    is_resource: bool = False


class Linker:
    """`locate` turns a path on the site into text. With `is_local`, resources are used where they are.

    Only where it `is_for_runner` does a trial get its own copy of what it reads, and is a reference to something that
    does not exist an error. Otherwise that gives None, so that the trial can still be shown.
    """

    def __init__(self, run: Run, locate: Callable[[str], str], *, is_local: bool, is_for_runner: bool = False) -> None:
        self._run, self._locate, self._is_local, self._is_for_runner = run, locate, is_local, is_for_runner

    def parameters(self, trial: Trial) -> Any:
        """What the trial receives. A custom tuner may suggest something other than a mapping."""
        return trial.parameters | self.inputs(trial) if isinstance(trial.parameters, dict) else trial.parameters

    def inputs(self, trial: Trial) -> dict[str, Any]:
        """Its stage's, and its item's. An item's values are only text, whatever they look like."""
        stage = self._run.stages[trial.stage]
        inputs = stage.sweep.inputs
        if stage.links:
            inputs = references.fill(inputs, lambda reference: self.value(reference, trial))
        stored = {name: self._locate(value) for name, value in inputs.items() if value in self._run.plan.data}
        return inputs | stored | self._run.items.get(item_of(trial.search), {})

    def value(self, reference: Reference, trial: Trial) -> Any:
        match reference:
            case ("stages", name, *rest) if name in trial.variant.get("ancestors", ()):  # a champion's, from its run
                found = self._dig(trial.variant["ancestors"][name], tuple(rest), name, f"the champion's {name}")
                return self._locate_input(found) if rest == ["output"] else found
            case ("stages", name, "output"):
                return self._locate_input(trial.upstream[name].output_folder)
            case ("stages", name, *rest):
                return self.value(tuple(rest) if rest[0] == "parameters" else ("trial", *rest), trial.upstream[name])
            case ("resources", name):
                resource = self._run.sweep.resources[name]
                if isinstance(resource, dict):
                    return resource["remote"]
                if not self._is_local:
                    return self._locate_input(self._run.plan.resources[name])
                resource = self._run.source.locate(resource)
                return as_input(resource) if self._is_for_runner else resource
            case ("trial", *path):
                return self._of_trial(trial, tuple(path))
        return self._dig(
            {"parameters": self.parameters(trial)}, reference, trial.stage, mention(trial.search, trial.number)
        )

    def needs(self, trial: Trial) -> Iterator[Trial | Upload]:
        """The ancestors whose outputs it reads, and the other files that must be brought for it."""
        yield from self.writers(trial)
        yield from self._referred_to(trial)

    def writers(self, trial: Trial) -> Iterator[Trial | Upload]:
        """The ancestors that left files in their working folders, which it must find in its own. In order."""
        for name in self._run.pipeline:
            if (kept := trial.variant.get("ancestors", {}).get(name, {})).get("hasWritten"):
                yield self._of_champion(trial, name, kept["output"])
            elif name in trial.upstream and trial.upstream[name].has_written:
                yield trial.upstream[name]

    def _of_trial(self, trial: Trial, path: Reference) -> Any:
        match path:
            case ("output",):
                return self._locate(trial.output_folder)
            case ("number",):
                return trial.number
            case ("repeat",):
                return repeat_of(self._run, trial)
            case ("seed",):
                return seed_of(self._run, trial)
            case ("value",):
                return trial.value
        reported, objectives = trial.outcome and trial.outcome.reported, self._run.stages[trial.stage].sweep.objective
        metrics = {} if reported is None else as_metrics(reported, objectives)
        return self._dig({"metrics": metrics}, path, trial.stage, mention(trial.search, trial.number))

    def _of_champion(self, trial: Trial, stage: str, path: str) -> Upload:
        history = self._run.for_item(item_of(trial.search)).history
        return Upload(f"the champion's output of {stage}", history.storage, path, path)

    def _locate_input(self, path: str) -> str:
        return as_input(path) if self._is_for_runner else self._locate(path)

    def _referred_to(self, trial: Trial) -> Iterator[Trial | Upload]:
        for name, path in self._run.stages[trial.stage].sweep.inputs.items():
            if path in self._run.plan.data:
                yield Upload(f"the input {name}", self._run.storage, path, path)
        for link in self._run.stages[trial.stage].links:
            if link[0] == "resources":
                if (path := self._run.plan.resources.get(link[1])) and not self._is_local:
                    original = Path(self._run.source.locate(self._run.sweep.resources[link[1]]))
                    yield Upload(
                        f"the resource {link[1]}", Folder(original.parent), original.name, path, is_resource=True
                    )
            elif link[1] in trial.variant.get("ancestors", ()):
                if link[2] == "output":
                    yield self._of_champion(trial, link[1], trial.variant["ancestors"][link[1]]["output"])
            elif link[2] == "output":
                yield trial.upstream[link[1]]
            elif link[2] == "parameters" and link[3:4] and link[3] in self._run.stages[link[1]].sweep.inputs:
                yield from self._referred_to(trial.upstream[link[1]])  # that input may be a path

    def _dig(self, facts: dict[str, Any], path: Reference, stage: str, owner: str) -> Any:
        try:
            return references.dig(facts, path)
        except KeyError:
            if not self._is_for_runner or (path[0] == "parameters" and self._is_in_a_branch(path[1:], stage)):
                return None
        kind, fix = path[0].removesuffix("s"), references.nearest(path[1:], facts[path[0]]) or "It has none."
        raise UnknownReferenceError(f"refers to the {kind} {'.'.join(path[1:])!r}, which {owner} does not have. {fix}")

    def _is_in_a_branch(self, path: Reference, stage: str) -> bool:
        """Whether a parameter that a trial lacks is in a branch of the search space that it did not take."""
        sweep = self._run.stages[stage].sweep
        if sweep.algorithm.is_built_in:  # the reference was checked against each space that the stage has had
            return True
        with suppress(InputError, KeyError):  # a custom tuner may have a space of its own kind
            references.dig(parameter_names(sweep), path)
            return True
        return False
