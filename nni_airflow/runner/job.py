"""One trial process, from its start to the event that says how it ended."""

from __future__ import annotations

import itertools
import json
import os
import re
import shutil
import subprocess
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Mapping

from .files import read_if_present, replace_file, write_at
from .interpreters import Call, Interpreters
from .messages import (
    EVENTS,
    MAX_READ,
    NODE_LOG,
    ON_SITE,
    TRIAL_LOG,
    TRIAL_OUTPUT,
    Ended,
    Event,
    Metrics,
    NewParameters,
    ParameterRequest,
    ProtocolError,
    Settings,
    Start,
    Started,
    decode,
)
from .output import Log, Masker
from .reports import MAX_REPORTS, MetricsFile, PrintedMetrics, ReportError
from .system import ProcessTree, compose

_POLL_SECONDS = 0.025
_PARAMETERS = "parameter.cfg"


@dataclass
class Host:
    """What all jobs of one runner share."""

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
    """Private folders of jobs that have ended. Making and deleting one takes as long as a short trial."""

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


class Job:
    def __init__(self, start: Start, host: Host) -> None:
        self.start = start
        self._host = host
        self._private = host.spare_folders.pop() if host.spare_folders else host.scratch / start.job  # NNI_SYS_DIR
        self._metrics_path = self._private / ".nni" / "metrics"
        self._metrics = MetricsFile(self._metrics_path, host.masker.mask_text)
        self._printed = PrintedMetrics(start.patterns, host.masker.mask_text)
        self._reports = 0
        self.has_final = False
        self._phase = 0
        self._phase_began = time.monotonic()
        self._stop_cause: str | None = None
        self._should_end = threading.Event()

    def stop(self, cause: str) -> None:
        if not self._should_end.is_set():
            self._stop_cause = cause
            self._should_end.set()

    def give(self, answer: NewParameters) -> None:
        if answer.phase > self._phase and not self._should_end.is_set():  # its folder may be another's by now
            self._phase = answer.phase
            if answer.parameters is not None:
                self._phase_began, self._reports, self.has_final = time.monotonic(), 0, False
            record = self._record(answer.number, answer.parameters, answer.phase)
            replace_file(self._private / f"parameter_{answer.phase}.cfg", record)

    def run(self) -> Ended:
        """Blocks until no process of this job is left."""
        try:
            call = self._prepare()
            tree, log = self._launch(call)
        except (OSError, ValueError) as error:
            return Ended(self.start.job, time.time(), "broken", problem=f"could not be started: {error}")
        self._host.emit(Started(self.start.job, time.time()))
        self._recover()
        copier = _in_background(log.copy_from, tree.process.stdout, self._printed.feed)
        waiter = _in_background(self._await_exit, tree)
        problem = self._catching(self._watch, log)
        tree.end(self._host.settings.grace_period)
        waiter.join(1)
        copier.join(5)  # only a process that escaped both its group and its mark can still hold the pipe
        problem = problem or self._catching(self._forward_the_rest, tree.process.returncode)
        self._host.interpreters.note_duration(call, time.monotonic() - self._phase_began)
        cause = "broken" if problem else self._stop_cause or "exit"
        return Ended(
            self.start.job, time.time(), cause, tree.process.returncode, problem or tree.describe_exit(), log.tail()
        )

    def clean_up(self) -> None:
        with suppress(OSError):
            if sorted(os.listdir(self._private)) == [".nni", _PARAMETERS]:
                os.truncate(self._metrics_path, 0)
                self._host.spare_folders.append(self._private)
                return
        shutil.rmtree(self._private, ignore_errors=True)

    def _prepare(self) -> Call:
        start, host = self.start, self._host
        output = host.site / start.folder / TRIAL_OUTPUT
        output.mkdir(parents=True, exist_ok=True)
        self._metrics_path.parent.mkdir(parents=True, exist_ok=True)
        write_at(self._private / _PARAMETERS, 0, record := self._record(start.number, start.parameters, 0))
        os.truncate(self._private / _PARAMETERS, len(record))  # emptying it first would make ext4 flush it
        parts = start.commands[host.role]
        given = [host.variables[v["variable"]] if isinstance(v, dict) else host.resolve(v) for v in parts[1::2]]
        code = host.code
        if host.settings.copies_code:
            code = shutil.copytree(host.code, self._private / "code", symlinks=True)
        variables = {
            "NNI_PLATFORM": "local",  # with REUSE_MODE=false, every NNI version then uses the metrics file
            "REUSE_MODE": "false",
            "MULTI_PHASE": "true",
            "NNI_SYS_DIR": str(self._private),
            "NNI_OUTPUT_DIR": str(output),
            "NNI_CODE_DIR": str(code),
            "NNI_EXP_ID": host.settings.experiment,
            "NNI_TRIAL_JOB_ID": f"{host.settings.experiment}_{start.number}",
            "NNI_TRIAL_SEQ_ID": str(start.number),
            **start.variables,
        }
        if start.gpus is not None:
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, start.gpus))
            variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # the order that NVML numbers them in
        return Call(start.reuse, tuple(parts[::2]), given, code, host.variables, variables)

    def _launch(self, call: Call) -> tuple[ProcessTree, Log]:
        host = self._host
        keyboard, echo = host.terminal or (subprocess.DEVNULL, None)
        name = NODE_LOG.format(host.rank) if host.rank else TRIAL_LOG
        log = Log(host.site / self.start.folder / name, host.masker, echo)
        if not (tree := host.interpreters.launch(call, lambda: self._should_end.is_set() or self._is_overdue())):
            command, values = compose(call.pieces, call.values)
            variables = {**host.variables, **values, **call.own_variables}
            tree = ProcessTree(
                command, call.folder, variables, f"{host.settings.environment}/{self.start.job}", keyboard
            )
        return tree, log

    def _recover(self) -> None:
        """What an evicted Pod said last is on the share, though the way to it went with that Pod."""
        if not self.start.predecessor or self._host.rank:
            return
        environment, job = self.start.predecessor
        path, offset, length = self._host.site / "environments" / environment / EVENTS, 0, 1
        with suppress(OSError, ProtocolError):
            while length:
                events, length = decode(read_if_present(path, offset, MAX_READ))
                offset += length
                own = (event for event in events if isinstance(event, Metrics) and event.job == job)
                if values := [value for event in own if not event.final for value in event.values]:
                    self._host.emit(Metrics(self.start.job, False, values, is_recovered=True))

    def _record(self, number: int, parameters: dict[str, Any] | None, phase: int) -> bytes:
        record = {
            "parameter_id": number,
            "parameter_source": "algorithm",
            "parameters": self._host.resolve(parameters),
            "parameter_index": phase,
        }
        return json.dumps(record).encode()

    def _await_exit(self, tree: ProcessTree) -> None:
        tree.process.wait()
        self._should_end.set()

    def _watch(self, log: Log) -> None:
        log_limit = self.start.log_limit
        while not self._should_end.wait(_POLL_SECONDS):
            self._forward()
            if self._is_overdue():
                self.stop("timeout")
            if log_limit and log.size > log_limit:
                raise ReportError(f"printed more than maxTrialLogSize, which is {log_limit / 2**20:g} MB")

    def _is_overdue(self) -> bool:
        return bool(self.start.timeout and time.monotonic() - self._phase_began > self.start.timeout)

    def _forward_the_rest(self, exit_code: int | None) -> None:
        while self._forward():
            pass
        if exit_code == 0 and not self._stop_cause and self._printed.latest and not self.has_final:
            self._host.emit(Metrics(self.start.job, True, [self._printed.latest]))

    def _forward(self) -> bool:
        records = self._printed.take() + self._metrics.read()
        self._reports += len(records)
        if self._reports > MAX_REPORTS:
            raise ReportError(f"reported more than the limit of {MAX_REPORTS:,} metrics")
        for kind, group in itertools.groupby(records, key=lambda record: record[0]):
            values = [value for _, value in group]
            if kind != "REQUEST_PARAMETER":
                self.has_final |= kind == "FINAL"
                self._host.emit(Metrics(self.start.job, kind == "FINAL", values))
            else:
                self._host.emit(ParameterRequest(self.start.job, values[-1], time.time()))
        return bool(records)

    @staticmethod
    def _catching(step: Callable[[Any], None], argument: Any) -> str:
        try:
            step(argument)
        except ReportError as error:
            return str(error)
        return ""


def _in_background(target: Callable[..., None], *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread
