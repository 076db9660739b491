"""What is refused in a sweep that has the right form. Stored plans never come here, so new refusals belong here."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from nni_airflow.config import references
from nni_airflow.config.items import items_of
from nni_airflow.config.pipeline import Stage, item_names, pipeline_of
from nni_airflow.config.references import Reference
from nni_airflow.config.safety import exposed_in_stage, exposed_in_sweep, exposed_values
from nni_airflow.config.space import Choice, Constant, Space, is_architecture_search, parse_space, refuse_space_as_value
from nni_airflow.config.sweep import Sweep
from nni_airflow.errors import InputError, brief

Shape = dict[str, Any]
"""Of a trial's parameters, with all branches of a choice merged."""


def problems_of(sweep: Sweep, *, complete: bool) -> Iterator[str]:
    """What is wrong with `sweep`. Until it is `complete`, upstream tasks may still add inputs or a space."""
    try:
        pipeline = pipeline_of(sweep)
    except InputError as error:
        yield from str(error).splitlines()
        return
    if complete and not sweep.stages and sweep.search_space is None and not sweep.use_annotation:
        yield (
            "searchSpace: is missing. Give searchSpace or searchSpaceFile."
            + " Or let the function take an Optuna `trial`." * bool(sweep.trial_function)
        )
    if len(sweep.stages) > 1 and sweep.stop and sweep.stop.total:
        yield "stop.total: stages cannot share a budget, so each would spend all of it. Give each stage its own."
    if complete and sweep.tolerated_item_failures and not sweep.for_each:
        yield "toleratedItemFailures: does nothing without forEach. Remove it."
    yield from exposed_in_sweep(sweep)
    shapes: dict[str, Shape] = {}
    for stage in pipeline.values():
        where = f"stages.{stage.name}: " if sweep.stages else ""
        checks = _objective_problems, _gpu_problems, _direction_problems, _retry_problems, _input_problems
        yield from (where + problem for problem in _space_problems(stage, shapes, bool(sweep.stages)))
        yield from (
            where + problem for check in (*checks, _half_references, exposed_in_stage) for problem in check(stage)
        )
        if "" in stage.commands:
            yield f"{where}trialCommand: is missing. Write it like trialCommand: python train.py, or use trialFunction."
        if complete:
            yield from (where + problem for problem in _reference_problems(stage, shapes))


def problems_with_space(stage: Stage, search_space: Any, pipeline: Iterable[Stage]) -> Iterator[str]:
    """What would be wrong with the pipeline if that stage had that search space."""
    if is_architecture_search(search_space):
        yield "searchSpace: architecture search is not supported. Describe the options as nested choices."
    yield from exposed_values("searchSpace", search_space)
    changes = {"search_space": search_space, "search_space_file": None}
    shapes: dict[str, Shape] = {}
    yield from _space_problems(replace(stage, sweep=stage.sweep.model_copy(update=changes)), shapes, is_pipeline=False)
    for other in pipeline:
        where = f"stages.{other.name}: " if other.name != stage.name else ""
        yield from (where + problem for problem in _reference_problems(other, shapes))


def _space_problems(stage: Stage, shapes: dict[str, Shape], is_pipeline: bool) -> Iterator[str]:
    """Also notes the stage's shape, if that can be known."""
    sweep = stage.sweep
    inputs = sweep.inputs | _merged(items_of(sweep.for_each))
    if sweep.search_space is None:
        shapes |= {stage.name: inputs} if is_pipeline else {}
        return
    if sweep.is_declared:
        yield from _problems_of_an_objective(sweep)
        return
    field = f"searchSpaceFile {sweep.search_space_file}" if sweep.search_space_file else "searchSpace"
    for text in references.texts_in(sweep.search_space) if stage.has_links else ():
        if references.holds_link(text):
            yield f"{field}: {brief(text)} would stay text there. Put the reference in inputs or trialCommand."
    if not sweep.algorithm.is_built_in or is_architecture_search(sweep.search_space):
        return
    try:
        names = parameter_names(sweep)
    except InputError as error:
        yield f"{field}: {error}"
        return
    for name in sorted(names.keys() & inputs.keys()):
        key = "inputs" if name in sweep.inputs else "forEach"
        yield f"{key}.{name}: is also a parameter that the tuner sets. Rename or remove one."
    shapes[stage.name] = names | inputs


