"""The tuner and assessor blocks: which algorithms exist, and the `classArgs` that each takes."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, ValidationError, ValidationInfo, model_validator

from nni_airflow.config.fields import AnyCase, Block, Count, LocalFolder, PositiveCount, Text, fold, note
from nni_airflow.config.problems import describe
from nni_airflow.errors import InputError, brief, closest, suggest

Mode = Annotated[Literal["maximize", "minimize"], AnyCase]
Share = Annotated[float, Field(ge=0, le=1)]
BUDGET = "TRIAL_BUDGET"
"""The parameter in which Hyperband and BOHB tell a trial how long to train."""


class Arguments(BaseModel):
    """`classArgs` keep NNI's exact spelling. Extra ones have no counterpart, and are reported."""

    model_config = ConfigDict(extra="allow", defer_build=True, allow_inf_nan=False)
    optimize_mode: Mode | None = None
    seed: int | None = None


class TpeSettings(BaseModel):
    model_config = Arguments.model_config
    constant_liar_type: str | None = "worst"
    n_startup_jobs: Count = 10
    n_ei_candidates: PositiveCount = 24


class TpeArguments(Arguments):
    tpe_args: TpeSettings | None = None


class GpArguments(Arguments):
    cold_start_num: Count = 10


class PopulationArguments(Arguments):
    population_size: int = Field(32, ge=2, le=100_000)


class CmaArguments(Arguments):
    population_size: int | None = Field(None, ge=2, le=100_000)
    sigma0: float | None = Field(None, gt=0)


class PbtArguments(Arguments):
    all_checkpoint_dir: Text | None = None
    population_size: int = Field(10, ge=1, le=100_000)
    factor: Share = 0.2
    resample_probability: Share = 0.25
    fraction: float = Field(0.2, gt=0, le=0.5)


class HyperbandArguments(Arguments):
    R: float = Field(60, ge=1, le=1e9)
    eta: float = Field(3, ge=1.1)
    exec_mode: Annotated[Literal["parallelism", "serial"], AnyCase] = "parallelism"


class BohbArguments(Arguments):
    min_budget: int | float = Field(1, gt=0)
    max_budget: int | float = Field(3, gt=0, le=1e9)
    eta: float = Field(3, ge=1.1)
    min_points_in_model: PositiveCount | None = None
    num_samples: PositiveCount = 64
    random_fraction: Share = 1 / 3

    @model_validator(mode="after")
    def _budgets_in_order(self) -> Self:
        if self.min_budget > self.max_budget:
            raise InputError(f"min_budget {self.min_budget} is above max_budget {self.max_budget}. Swap them.")
        return self


class MedianstopArguments(Arguments):
    start_step: Count = 0


class CurvefittingArguments(Arguments):
    epoch_num: PositiveCount
    start_step: Count = 6
    threshold: float = Field(0.95, gt=0)
    gap: PositiveCount = 1


class AshaArguments(Arguments):
    min_resource: PositiveCount = 1
    reduction_factor: int = Field(3, ge=2)


@dataclass(frozen=True)
class Traits:
    """An algorithm that a `name` can select."""

    arguments: type[Arguments] | None
    """None: it is NNI's own, and its `classArgs` are passed on untouched."""
    default_mode: Mode | None = "maximize"
    """NNI's, for a file in its terms that gives no direction."""
    several_objectives: bool = False
    aliases: tuple[str, ...] = ()
    adds: tuple[str, ...] = ()
    """Parameters that it gives trials beyond the space's own. Such a tuner may revisit a point."""
    serves_objectives: bool = False
    """Whether it can search the space that an Optuna objective declares."""
    is_guided: bool = False
    """Whether a warm start chooses most of its first trials, and not only the very first."""
    suggests_ahead: bool = False
    """Whether it learns, and loses little by suggesting while more trials are still without a result."""


_OPTUNA_TRAITS = Traits(Arguments, several_objectives=True, serves_objectives=True)


