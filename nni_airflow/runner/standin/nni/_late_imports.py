"""With `process`, the libraries that a trial imports itself.

A library cannot be unloaded. So what its import does must stay, be told from what the trial does, and suit every trial.
"""

from __future__ import annotations

import contextlib
import os
import re
import sys
import threading
from typing import Any, Iterator

from ._exit_handlers import ExitHandlers
from ._randomness import random_states, seeded_since
from ._settings import ProcessSettings
from ._snapshot import Snapshot
from ._source import is_own, is_own_module, is_own_spec, is_standard
from ._system import open_files
from ._watching import text_printed, variables_read


class LateImports:
    def __init__(self, settings: ProcessSettings, exit_handlers: ExitHandlers) -> None:
        self.problem: str | None = None
        """Why an import may not suit another trial."""
        self.threads, self.files = set(sys._current_frames()), open_files()
        """Those that are no trial's."""
        self.trials_variables: set[str] = set()
        self.snapshot: Snapshot
        self._settings, self._exit_handlers = settings, exit_handlers
        self._path = list(sys.path)
        self._is_importing = False
        bootstrap: Any = sys.modules["_frozen_importlib"]
        load = bootstrap._load_unlocked

        def _load_unlocked(spec: Any) -> Any:
            if self._is_importing or self.problem or is_own_spec(spec):
                return load(spec)
            if threading.current_thread() is not threading.main_thread():
                self.problem = f"imports {spec.name} in a thread"
                return load(spec)
            with self._importing(spec):
                return load(spec)

        # Tracebacks and warnings pass over the import system's frames, which they know by this name.
        _load_unlocked.__code__ = _load_unlocked.__code__.replace(co_filename=load.__code__.co_filename)
        bootstrap._load_unlocked = _load_unlocked

    @contextlib.contextmanager
    def _importing(self, spec: Any) -> Iterator[None]:
        name, changed = spec.name, self._settings.changed_variables()
        added_folders = {os.path.abspath(entry) for entry in sys.path if entry not in self._path}
        threads, files, states = set(sys._current_frames()), open_files(), random_states()
        self._is_importing, self._exit_handlers.are_a_trials = True, False
        try:
            with self.snapshot.accepting(name) as shared, self._settings.accepting():  # noqa: SIM117
                with variables_read() as variables, text_printed() as texts:
                    yield
        finally:
            self._is_importing, self._exit_handlers.are_a_trials = False, True
            self.threads |= sys._current_frames().keys() - threads
            self.files |= open_files() - files
        is_new_package = "." not in name and spec.has_location and not is_standard(name)
        varying = variables & changed
        if is_new_package:  # its compiled code may read any variable, and another trial may set one that this has not
            varying |= (changed - self.trials_variables) | (variables and variables & _variables_in_own_code())
        if varying:
            self.problem = f"imports {name}, which may depend on the trial's {min(varying)}"
        elif any(texts):
            self.problem = f"imports {name}, which prints, after its first statements"
        elif is_new_package and _folder_of(spec) in added_folders:
            self.problem = f"imports {name} from a folder that it has added to sys.path"
        elif seeded_since(states):
            self.problem = f"imports {name}, which sets a seed, after its first statements"
        elif shared:
            self.problem = f"imports {name} after it has changed {shared[0]}"


def _variables_in_own_code() -> set[str]:
    """Every quoted name in those of the user's loaded files that use variables."""
    names = set()
    for module in filter(is_own_module, list(sys.modules.values())):
        if is_own(path := getattr(module, "__file__", None) or ""):
            with contextlib.suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
                if "environ" in (text := file.read()):
                    names.update(re.findall(r"""["'](\w+)["']""", text))
    return names


def _folder_of(spec: Any) -> str:
    folder: str = os.path.dirname(os.path.abspath(spec.origin))
    return os.path.dirname(folder) if spec.submodule_search_locations else folder
