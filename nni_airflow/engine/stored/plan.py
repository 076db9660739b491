"""The plan, which fixes what a run does."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from nni_airflow.engine.stored.format import FORMAT, migrated
from nni_airflow.errors import SweepError
from nni_airflow.platforms.base import Code
from nni_airflow.runner.codec import to_line
from nni_airflow.transport.storage import Storage

PLAN = "plan.json"


@dataclass(frozen=True)
class Plan:
    run_id: str
    experiment_id: str
    """Unique to this run, unlike the run id. Trials see it as NNI_EXP_ID."""
    created: float
    source: str
    """The sweep file, which alone holds any secret that was written out."""
    seed: int
    sweep: dict[str, Any]
    code: dict[str, Code]
    """The trials' code, by the folder that each is a snapshot of."""
    algorithm_code: dict[str, str]
    """Likewise, the archives of custom tuners and assessors."""
    stages: dict[str, str]
    """The version of each stage's code."""
    resources: dict[str, str]
    """Where on a site each shipped resource goes."""
    date: float
    """Its place in the sweep's history."""
    dates: dict[str, str]
    """The variables that tell trials which data the run is for."""
    is_scheduled: bool
    is_debug: bool
    revisions: dict[str, int] = field(default_factory=dict)
    """Raised for a stage that is to start over."""
    source_folder: str | None = None
    """The sweep file's folder with links resolved, as they are in the paths of `sweep`."""
    data: list[str] = field(default_factory=list)
    """The paths of the tables and arrays that are stored with the run. An input that has one as its value is that."""
    default_tuner: str = "TPE"
    """For the searches that name none. A plan that does not say is from before there was another."""

    @property
    def archives(self) -> set[str]:
        return {*(code.archive for code in self.code.values()), *self.algorithm_code.values()}

    def encode(self) -> bytes:
        return to_line({"format": FORMAT, **asdict(self)})

    @classmethod
    def read(cls, storage: Storage) -> Self | None:
        data = storage.read(PLAN)
        if data is None:
            return None
        try:
            fields = migrated(json.loads(data), "plan", lambda: storage.address(PLAN))
            fields["code"] = {folder: Code(**code) for folder, code in fields["code"].items()}
            return cls(**fields)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise SweepError(f"{storage.address(PLAN)} is damaged ({error!r}). Start a new run.") from None
