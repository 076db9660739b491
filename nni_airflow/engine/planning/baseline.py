"""The data and the outside modules that each stage's results rest on."""

import hashlib
import itertools
import json
import os
import re
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from nni_airflow.config.loading import SweepFile
from nni_airflow.config.pipeline import Stage
from nni_airflow.engine.planning.incidental import SAMPLE_BYTES, public_part
from nni_airflow.engine.planning.mentions import Mentions
from nni_airflow.engine.planning.outside import OutsideFiles
from nni_airflow.engine.planning.versions import Sources
from nni_airflow.engine.stored.format import FORMAT, migrated
from nni_airflow.engine.stored.run import Run
from nni_airflow.errors import SweepError
from nni_airflow.runner.codec import to_line
from nni_airflow.runner.secrecy import leaves

MOST_LISTED = 20_000
_MOST_NAMED, _MOST_IN_A_FOLDER = 50, 1000


@dataclass(frozen=True)
class Baseline:
    """What a stage was given when it began. It stands until the stage starts over, or is kept despite a change."""

    archives: list[str]
    modules: dict[str, str]
    """The checksum of each that it imports from outside its snapshot."""
    linked: dict[str, str]
    """The size and the time of each file that it sees through a link."""
    unlisted_since: float | None = None
    """Where the lists are not complete, a file that they lack is unchanged if it is older than this."""
    withheld: dict[str, str] = field(default_factory=dict)
    named: dict[str, str] = field(default_factory=dict)
    """Like `linked`, for the files and folders whose full paths its inputs or its command have. It is only shown."""

    def write(self, run: Run, stage: str) -> None:
        run.storage.write(_path(run, stage), to_line({"format": FORMAT, **vars(self)}))

    @classmethod
    def read(cls, run: Run, stage: str) -> "Baseline | None":
        if (data := run.storage.read(_path(run, stage))) is None:
            return None
        address = run.storage.address(_path(run, stage))
        try:
            return cls(**migrated(json.loads(data), "baseline", lambda: address))
        except (ValueError, KeyError, TypeError) as error:
            raise SweepError(f"{address} is damaged ({error!r}). Restore it, or start over with --force.") from None


def _path(run: Run, stage: str) -> str:
    return f"code/{stage}-{run.plan.revisions.get(stage, 0)}.json"


class DraftInputs:
    """What the stages of a draft would be given now."""

    def __init__(self, file: SweepFile, draft: Run, sources: Sources, results: Collection[Path]) -> None:
        self.draft, self.sources = draft, sources
        self.archives = sorted({code.archive for code in draft.plan.code.values()})
        self.mentions: dict[str, Mentions] = {}
        self.modules: dict[str, dict[str, str]] = {}
        self._places: dict[str, dict[str, OutsideFiles]] = {}
        for name, stage in file.pipeline.items():
            resources = (file.sweep.resources[link[1]] for link in stage.links if link[0] == "resources")
            known = [*results, *sources.config_files, *(Path(path) for path in resources if isinstance(path, str))]
            self._places[name] = {f: OutsideFiles(Path(f), sources.checksums, known) for f in sorted(draft.plan.code)}
            texts = Mentions(stage, sources.texts_of(stage)).texts
            modules = {
                path: text for place in self._places[name].values() for path, text in place.modules(texts).items()
            }
            self.mentions[name] = Mentions(stage, sources.texts_of(stage) | modules)
            self.modules[name] = {
                path: hashlib.sha256(text.encode()).hexdigest()[:12] for path, text in modules.items()
            }

    def linked(self, stage: str) -> Iterator[tuple[str, Path, str]]:
        """Each file's name, path and mark. Only local trials have links."""
        sweep = self.draft.sweep
        for folder in sorted({sweep.code_on(block) for block in sweep.services if block.platform == "local"}):
            left_out = [name for name in self.draft.plan.code[folder].left_out if name not in self.withheld]
            for name, path in self._places[stage][folder].linked_files(self.mentions[stage], left_out):
                with suppress(OSError):  # a broken link
                    status = path.stat()
                    yield name, path, f"{status.st_size} {status.st_mtime_ns}"

    @cached_property
    def withheld(self) -> dict[str, str]:
        """For each file of credentials, a digest of what is no secret in it."""
        found = {}
        for folder, code in self.draft.plan.code.items():
            for name in code.withheld:
                with suppress(OSError), Path(folder, name).open("rb") as file:
                    found[name] = public_part(name, file.read(SAMPLE_BYTES))
        return found

    def baseline(self, stage: str) -> Baseline:
        began, files = time.time(), list(itertools.islice(self.linked(stage), MOST_LISTED))
        is_complete = len(files) < MOST_LISTED and any(block.platform == "local" for block in self.draft.sweep.services)
        linked = {name: mark for name, _, mark in files}
        named = dict(_named_paths(self.draft.stages[stage]))
        return Baseline(
            self.archives, self.modules[stage], linked, None if is_complete else began, self.withheld, named
        )


def _named_paths(stage: Stage) -> Iterator[tuple[str, str]]:
    """Those that this machine has. A folder has the whole size and the latest time of its first files."""
    words = (word for command in stage.commands for word in re.split(r"[\s='\"]+", command))
    texts = {*(text for *_, text in leaves(stage.sweep.inputs)), *words}
    for path in sorted(text for text in texts if re.match(r"/[^/]+/", text) and not text.startswith("/dev/"))[
        :_MOST_NAMED
    ]:
        within = (
            os.path.join(folder, name)
            for folder, _, names in itertools.islice(os.walk(path), _MOST_NAMED)
            for name in sorted(names)
        )
        with suppress(OSError, ValueError):
            found = [os.stat(file) for file in list(itertools.islice(within, _MOST_IN_A_FOLDER)) or [path]]
            yield path, f"{sum(one.st_size for one in found)} {max(one.st_mtime_ns for one in found)}"
