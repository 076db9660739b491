"""Whether a request makes sense for a run as it is now. That is asked when it is made, and again when it is taken."""

from collections.abc import Callable
from typing import Any

from nni_airflow.algorithms.points import point_of
from nni_airflow.config import requests
from nni_airflow.config.consistency import parameter_names, problems_with_space
from nni_airflow.config.conversion import converted, converted_for_objective
from nni_airflow.config.items import find_key
from nni_airflow.config.pipeline import CHAMPION, Stage
from nni_airflow.config.requests import Request
from nni_airflow.config.safety import refuse_code
from nni_airflow.config.space import DECLARED, Point, Space, parse_space
from nni_airflow.engine.reading.ranking import UnscorableError, score
from nni_airflow.engine.reading.wording import format_parameters
from nni_airflow.engine.stored.amending import amended_stage
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import SearchState, State
from nni_airflow.errors import InputError, brief, suggest

Trials = list[tuple[dict[str, Any], Any]]
"""Each one's parameters, and its metric."""


def check(run: Run, state: State, request: Request) -> list[tuple[Run, Stage]]:
    """The searches that it is for, each as the run of its item and its stage."""
    if request.stage is not None and request.stage not in run.stages:
        raise InputError(f"There is no stage {brief(request.stage)}. {suggest(request.stage, run.stages)}")
    if request.item is not None and isinstance(request, requests.Cancel):
        raise InputError("item: only the whole run can be stopped. To end one item's search, finish it early.")
    if request.item is not None:
        run = run.for_item(find_key(request.item, run.items, "item"))
    if isinstance(request, requests.Cancel) or _is_about_concurrency_alone(request):
        return []
    items = [run]
    if isinstance(request, requests.Update):
        stage = request.stage or run.last.name
        items = [
            one for one in run.each_item() if state.searches[one.search_of(stage)].status == "RUNNING"
        ] or run.each_item()[:1]
    targets = [(one, stage) for one in items for stage in _check_item(one, state, request)]
    if len(names := {stage.name: None for _, stage in targets}) > 1 and not isinstance(request, requests.Finish):
        raise InputError(f"It could be for any of the stages {', '.join(names)}. Name one.")
    return targets


def _check_item(run: Run, state: State, request: Request) -> list[Stage]:
    stages = [amended_stage(stage, state, run.item) for stage in _meant_stages(run, state, request)]
    if request.stage == CHAMPION and not isinstance(request, requests.StopTrial):
        raise InputError("A champion's contest cannot be changed. Only its trials can be stopped.")
    if isinstance(request, requests.Finish):
        return _finishable(run, state, stages)
    if len(stages) > 1:
        raise InputError(f"It could be for any of the stages {', '.join(stage.name for stage in stages)}. Name one.")
    _check_in_stage(run, state, stages[0], request)
    return stages


def _check_in_stage(run: Run, state: State, stage: Stage, request: Request) -> None:
    match request:
        case requests.StopTrial(number=number):
            if (
                number not in state.searches[run.search_of(stage.name)].running
                and number not in state.searches[run.search_of(stage.name)].waiting
            ):
                raise InputError(f"Trial {number} is neither running nor waiting, so it cannot be stopped.")
        case requests.Update(search_space=None):
            pass
        case _ if stage.sweep.algorithm.name == "PBT":
            raise InputError("Each trial of PBT goes on from another's checkpoint, so only its limits can be changed.")
        case requests.AddTrial():
            _check_parameters(run, state, stage, request)
        case requests.Update():
            _check_space(run, stage, request.search_space)
        case requests.Import():
            check_importable(stage, request.trials)
            _check_learns(stage, request.trials)
            if stage.sweep.is_declared and not state.searches[run.search_of(stage.name)].declared:
                raise InputError("The objective has declared no parameter yet. Try again once a trial has.")


def check_importable(stage: Stage, trials: Trials) -> None:
    for position, (_, metric) in enumerate(trials):
        try:
            score(metric, stage.sweep.objective)
        except UnscorableError as error:
            raise InputError(f"entry {position}: {error}") from None


def _is_about_concurrency_alone(request: Request) -> bool:
    if not isinstance(request, requests.Update):
        return False
    if not (keys := request.model_dump(exclude_none=True).keys() - {"action", "stage", "item"}):
        raise InputError("It changes nothing. Give a budget, a time limit, a concurrency or a search space.")
    return keys == {"trialConcurrency"}


