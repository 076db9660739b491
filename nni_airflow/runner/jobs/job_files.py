"""A job's folders: its working folder, its output, and NNI_SYS_DIR, through which parameters and metrics pass."""

from __future__ import annotations

import json
import os
import re
import shutil
from contextlib import suppress
from typing import Any, NamedTuple

from ..codec import to_line
from ..files import replace_file, write_at
from ..folders.layout import describe_alteration, remove
from ..folders.shared_places import OUTSIDE
from ..folders.working_folder import NOTE_SUFFIX, recover_files
from ..folders.workspace import WORK
from ..host import Host
from ..messages import PLACE, TRIAL_OUTPUT, TRIAL_RESULT, Start
from ..metrics.reports import ReportError

_PARAMETERS = "parameter.cfg"


class SysDir:
    """One that a job leaves as it found it serves the next, since making and deleting it outlasts a short trial."""

    def __init__(self, job: str, host: Host) -> None:
        self._host = host
        self._is_new = not host.spare_folders
        self.path = host.scratch / job if self._is_new else host.spare_folders.pop()
        self.metrics = self.path / ".nni" / "metrics"
        self.failure = self.path / "failure"  # for `Script`

    def fill(self, number: int, parameters: dict[str, Any], call: dict[str, Any] | None) -> None:
        if self._is_new:
            self.metrics.parent.mkdir(parents=True)
        write_at(
            self.path / _PARAMETERS, 0, record := self._record(number, parameters, 0, **{"call": call} if call else {})
        )
        os.truncate(self.path / _PARAMETERS, len(record))  # emptying it first would make ext4 flush it

    def add_phase(self, number: int, parameters: dict[str, Any] | None, phase: int) -> None:
        replace_file(self.path / f"parameter_{phase}.cfg", self._record(number, parameters, phase))

    def give_back(self) -> None:
        with suppress(OSError):
            if sorted(os.listdir(self.path)) == [".nni", _PARAMETERS]:
                self.metrics.write_bytes(b"")  # after os.truncate, ext4 would flush the next trial's write
                self._host.spare_folders.append(self.path)
                return
        shutil.rmtree(self.path, ignore_errors=True)

    def _record(self, number: int, parameters: dict[str, Any] | None, phase: int, **more: Any) -> bytes:
        record = {
            "parameter_id": number,
            "parameter_source": "algorithm",
            "parameters": parameters,
            "parameter_index": phase,
            **more,
        }
        return json.dumps(record).encode()


class Kept(NamedTuple):
    output: str | None = None
    """Its path on the site, where that is not the job's own output."""
    has_written: bool = False
    problem: str = ""
    is_unfair: bool = False
    """Whether a linked file has changed, so that trials no longer have the same data."""


class JobFiles:
    def __init__(self, start: Start, host: Host) -> None:
        self._start, self._host = start, host
        self.output = host.site / start.folder / TRIAL_OUTPUT
        self._has_asked = False
        self._phase = 0
        """That of the trial which is running."""
        os.makedirs(self.output, exist_ok=True)
        if start.is_rerun and not host.settings.nodes:  # a container's working folders end with it
            recover_files(host.site.glob(f"environments/*/{WORK}/*{NOTE_SUFFIX}"), host.settings.withheld, self.output)
        self.folder = host.workspace.take((start.commands[host.role][0], start.gpus))
        upstream = (host.site / path for path in start.upstream)
        self.folder.begin(self.output, host.rank, upstream, is_rerun=start.is_rerun)

    def resolve(self, value: Any) -> Any:
        """`value`, with the full name of each path that it stands for."""
        if isinstance(value, dict):
            return {name: self.resolve(child) for name, child in value.items()}
        if isinstance(value, list):
            return [self.resolve(child) for child in value]
        return PLACE.sub(self._full_name, value) if isinstance(value, str) else value

    def keep_result(self, result: Any) -> None:
        """A function's list or dict may be its model, so it goes into the output too. Its secrets are masked by now."""
        items = result.items() if isinstance(result, dict) and not self._host.rank else ()
        if kept := {name: value for name, value in items if isinstance(value, (list, dict))}:
            try:
                replace_file(self.output / TRIAL_RESULT, to_line(kept))
            except OSError as error:
                raise ReportError(f"returned a result that could not be saved: {error}") from None

    def keep_phase(self) -> Kept:
        """The process may go on with another trial in the same folders, so this one's files are copied."""
        if altered := self.folder.altered():
            return Kept(problem=describe_alteration(altered), is_unfair=True)
        if self._host.rank:
            return Kept()
        self._has_asked = True
        path = f"{self._start.folder}/phases/{self._phase}/{TRIAL_OUTPUT}"
        return Kept(path, self.folder.keep_phase(self._host.site / path))

    def begin_phase(self, phase: int) -> None:
        self._phase = phase
        self.folder.begin_phase()

    def end(self, *, has_succeeded: bool) -> Kept:
        """A working folder in which this fails is not used again."""
        try:
            for name in self.folder.publish(self.output)[:1]:
                self._host.advise(
                    f"A trial's {name} is kept under {OUTSIDE}/ in its output, because another trial made it at the "
                    "same time, or its folder cannot be written. To share it from the start, create it first."
                )
            return self._end_last_phase() if self._phase else self._end_only_trial(has_succeeded)
        except (OSError, ValueError) as error:
            return Kept(problem=f"wrote files in its working folder that could not be kept: {error}")

    def _end_only_trial(self, has_succeeded: bool) -> Kept:
        altered, written = self.folder.altered(), self.folder.end()
        self._host.workspace.give_back(self.folder)
        if self._has_asked:
            remove(str(self.output.with_name("phases")))
        for name in written.store_once(self._host.site) if written and has_succeeded else ():
            self._host.advise(
                f"Trials keep writing the same large file, {name}. It is stored once. To spare them the work, list "
                "it or its folder in sharedPaths."
            )
        return Kept(None, bool(written), describe_alteration(altered) if altered else "", bool(altered))

    def _end_last_phase(self) -> Kept:
        kept = self.keep_phase()
        self.folder.end(keeps=False)
        self._host.workspace.give_back(self.folder)
        if kept.output:
            remove(str(self.output))  # all of it is in the outputs of the phases
        return kept

    def _full_name(self, match: re.Match[str]) -> str:
        path = self._host.site / match[2]
        if path.name == TRIAL_OUTPUT and ".." not in path.parts and not path.exists():  # no empty folder is copied
            path.mkdir(parents=True, exist_ok=True)
        return str(self.folder.own_copy(path) if match[1] == "input" else path)