def _problems_of_an_objective(sweep: Sweep) -> Iterator[str]:
    if not sweep.trial_function:
        yield "searchSpace: declared is for a trialFunction that takes an Optuna trial. List the parameters."
    if (tuner := sweep.algorithm).name and not tuner.traits.serves_objectives:
        able = ", ".join(name for name, known in tuner.known.items() if known.serves_objectives)
        yield f"tuner: {tuner.name} cannot search what an Optuna objective declares. Use one of: {able}."
    if sweep.assessor and len(sweep.objective) > 1:
        yield "assessor: as in Optuna, a trial with several objectives cannot be pruned. Remove it."


def parameter_names(sweep: Sweep) -> Any:
    space = parse_space(sweep.search_space)
    if sweep.algorithm.name != "Batch":
        return _shape(space) | dict.fromkeys(sweep.algorithm.traits.adds)
    only, *others = space.entries.values()
    is_nested = len(list(space.walk())) > 1  # it samples nothing within an option
    if (
        others
        or is_nested
        or not isinstance(only, Choice)
        or not all(isinstance(_shape(o), dict) for o in only.options)
    ):
        raise InputError(
            f"the Batch tuner cannot run {brief(list(space.entries))}. Give it one choice whose options are "
            "whole parameter sets, like sets: {_type: choice, _value: [{lr: 0.1}, {lr: 0.2}]}."
        )
    return _shape(only)


def _shape(entry: object) -> Any:
    match entry:
        case Constant(value):
            return value
        case Space(entries, form):
            shapes = {name: _shape(child) for name, child in entries.items()}
            return shapes["0"] if form == "single" else shapes
        case Choice(options=options):
            return _merged(map(_shape, options))
    return None


def _merged(shapes: Iterable[Any]) -> Shape:
    children = defaultdict(list)
    for shape in shapes:
        for name, child in references.children_of(shape).items():
            children[name].append(child)
    return {name: _merged(found) for name, found in children.items()}


def _reference_problems(stage: Stage, shapes: dict[str, Shape]) -> Iterator[str]:
    own = (found for command in stage.commands for found in references.split(command)[1] if found[0] == "parameters")
    for reference in own:
        yield from _missing(f"trialCommand: {references.show(reference)}", reference[1:], shapes.get(stage.name))
    for link in stage.links:
        if link[0] == "stages" and link[2:3] == ("parameters",):
            yield from _missing(references.show(link), link[3:], shapes.get(link[1]))


def _half_references(stage: Stage) -> Iterator[str]:
    """One that stayed text would also drop a dependency without a word."""
    for text in (*stage.commands, *references.texts_in(stage.sweep.inputs)) if stage.has_links else ():
        for piece in references.split(text)[0]:
            if found := re.search(r"(?:<%\s*|\$)((?:stages|resources)\.[\w.-]+)", piece):
                yield f"{brief(found[0])} is not a reference, and would stay text. Write <% ${found[1]} %>."


def _missing(subject: str, path: Reference, shape: Shape | None) -> Iterator[str]:
    try:
        references.dig(shape, () if shape is None else path)
    except KeyError:
        fix = references.nearest(path, shape) or "Add it to one of them."
        yield f"{subject} is in neither the search space nor inputs. {fix}"


