"""What all jobs of one runner share."""

from __future__ import annotations

import re
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Mapping

from .messages import (
    ON_SITE,
    TRIAL_OUTPUT,
    Event,
    Settings,
)
from .output import Masker
from .reuse import Interpreters


@dataclass
class Host:
    settings: Settings
    site: Path
    code: Path
    scratch: Path
    variables: Mapping[str, str]
    masker: Masker
    emit: Callable[[Event], None]
    rank: int
    terminal: tuple[int, int] | None
    """Descriptors for trials' input, and for an echo of their output."""
    interpreters: Interpreters
    spare_folders: deque[Path] = field(default_factory=deque)
    """For `SysDir`."""

    @property
    def role(self) -> str:
        return str(self.settings.nodes[self.rank]["role"]) if self.settings.nodes else ""

    def resolve(self, value: Any) -> Any:
        """`value`, with the full name of each path on the site."""
        if isinstance(value, dict):
            return {name: self.resolve(child) for name, child in value.items()}
        if isinstance(value, list):
            return [self.resolve(child) for child in value]
        return ON_SITE.sub(self._full_name, value) if isinstance(value, str) else value

    def _full_name(self, match: re.Match[str]) -> str:
        path = self.site / match[1]
        if path.name == TRIAL_OUTPUT and ".." not in path.parts and not path.exists():  # no empty folder is copied
            path.mkdir(parents=True, exist_ok=True)
        return str(path)
