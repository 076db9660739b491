"""A sweep as a pipeline of stages. One without `stages` is a pipeline of one."""

import graphlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from nni_airflow.config import references
from nni_airflow.config.algorithms import TunerBlock
from nni_airflow.config.fields import lookup
from nni_airflow.config.references import Reference
from nni_airflow.config.space import parse_space
from nni_airflow.config.sweep import STAGE, TWO_THINGS_TO_RUN, Sweep, objectives_of_stage
from nni_airflow.config.training_service import ServiceBlock
from nni_airflow.errors import InputError, suggest

CHAMPION = "champion"
"""The stage that the repeats of a champion's contest run in."""
_WHAT_RUNS = {"trial_command", "trial_function"}


@dataclass(frozen=True)
class Stage:
    name: str
    sweep: Sweep
    """The sweep as this stage sees it: its own keys over the top level's."""
    tuned: frozenset[str]
    """The names of the parameters that its trials are given."""
    own_keys: frozenset[str] = frozenset()
    has_links: bool = False
    """Whether its inputs may hold references. In a plain sweep they are only text."""
    needs_metric: bool = True
    needs_direction: bool = True
    """Whether anything depends on which of its trials is the best."""
    is_last: bool = True
    passes_output: bool = False
    """Whether a later stage reads its trials' files."""
    ancestors: frozenset[str] = frozenset()
    takes_a_trial: bool = False
    """Whether its function is an Optuna objective. That is so for its contest too, which has no search space."""

    # A stage's own key wins over a service's, and that over the top level's.

    def commands_on(self, service: ServiceBlock) -> dict[str, str | None]:
        """By role."""
        commands = service.commands(service.trial_command or self.sweep.command, self.tuned)
        return dict.fromkeys(commands, self.sweep.command) if self.own_keys & _WHAT_RUNS else commands

    def function_on(self, service: ServiceBlock) -> str | None:
        return self.sweep.trial_function if self.sweep.command in self.commands_on(service).values() else None

    def gpus_on(self, service: ServiceBlock) -> int | None:
        is_own = "trial_gpu_number" in self.own_keys or service.trial_gpu_number is None
        return self.sweep.trial_gpu_number if is_own else service.trial_gpu_number

    @cached_property
    def commands(self) -> list[str]:
        """All that its trials run, on any service."""
        return sorted({text or "" for service in self.sweep.services for text in self.commands_on(service).values()})

    @cached_property
    def links(self) -> list[Reference]:
        """Its references to stages and resources."""
        texts = [*self.commands, *(references.texts_in(self.sweep.inputs) if self.has_links else ())]
        return [link for text in texts for link in references.split(text)[1] if link[0] in references.LINKS]

    @cached_property
    def parents(self) -> list[str]:
        return list(dict.fromkeys(link[1] for link in self.links if link[0] == "stages"))

    @property
    def is_exhaustive(self) -> bool:
        """Whether it goes through its space in a fixed order, once for each upstream variant."""
        return self.sweep.algorithm.name in ("GridSearch", "Batch") and not self.sweep.is_declared

    @property
    def knows_its_parameters(self) -> bool:
        """Whether `tuned` has all the keywords of its function. A custom tuner may give others."""
        return self.sweep.algorithm.is_built_in or self.takes_a_trial

    @property
    def has_a_limit(self) -> bool:
        """Whether something ends it while its tuner still has more."""
        sweep, stop = self.sweep, self.sweep.stop  # a target may never be reached
        return bool(sweep.max_trial_number or sweep.max_experiment_duration or (stop and (stop.patience or stop.total)))

    @property
    def must_report_constraints(self) -> bool:
        """If not, it is held only to those whose metrics it reports, since it may only prepare data."""
        return bool(self.sweep.search_space) or "constraints" in self.own_keys

    def starts_warm(self, is_scheduled: bool) -> bool:
        is_wanted = is_scheduled if self.sweep.warm_start is None else self.sweep.warm_start
        return is_wanted and bool(self.sweep.search_space)

    @property
    def learns_from_other_items(self) -> bool:
        return self.starts_warm(is_scheduled=True) and not self.sweep.algorithm.ignores_results

    @property
    def repeats(self) -> int:
        """How many trials each parameter set gets."""
        return self.sweep.repeats or 1

    @property
    def optional_keywords(self) -> list[str]:
        """The keywords that its function gets only if it names them."""
        return ["repeat", "seed"] if self.sweep.repeats else []

    def budget(self, variants: int = 1) -> float:
        """The most trials that one of its searches can have; infinite if that is not known."""
        return min(self.sweep.max_trial_number or math.inf, self._size * variants) * self.repeats if variants else 0

    @cached_property
    def _size(self) -> float:
        tuner = self.sweep.algorithm
        if not tuner.name or not tuner.is_built_in or tuner.traits.adds or self.sweep.is_declared:
            return math.inf
        return parse_space(self.sweep.search_space).size if self.sweep.search_space else 1