def _objective_problems(stage: Stage) -> Iterator[str]:
    sweep = stage.sweep
    metrics = [objective.metric for objective in sweep.objective]
    if len(set(metrics)) < len(metrics):
        yield f"objective: {brief(metrics)} names a metric twice. Give each objective its own `metric`."
    tuner = sweep.algorithm
    if len(metrics) > 1 and not tuner.traits.several_objectives:
        able = ", ".join(name for name, known in tuner.known.items() if known.several_objectives)
        yield f"objective: {tuner.label} takes one objective, not {len(metrics)}. Use one of: {able}."
    for key, is_set in (("champion", stage.is_last and sweep.champion), ("repeats", stage.repeats > 1)):
        if is_set and tuner.name == "PBT":
            yield f"{key}: a trial of PBT goes on from a checkpoint, so it cannot be repeated. Remove one of the two."
    if sweep.for_each and tuner.name == "PBT" and tuner.arguments.all_checkpoint_dir:
        yield "tuner: all items would share all_checkpoint_dir. Remove it, and each gets a folder of its own."


def _direction_problems(stage: Stage) -> Iterator[str]:
    sweep = stage.sweep
    for position, objective in enumerate(sweep.objective):
        if not objective.mode and stage.needs_direction:
            field = f"objective[{position}].mode" if len(sweep.objective) > 1 else "objective.mode"
            subject = "the result" if objective.metric == "default" else brief(objective.metric)
            decorator = ', or in @task.sweep mode="minimize"' * bool(sweep.trial_function and not position)
            yield (
                f"{field}: is missing, and {subject} could be a loss or a score. "
                f"In objective, write mode: minimize{decorator}; or maximize."
            )
    if sweep.assessor and sweep.assessor.name == "Curvefitting" and (share := sweep.assessor.arguments.threshold) > 1:
        yield (
            f"assessor: classArgs.threshold: {share:g} is above 1, so it would stop trials that are predicted to "
            "beat the best. It means the same in both directions: 0.9 spares those within 10% of the best score. "
            "Write a number from 0 to 1."
        )


def _retry_problems(stage: Stage) -> Iterator[str]:
    sweep = stage.sweep
    if (
        (sweep.retry_on or sweep.trial_retry_delay)
        and not sweep.max_trial_retries
        and "max_trial_retries" not in stage.own_keys
    ):
        key = "retryOn" if sweep.retry_on else "trialRetryDelay"
        yield f"{key}: does nothing while maxTrialRetries is 0. Add maxTrialRetries: 3."
    for cause in sweep.retry_on:
        if not (0 < cause < 2**32 if isinstance(cause, int) else all(map(str.isidentifier, cause.split(".")))):
            yield f"retryOn: {brief(cause)} is no exit status and no exception. Write it like [75, TimeoutError]."


def _input_problems(stage: Stage) -> Iterator[str]:
    for name, value in stage.sweep.inputs.items():
        if name in item_names(stage.sweep):
            yield f"inputs.{name}: is also in forEach. Remove one."
        try:
            refuse_space_as_value(value)
        except InputError as error:
            yield f"inputs.{name}: {error}"


def _gpu_problems(stage: Stage) -> Iterator[str]:
    sweep = stage.sweep
    for service in sweep.services:
        needed = stage.gpus_on(service)
        if needed == 0 and stage.own_keys:  # one stage of a pipeline may well do without
            continue
        if sweep.trial_gpu_memory and not needed:
            yield f"trialGpuMemory: {sweep.trial_gpu_memory:g} MB needs trialGpuNumber. Add trialGpuNumber: 1."
        for machine in service.machines:
            if (sharing := machine.max_trial_number_per_gpu) not in (None, 1) and not needed:
                yield (
                    f"trainingService: maxTrialNumberPerGpu {sharing} does nothing without trialGpuNumber. "
                    "Add trialGpuNumber: 1."
                )
            if needed and machine.gpu_indices is not None and len(machine.gpu_indices) < needed:
                yield (
                    f"trainingService: gpuIndices {machine.gpu_indices} allows {len(machine.gpu_indices)} GPUs, "
                    f"but trialGpuNumber is {needed}. List more, or ask for fewer."
                )
