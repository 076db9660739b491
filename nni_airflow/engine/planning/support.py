"""What a config can ask for and we cannot run. It is refused by name, with the nearest alternative."""

import importlib.util
import re
from collections.abc import Iterable, Iterator

from nni_airflow.config.loading import SweepFile
from nni_airflow.config.pipeline import Stage
from nni_airflow.config.space import is_architecture_search
from nni_airflow.config.sweep import Sweep
from nni_airflow.errors import InputError, brief
from nni_airflow.platforms.base import service_class_of

_NESTED_CHOICES = "Describe the architecture's options as a search space of nested choices, and name no tuner."
_ARCHITECTURE_TUNERS = ("PPO", "RegularizedEvolutionTuner", "NetworkMorphism")


def check_supported(file: SweepFile) -> None:
    if problems := list(unsupported(file)):
        raise InputError("\n".join(f"{file.path}: {problem}" for problem in problems))


def unsupported(file: SweepFile) -> Iterator[str]:
    for platform in sorted({service.platform for service in file.sweep.services if not service.service_class}):
        yield (
            f"trainingService.platform: {platform} is not supported. Use platform: kubernetes, "
            "or platform: remote, which needs only SSH and Python on each machine."
        )
    for block in (block for block in file.sweep.services if block.service_class):
        try:
            service_class_of(block)
        except InputError as error:
            yield str(error)
    yield from dict.fromkeys(problem for stage in file.pipeline.values() for problem in _in_stage(stage.sweep))


def _in_stage(sweep: Sweep) -> Iterator[str]:
    if sweep.algorithm.name == "GP" and not importlib.util.find_spec("torch"):
        yield "tuner: GP needs PyTorch. Install nni-airflow with its [gp] extra, or use Auto, which needs none."
    if sweep.use_annotation:
        yield (
            "useAnnotation: annotations are not supported. Put the parameters in searchSpace, "
            "and read them with nni.get_next_parameter()."
        )
    if sweep.algorithm.name in _ARCHITECTURE_TUNERS:
        yield f"tuner: {sweep.algorithm.name} does architecture search (NAS), which is not supported. {_NESTED_CHOICES}"
    elif sweep.algorithm.is_built_in and is_architecture_search(sweep.search_space):
        yield f"searchSpace: its architecture search (NAS) types are not supported. {_NESTED_CHOICES}"


def check_gets_its_parameters(stage: Stage, texts: Iterable[str]) -> None:
    """A script that gives a score without them would make any trial the best. `texts` are its code and its config."""
    sweep, texts = stage.sweep, list(texts)
    has_own_score = any(objective.pattern or objective.logged_in for objective in sweep.objective)
    runs_a_script = len(texts) > 1 and all(re.search(r"\.py\b", command) for command in stage.commands)
    is_given_them = any(re.search(r"\bnni\b|NNI_SYS_DIR|\$(parameters|argparse|hydra)\.", text) for text in texts)
    if sweep.search_space and has_own_score and runs_a_script and not is_given_them:
        raise InputError(
            f"trialCommand: {brief(stage.commands[0])} gives the script no parameter, and its code does not use nni, "
            "so every trial would be the same. Add <% $argparse.flags %>."
        )
