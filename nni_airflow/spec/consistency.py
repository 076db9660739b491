"""Checks between keys that are each valid alone."""

from collections.abc import Iterator
from typing import Any

from nni_airflow.errors import InputError, brief, suggest
from nni_airflow.spec import references
from nni_airflow.spec.space import Choice, Constant, Space, is_architecture_search, parse_space
from nni_airflow.spec.sweep import Sweep


def problems_of(sweep: Sweep, *, complete: bool) -> Iterator[str]:
    """What is wrong with `sweep`. Until it is `complete`, upstream tasks may still add inputs or a space."""
    yield from _command_problems(sweep)
    yield from _objective_problems(sweep)
    yield from _gpu_problems(sweep)
    if sweep.search_space is None:
        if complete and not sweep.use_annotation:
            yield "searchSpace: is missing. Give searchSpace or searchSpaceFile."
    elif sweep.algorithm.is_built_in and not is_architecture_search(sweep.search_space):
        try:
            names = _parameter_names(sweep)
        except InputError as error:
            field = f"searchSpaceFile {sweep.search_space_file}" if sweep.search_space_file else "searchSpace"
            yield f"{field}: {error}"
            return
        for name in sorted(names.keys() & sweep.inputs.keys()):
            yield f"inputs.{name}: is also a parameter that the tuner sets. Rename or remove one."
        if complete:
            yield from _reference_problems(sweep, names | sweep.inputs)


def _parameter_names(sweep: Sweep) -> Any:
    """The shape of a trial's parameters, with all branches of a choice merged."""
    space = parse_space(sweep.search_space)
    if sweep.algorithm.name != "Batch":
        return _shape(space) | dict.fromkeys(sweep.algorithm.traits.adds)
    only, *others = space.dimensions
    if others or not isinstance(only, Choice) or not all(isinstance(_shape(o), dict) for o in only.options):
        raise InputError(
            f"the Batch tuner cannot run {brief(list(space.entries))}. Give it one choice whose options are "
            "whole parameter sets, like sets: {_type: choice, _value: [{lr: 0.1}, {lr: 0.2}]}."
        )
    return _shape(only)


def _shape(entry: object) -> Any:
    match entry:
        case Constant(value):
            return dict(enumerate(value)) if isinstance(value, list) else value
        case Space(entries):
            return {name: _shape(child) for name, child in entries.items()}
        case Choice(options=options):
            shapes = [shape for shape in map(_shape, options) if isinstance(shape, dict)]
            return {name: child for shape in shapes for name, child in shape.items()}
    return None


def _reference_problems(sweep: Sweep, names: dict[str, Any]) -> Iterator[str]:
    for command in sweep.commands:
        for reference in references.split(command)[1]:
            if reference[0] == "parameters":
                try:
                    references.dig(names, reference[1:])
                except KeyError:
                    yield (
                        f"trialCommand: {references.show(reference)} is in neither the search space nor inputs. "
                        + suggest(".".join(reference[1:]), map(str, names))
                    )


def _command_problems(sweep: Sweep) -> Iterator[str]:
    if "" in sweep.commands:
        yield "trialCommand: is missing. Write it like trialCommand: python train.py."


def _objective_problems(sweep: Sweep) -> Iterator[str]:
    metrics = [objective.metric for objective in sweep.objective]
    if len(set(metrics)) < len(metrics):
        yield f"objective: {brief(metrics)} names a metric twice. Give each objective its own `metric`."
    tuner = sweep.algorithm
    if len(metrics) > 1 and not tuner.traits.several_objectives:
        able = ", ".join(name for name, known in tuner.known.items() if known.several_objectives)
        yield f"objective: {tuner.label} takes one objective, not {len(metrics)}. Use one of: {able}."


def _gpu_problems(sweep: Sweep) -> Iterator[str]:
    for service in sweep.services:
        needed = sweep.gpus_on(service)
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
