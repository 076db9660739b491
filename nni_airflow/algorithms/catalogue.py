"""From a sweep's algorithm blocks to objects. Optuna and numpy are imported only by sweeps that use them."""

from pathlib import Path

from nni_airflow.algorithms.assessors import AshaAssessor, CurvefittingAssessor, MedianstopAssessor
from nni_airflow.algorithms.base import Assessor, Tuner
from nni_airflow.algorithms.pbt import PbtTuner
from nni_airflow.algorithms.simple import AnnealTuner, BatchTuner, GridTuner, RandomTuner
from nni_airflow.config.algorithms import AssessorBlock
from nni_airflow.config.space import Space, parse_space
from nni_airflow.config.sweep import Sweep
from nni_airflow.errors import InputError

_SIMPLE = {"Random": RandomTuner, "GridSearch": GridTuner, "Anneal": AnnealTuner}


def check_custom_algorithms(sweep: Sweep) -> None:
    """Raises InputError if one cannot be imported, or would search in another direction than trials are ranked in."""
    for block in (block for block in (sweep.tuner, sweep.assessor) if block and not block.is_built_in):
        from nni_airflow.algorithms.foreign import direction_parameter, load_class

        parameter = direction_parameter(load_class(block, Path(block.code_directory) if block.code_directory else None))
        own, objective = getattr(parameter, "default", None), sweep.objective[0]
        if objective.has_nnis_default and own in ("minimize", "maximize") and own != objective.mode:
            raise InputError(
                f"objective.mode: is missing, and {block.label} would {own} the metric by default, but the best trial "
                f"would be chosen to {objective.mode} it. Write objective: {{mode: {own}}}, or the other direction."
            )


def make_tuner(sweep: Sweep, seed: int, code: Path | None, checkpoints: str) -> Tuner:
    """`code` is a copy of the block's `codeDirectory`, and `checkpoints` a folder that all trials see."""
    block = sweep.algorithm
    if not block.is_built_in:
        from nni_airflow.algorithms.foreign import ForeignTuner, load_class, with_direction

        kind = load_class(block, code)
        return ForeignTuner(kind, with_direction(block, kind, sweep.objective[0].mode), sweep.search_space, seed)

    space, given = parse_space(sweep.search_space) if sweep.search_space else Space({}), block.arguments
    seed = seed if given.seed is None else given.seed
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
    return sampler_tuner(block.label, given, space, seed, len(sweep.objective))


def make_assessor(block: AssessorBlock, code: Path | None, mode: str | None = None) -> Assessor:
    """`mode` is the objective's direction. Built-in assessors need none, since they see losses."""
    match block.name:
        case "Medianstop":
            return MedianstopAssessor(block.arguments.start_step)
        case "Curvefitting":
            return CurvefittingAssessor(block.arguments)
        case "ASHA":
            return AshaAssessor(block.arguments)
    from nni_airflow.algorithms.foreign import ForeignAssessor, load_class, with_direction

    kind = load_class(block, code)
    return ForeignAssessor(kind, with_direction(block, kind, mode))