def pipeline_of(sweep: Sweep) -> dict[str, Stage]:
    """Each stage after those that it depends on, and the last stage last."""
    stages = {name: _resolve(sweep, name, block) for name, block in sweep.stages.items()}
    stages = stages or {
        STAGE: Stage(STAGE, sweep, _tuned(sweep), has_links=bool(sweep.resources), takes_a_trial=sweep.is_declared)
    }
    if problems := [problem for stage in stages.values() for problem in _dangling_links(stage, stages, sweep)]:
        raise InputError("\n".join(problems))
    for name in (sweep.champion and sweep.champion.model_stages) or ():
        if name not in sweep.stages:
            fix = suggest(name, sweep.stages) if sweep.stages else "Remove the key, which is only for pipelines."
            raise InputError(f"champion.modelStages: there is no stage {name!r}. {fix}")
    if not sweep.stages:
        return stages
    order, links = _in_order(stages), {link for stage in stages.values() for link in stage.links}
    placed: dict[str, Stage] = {}
    for name in order:
        stage, is_last = stages[name], name == order[-1]
        own = stage.sweep
        own.fail_if = own.fail_if if is_last or "fail_if" in stage.own_keys else []
        is_judged = own.fail_if or own.stop or (own.constraints and stage.must_report_constraints)
        is_ranked = (
            is_judged
            or own.reduce
            or own.assessor
            or ("stages", name, "value") in links
            or not own.algorithm.ignores_results
        )
        ancestors = frozenset(stage.parents).union(*(placed[parent].ancestors for parent in stage.parents))
        has_rivals = any(stages[other].sweep.search_space for other in (name, *ancestors))
        for objective in own.objective if not has_rivals and not (is_last and own.champion) else ():
            objective.mode = objective.mode or "maximize"  # its one trial is the best either way
        placed[name] = replace(
            stage,
            needs_direction=bool((has_rivals and (is_ranked or is_last)) or (is_last and own.champion)),
            needs_metric=bool(is_ranked or (is_last and (own.search_space or own.champion))),
            is_last=is_last,
            passes_output=("stages", name, "output") in links,
            ancestors=ancestors,
        )
    return placed


def last_of(pipeline: dict[str, Stage]) -> Stage:
    return next(reversed(pipeline.values()))


def contest_rounds(last: Sweep) -> int:
    """How often each contender runs. Each of the stage's own repeats, which may be folds, comes equally often."""
    repeats = last.repeats or 1
    return math.ceil(int(last.champion.repeats) / repeats) * repeats


def contest_stage(last: Stage) -> Stage:
    """Runs the last stage's command on fixed parameters, each to its end."""
    fixed = {
        "search_space": None,
        "tuner": _grid(),
        "assessor": None,
        "warm_start": False,
        "reduce": None,
        "repeats": None,
    }
    unlimited: dict[str, Any] = {"max_trial_number": None, "max_experiment_duration": None, "stop": None, "fail_if": []}
    sweep = last.sweep.model_copy(update=fixed | unlimited)
    return replace(last, name=CHAMPION, sweep=sweep, ancestors=last.ancestors | {last.name})


def _resolve(sweep: Sweep, name: str, block: Any) -> Stage:
    own = {key: getattr(block, key) for key in block.model_fields_set}
    merged = {"search_space_file": None} if "search_space" in own else {}
    merged |= dict.fromkeys(_WHAT_RUNS) if own.keys() & _WHAT_RUNS else {}
    merged |= own | {"stages": {}, "inputs": sweep.inputs | block.inputs}
    seen = sweep.model_copy(update=merged)
    try:
        if seen.trial_function and seen.trial_command:
            raise InputError(TWO_THINGS_TO_RUN)
        for text in references.texts_in(seen.inputs):
            references.check(text, references.LINKS)
        if not seen.search_space:
            seen.search_space, seen.tuner, seen.max_trial_number = None, _grid(), own.get("max_trial_number")
            seen.assessor, seen.stop, seen.repeats = own.get("assessor"), own.get("stop"), own.get("repeats")
        elif not seen.tuner:
            is_grid = not (seen.max_trial_number or seen.is_declared) and math.isfinite(
                parse_space(seen.search_space).size
            )
            seen.tuner = _grid() if is_grid else sweep.default_tuner
        seen.objective = objectives_of_stage(seen, block, sweep)
    except InputError as error:
        raise InputError(f"stages.{name}: {error}") from None
    return Stage(name, seen, _tuned(seen), frozenset(own), has_links=True, takes_a_trial=seen.is_declared)


def _tuned(sweep: Sweep) -> frozenset[str]:
    names = sweep.search_space if isinstance(sweep.search_space, dict) else {}
    if sweep.algorithm.name == "Batch":
        choices = (lookup(choice, "_value") or choice for choice in names.values())
        options = (option for choice in choices if isinstance(choice, list) for option in choice)
        names = {name: None for option in options if isinstance(option, dict) for name in option}
    return frozenset([*names, *sweep.inputs, *item_names(sweep), *sweep.algorithm.traits.adds])


def item_names(sweep: Sweep) -> list[str]:
    """Of the inputs that differ from item to item."""
    return list(sweep.for_each[0] if isinstance(sweep.for_each, list) else sweep.for_each or ())


def _grid() -> TunerBlock:
    return TunerBlock.model_validate({"name": "GridSearch"})


def _dangling_links(stage: Stage, stages: dict[str, Stage], sweep: Sweep) -> Iterator[str]:
    where = f"stages.{stage.name}: " if sweep.stages else ""
    for link in stage.links:
        known = list(sweep.resources if link[0] == "resources" else sweep.stages)
        if len(link) < 2 or link[1] not in known:
            fix = suggest(link[1:2] and link[1], known) if known else f"Declare it under {link[0]}."
            yield f"{where}{references.show(link)} names no {link[0].removesuffix('s')}. {fix}"


def _in_order(stages: dict[str, Stage]) -> list[str]:
    """The file's order, as far as the dependencies allow."""
    try:
        graphlib.TopologicalSorter({name: stage.parents for name, stage in stages.items()}).prepare()
    except graphlib.CycleError as error:
        raise InputError(f"stages: {' -> '.join(error.args[1])} wait for each other. Remove a reference.") from None
    order: list[str] = []
    while len(order) < len(stages):
        order.append(next(name for name, s in stages.items() if name not in order and set(s.parents) <= set(order)))
    return order
