"""What the champion's registry stores. The fields are the stored format: add to them, never rename."""

import math
import time
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from nni_airflow.config.objective import Objective
from nni_airflow.engine.stored.format import Json

Action = Literal["promoted", "refreshed", "restored", "kept", "pinned", "unpinned", "retired"]

# A run for tomorrow may come from another time zone. One for the day after has a mistyped date.
FARTHEST_AHEAD = 36 * 3600


class _Stored(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True, frozen=True, defer_build=True
    )

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Score(_Stored):
    """How good a version's files were found to be, and by which objective."""

    metric: str | None = None
    mode: str | None = None
    pattern: str | None = None
    value: float | None = None
    """The mean of the repeats."""
    spread: float | None = None
    metrics: Json = {}
    """All that was reported by the one repeat whose files were kept."""

    def is_for(self, objective: "Objective | Score") -> bool:
        has_other_pattern = self.pattern and objective.pattern and self.pattern != objective.pattern
        return (self.metric, self.mode) == (objective.metric, objective.mode) and not has_other_pattern

    def for_objective(self, objective: "Objective | Score") -> "Score":
        """For another metric, it has a value only if that metric was reported too."""
        if self.is_for(objective):
            return self
        value = self.metrics.get(objective.metric or "") if objective.metric != self.metric else None
        is_number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
        unit = {"metric": objective.metric, "mode": objective.mode, "pattern": objective.pattern}
        return self.but(**unit, value=value if is_number else None, spread=None)


class Version(_Stored):
    """One model. Nothing of it ever changes."""

    number: int
    change: Literal["promoted", "refreshed", "restored"]
    promotion: int
    """Numbers the settings, which several versions may share."""
    folder: str
    """Its files are in `outputs/FOLDER` and `ancestors/FOLDER`. A restored version shares them with the original."""
    run_id: str
    dag_id: str | None
    date: float
    """That of the run which trained it, or which made the stored outputs that it builds on."""
    parameters: Any
    heritage: Json
    ancestors: Json
    """By stage, the trial that it builds on."""
    repeat: int
    seed: int
    score: Score
    contest: Json = {}
    """The decision that made it."""
    record: Json | None = None
    """How it was trained. Format 1 has none."""
    restored_from: int | None = None

    @property
    def output(self) -> str:
        return f"outputs/{self.folder}"


class Signature(_Stored):
    by: str
    at: float


class Entry(_Stored):
    """One thing that was done, with all that holds afterwards. So the latest entry alone tells what stands."""

    number: int = 0
    action: Action = "kept"
    at: float | None = None
    by: str | None = None
    """The user, if it was not done by a run."""
    contest_id: str | None = None
    decision: Json | None = None

    version: Version | None = None
    score: Score = Score()
    """The latest for that version's files."""
    contested: float | None = None
    """The latest date that has held a contest."""
    restored_at: float | None = None
    pin: Signature | None = None
    is_retired: bool = False
    """Whether the next contest goes without a defender."""
    versions: int = 0
    promotions: int = 0
    """How many numbers of each kind are used."""
    oldest_kept: int = 0
    """Earlier versions have lost their files, unless a restored version shares them."""
    kept_folders: list[str] = []
    """Those of the versions from that one on. It is empty until the first version is pruned."""
    pruned_folders: list[str] = []
    """Those that are to be removed, and may still be there."""

    @property
    def makes_a_version(self) -> bool:
        return self.action in ("promoted", "refreshed", "restored")

    @property
    def version_to_beat(self) -> Version | None:
        """The version that a challenger must beat."""
        return None if self.is_retired else self.version

    def keeps_files_of(self, version: Version) -> bool:
        return version.number >= self.oldest_kept or version.folder in self.kept_folders

    def followed_by(self, action: Action, **changes: Any) -> "Entry":
        event = {"action": action, "at": time.time(), "by": None, "contest_id": None, "decision": None}
        return self.but(number=self.number + 1, **event | changes)
