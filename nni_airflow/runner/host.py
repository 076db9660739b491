"""What all jobs of one runner share."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, Mapping

from .folders.workspace import Workspace
from .jobs.log import Masker
from .jobs.reuse import Interpreters
from .messages import Advice, Event, Settings

_MOST_ADVICE = 5


@dataclass
class Host:
    settings: Settings
    site: Path
    workspace: Workspace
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
    _advice_given: set[str] = field(default_factory=set)

    @property
    def role(self) -> str:
        return str(self.settings.nodes[self.rank]["role"]) if self.settings.nodes else ""

    def advise(self, text: str) -> None:
        """Says each thing once, and only a few things."""
        if text not in self._advice_given and len(self._advice_given) < _MOST_ADVICE:
            self._advice_given.add(text)
            self.emit(Advice(text))