def _meant_stages(run: Run, state: State, request: Request) -> list[Stage]:
    going = [stage for name, stage in run.stages.items() if state.searches[run.search_of(name)].status == "RUNNING"]
    if request.stage is None:
        begun = [stage for stage in going if not stage.parents or state.searches[run.search_of(stage.name)].variants]
        searches = [stage for stage in begun if stage.name != CHAMPION]
        if not searches:
            raise InputError("No stage is searching now.")
        return searches
    if run.stages[request.stage] not in going:
        raise InputError(f"The stage {request.stage} has ended.")
    return [run.stages[request.stage]]


def _finishable(run: Run, state: State, stages: list[Stage]) -> list[Stage]:
    """One that already runs on another's first results is among what follows, and goes on."""
    first = [stage for stage in stages if not any(other.name in stage.ancestors for other in stages)]
    for stage in first:
        if not any(trial.has_survived for trial in state.searches[run.search_of(stage.name)].finished):
            raise InputError(f"No trial of {stage.name} has a result to finish with yet. Wait, or stop the run.")
    return first


def _check_learns(stage: Stage, trials: Trials) -> None:
    tuner = stage.sweep.algorithm
    if tuner.traits.adds or (stage.is_exhaustive and stage.parents) or not stage.sweep.search_space:
        raise InputError(f"{tuner.label} cannot take in trials while {stage.name} runs. Import them afterwards.")
    in_search_space(stage, trials, point_of)


def in_search_space(stage: Stage, trials: Trials, find: Callable[[Space, Any], Point | None]) -> Trials:
    """Those that `find` places in it, which must be some. Batch, a custom tuner and an Optuna objective take all."""
    tuner = stage.sweep.algorithm
    if not tuner.is_built_in or tuner.name == "Batch" or stage.sweep.is_declared:
        return trials
    if not stage.sweep.search_space:
        raise InputError(f"{stage.name} has no search space, so there is nothing to learn. Name a stage with --stage.")
    space = parse_space(stage.sweep.search_space)
    if inside := [trial for trial in trials if find(space, trial[0])]:
        return inside
    raise InputError(
        f"No entry lies in the search space, so 0 of {len(trials)} would be used. Each needs a value for "
        f"{', '.join(space.entries)}, within its range; the first has {format_parameters(trials[0][0])}."
    )


def _check_parameters(run: Run, state: State, stage: Stage, request: requests.AddTrial) -> None:
    """Values may lie outside the space. Names may not, or a request could replace an input."""
    progress = state.searches[run.search_of(stage.name)]
    if not progress.variants or (request.like or 0) >= max(len(progress.trials), 1):
        raise InputError("The stage has not begun, or has no such trial to build on the like of. Try again later.")
    parameters = typed_parameters(request, stage, progress)
    if not stage.sweep.is_declared:  # there, a value can only be a number or one of the objective's own choices
        refuse_code(run.pipeline.values(), parameters)


def typed_parameters(request: requests.AddTrial, stage: Stage, progress: SearchState) -> Any:
    if stage.sweep.is_declared:
        return converted_for_objective(request.parameters, progress.declared)
    return converted(request.parameters, stage.sweep)


def _check_space(run: Run, stage: Stage, space: Any) -> None:
    if stage.sweep.is_declared or space == DECLARED:
        raise InputError("searchSpace: an Optuna objective declares its own, in its code. Edit that, and start a run.")
    if not stage.sweep.search_space or (stage.is_exhaustive and stage.parents):
        raise InputError(f"searchSpace: that of {stage.name} is fixed, since every upstream variant gets all of it.")
    if problems := list(problems_with_space(stage, space, run.pipeline.values())):
        raise InputError("\n".join(problems))
    if stage.sweep.trial_function and stage.sweep.algorithm.is_built_in:  # its signature is not at hand here
        names = parameter_names(stage.sweep).keys()
        if parameter_names(stage.sweep.model_copy(update={"search_space": space})).keys() != names:
            raise InputError(f"searchSpace: the function's parameters cannot change in a run. Keep {', '.join(names)}.")
    refuse_code(run.pipeline.values(), space)