class Algorithm(Block):
    known: ClassVar[dict[str, Traits]]

    name: Text | None = Field(None, description="A built-in algorithm.")
    class_name: Text | None = Field(None, description="One of Optuna's or your own, as module.Class.")
    code_directory: LocalFolder | None = Field(None, description="The folder that holds its module.")
    class_args: dict[str, Any] = Field({}, description="The algorithm's arguments.")

    @property
    def label(self) -> str:
        return str(self.name or self.class_name)

    @property
    def traits(self) -> Traits:
        return _OPTUNA_TRAITS if self.is_from_optuna else self.known.get(self.name or "", Traits(None))

    @property
    def is_from_optuna(self) -> bool:
        """Whether it is one of Optuna's samplers or pruners. Those count as built in, with their own `classArgs`."""
        return (self.class_name or "").startswith("optuna.")

    @property
    def is_built_in(self) -> bool:
        return self.traits.arguments is not None

    @property
    def arguments(self) -> Any:
        """`classArgs` with their defaults, as the algorithm's `Arguments`."""
        return (self.traits.arguments or Arguments).model_validate(self.class_args)

    @property
    def mode(self) -> Mode | None:
        """The direction, if `classArgs` give one."""
        mode = str(self.class_args.get("optimize_mode")).strip().lower()
        return "maximize" if mode == "maximize" else "minimize" if mode == "minimize" else None

    @model_validator(mode="after")
    def _check(self, info: ValidationInfo) -> Self:
        if bool(self.name) == bool(self.class_name) or (self.name and self.code_directory):
            raise InputError("needs either name, or className with codeDirectory. Give one of the two forms.")
        kind = re.fullmatch(r"[A-Z]\w*(Sampler|Pruner)", self.label)
        if kind and not self.code_directory:
            self.name, self.class_name = None, f"optuna.{kind[1].lower()}s.{kind[0]}"
        if self.class_name and "." not in self.class_name.strip("."):
            raise InputError(f"className {brief(self.class_name)} lacks its module. Write module.Class.")
        if self.name:
            self.name = self._usual_name(self.name)
        if self.is_built_in:
            try:
                self._report_extras(self.arguments, info)
            except ValidationError as error:
                raise InputError("\n".join(describe(error, within=("classArgs",)))) from None
        return self

    def _usual_name(self, written: str) -> str:
        for name, known in self.known.items():
            if fold(written.strip()).replace("-", "") in {fold(n).replace("-", "") for n in (name, *known.aliases)}:
                return name
        kind = type(self).__name__.removesuffix("Block").lower()
        raise InputError(
            f"name {brief(written)} is not a known {kind}. {suggest(written, self.known)} "
            "For one of your own, or one of Optuna's, give className."
        )

    def _report_extras(self, arguments: BaseModel, info: ValidationInfo) -> None:
        for name in () if self.is_from_optuna else arguments.model_extra or ():
            if meant := closest(name, type(arguments).model_fields, cutoff=0.85):
                raise InputError(f"classArgs: unknown argument {brief(name)}. Did you mean {meant!r}?")
            note(info, f"{self.name}'s argument {name} has no counterpart here, and is ignored.")
        if settings := getattr(arguments, "tpe_args", None):
            self._report_extras(settings, info)
            if settings.constant_liar_type not in (None, "worst"):
                note(info, f"TPE's constant_liar_type {settings.constant_liar_type} is taken as worst.")


class TunerBlock(Algorithm):
    _is_default: bool = PrivateAttr(False)

    @classmethod
    def by_default(cls, name: str) -> Self:
        block = cls.model_validate({"name": name})
        block._is_default = True
        return block

    @property
    def ignores_results(self) -> bool:
        """Whether it takes no notice of results."""
        return self.name in ("Random", "GridSearch", "Batch", "Sobol")

    known: ClassVar[dict[str, Traits]] = {
        "Auto": Traits(
            Arguments, None, several_objectives=True, serves_objectives=True, is_guided=True, suggests_ahead=True
        ),
        "TPE": Traits(
            TpeArguments,
            "minimize",
            several_objectives=True,
            aliases=("TPE_legacy",),
            serves_objectives=True,
            is_guided=True,
            suggests_ahead=True,
        ),
        "Random": Traits(Arguments, several_objectives=True, serves_objectives=True),
        "GridSearch": Traits(Arguments, several_objectives=True, aliases=("Grid",), serves_objectives=True),
        "Batch": Traits(Arguments, several_objectives=True, aliases=("BatchTuner",)),
        "Anneal": Traits(Arguments, "minimize", is_guided=True),
        "Evolution": Traits(PopulationArguments, serves_objectives=True, is_guided=True),
        "GP": Traits(
            GpArguments, several_objectives=True, aliases=("GPTuner",), serves_objectives=True, is_guided=True
        ),
        "Hyperband": Traits(HyperbandArguments, adds=(BUDGET,)),
        "BOHB": Traits(BohbArguments, adds=(BUDGET,)),
        "PBT": Traits(PbtArguments, aliases=("PBTTuner",), adds=("load_checkpoint_dir", "save_checkpoint_dir")),
        "CMA-ES": Traits(CmaArguments, serves_objectives=True, is_guided=True),
        "Sobol": Traits(Arguments, several_objectives=True, serves_objectives=True),
        "NSGA-II": Traits(
            PopulationArguments, several_objectives=True, aliases=("NSGA2",), serves_objectives=True, is_guided=True
        ),
        "SMAC": Traits(None),
        "Metis": Traits(None, aliases=("MetisTuner",)),
        "DNGO": Traits(None, aliases=("DNGOTuner",)),
        "PPO": Traits(None, aliases=("PPOTuner",)),
        "RegularizedEvolutionTuner": Traits(None),
        "NetworkMorphism": Traits(None),
    }


class AssessorBlock(Algorithm):
    known: ClassVar[dict[str, Traits]] = {
        "Medianstop": Traits(MedianstopArguments),
        "Curvefitting": Traits(CurvefittingArguments),
        "ASHA": Traits(AshaArguments),
    }
