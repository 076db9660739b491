"""From a sweep's algorithm blocks to objects. Optuna and numpy are imported only by sweeps that use them."""

import functools
import logging
from pathlib import Path

from nni_airflow.algorithms.assessors import AshaAssessor, CurvefittingAssessor, MedianstopAssessor
from nni_airflow.algorithms.base import Assessor, Tuner
from nni_airflow.algorithms.pbt import PbtTuner
from nni_airflow.algorithms.simple import AnnealTuner, BatchTuner, GridTuner, RandomTuner
from nni_airflow.config.algorithms import Algorithm, AssessorBlock
from nni_airflow.config.space import Space, parse_space
from nni_airflow.config.sweep import Sweep
from nni_airflow.errors import InputError

log = logging.getLogger(__name__)

_SIMPLE = {"Random": RandomTuner, "GridSearch": GridTuner, "Anneal": AnnealTuner}


def check_custom_algorithms(sweep: Sweep) -> None:
    """Raises InputError if one cannot be imported, or would search in another direction than trials are ranked in."""
    for block in (block for block in (sweep.tuner, sweep.assessor) if block and not _is_ours(block)):
        from nni_airflow.algorithms.foreign import (
            direction_parameter,
            load_class,
            make_optuna_algorithm,
            optuna_base_of,
        )

        kind = load_class(block, code := Path(block.code_directory) if block.code_directory else None)
        key, wanted = ("tuner", "BaseSampler") if block is sweep.tuner else ("assessor", "BasePruner")
        if optuna_base_of(kind) == wanted:
            make_optuna_algorithm(block, code)
        elif block.is_from_optuna or optuna_base_of(kind) or (sweep.is_declared and key == "tuner"):
            raise InputError(f"{key}: {block.label} is no subclass of Optuna's {wanted}. Name one that is.")
        parameter = direction_parameter(kind)
        own, objective = getattr(parameter, "default", None), sweep.objective[0]
        if objective.has_nnis_default and own in ("minimize", "maximize") and own != objective.mode:
            raise InputError(
                f"objective.mode: is missing, and {block.label} would {own} the metric by default, but the best trial "
                f"would be chosen to {objective.mode} it. Write objective: {{mode: {own}}}, or the other direction."
            )


def make_tuner(sweep: Sweep, seed: int, code: Path | None, checkpoints: str, *, for_objective: bool = False) -> Tuner:
    """`code` is a copy of the block's `codeDirectory`, and `checkpoints` a folder that all trials see.

    One that is `for_objective` also answers an Optuna objective, beside what the search space has.
    """
    block, objectives = sweep.algorithm, len(sweep.objective)
    if not _is_ours(block):
        from nni_airflow.algorithms.foreign import (
            ForeignTuner,
            load_class,
            make_optuna_algorithm,
            optuna_base_of,
            with_direction,
        )

        if not optuna_base_of(kind := load_class(block, code)):
            return ForeignTuner(kind, with_direction(block, kind, sweep.objective[0].mode), sweep.search_space, seed)
        from nni_airflow.algorithms.sampling import SamplerTuner

        sampler = functools.partial(make_optuna_algorithm, block, code)
        return SamplerTuner(parse_space(sweep.search_space), seed, objectives, sampler, has_state=True)

    space, given = parse_space(sweep.search_space) if sweep.search_space else Space({}), block.arguments
    seed = seed if given.seed is None else given.seed
    if block.name == "Auto":
        from nni_airflow.algorithms.auto import METHOD, AutoTuner
        from nni_airflow.algorithms.auto_declared import DeclaredAutoTuner

        log.info(METHOD)
        return (DeclaredAutoTuner if for_objective else AutoTuner)(space, seed)
    if for_objective:
        from nni_airflow.algorithms.sampling import SamplerTuner
        from nni_airflow.algorithms.studies import WITHOUT_STATE, sampler_named

        named = sampler_named(block.label, given)
        return SamplerTuner(space, seed, objectives, named, has_state=block.label not in WITHOUT_STATE)
    match block.label:
        case name if name in _SIMPLE:
            return _SIMPLE[name](space, seed)
        case "Batch":
            return BatchTuner(space)
        case "PBT":
            return PbtTuner(space, seed, given, checkpoints)

    from nni_airflow.algorithms.hyperband import BohbTuner, HyperbandTuner
    from nni_airflow.algorithms.studies import sampler_tuner

    match block.label:
        case "Hyperband":
            serial = given.exec_mode == "serial"
            return HyperbandTuner(space, seed, least=1, most=given.R, eta=given.eta, serial=serial)
        case "BOHB":
            return BohbTuner(space, seed, given)
    return sampler_tuner(block.label, given, space, seed, objectives)


def make_assessor(block: AssessorBlock, code: Path | None, mode: str | None = None) -> Assessor:
    """`mode` is the objective's direction. Built-in assessors need none, since they see losses."""
    match block.name:
        case "Medianstop":
            return MedianstopAssessor(block.arguments.start_step)
        case "Curvefitting":
            return CurvefittingAssessor(block.arguments)
        case "ASHA":
            return AshaAssessor(block.arguments)
    from nni_airflow.algorithms.foreign import (
        ForeignAssessor,
        load_class,
        make_optuna_algorithm,
        optuna_base_of,
        with_direction,
    )

    if optuna_base_of(kind := load_class(block, code)):
        from nni_airflow.algorithms.pruning import PrunerAssessor

        return PrunerAssessor(make_optuna_algorithm(block, code), block.mode or mode)
    return ForeignAssessor(kind, with_direction(block, kind, mode))


def _is_ours(block: Algorithm) -> bool:
    return block.is_built_in and not block.is_from_optuna
