"""One trial process, from its start to the event that says how it ended."""

from __future__ import annotations

import itertools
import os
import shutil
import subprocess
import threading
import time
from contextlib import suppress
from typing import Any, Callable

from .call import Call
from .files import read_if_present
from .host import Host
from .interpreter import Interpreter
from .messages import (
    EVENTS,
    MAX_READ,
    NODE_LOG,
    TRIAL_LOG,
    TRIAL_OUTPUT,
    Ended,
    Metrics,
    NewParameters,
    ParameterRequest,
    ProtocolError,
    Start,
    Started,
    decode,
)
from .output import Log
from .process import Process
from .reports import MAX_REPORTS, MetricsFile, PrintedMetrics, ReportError
from .sys_dir import SysDir
from .system import ProcessTree, compose, describe_exit

_POLL_SECONDS = 0.025


class Job:
    def __init__(self, start: Start, host: Host) -> None:
        self.start = start
        self._host = host
        self._sys_dir = SysDir(start.job, host)
        self._metrics = MetricsFile(self._sys_dir.metrics, host.masker.mask_text)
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
            self._sys_dir.add_phase(answer.number, answer.parameters, answer.phase)

    def run(self) -> Ended:
        """Blocks until no process of this job is left."""
        host = self._host
        try:
            call = self._prepare()
            name, echo = (
                NODE_LOG.format(host.rank) if host.rank else TRIAL_LOG,
                host.terminal[1] if host.terminal else None,
            )
            log = Log(host.site / self.start.folder / name, host.masker, echo, self._printed.feed)
            process = self._launch(call, log)
        except (OSError, ValueError) as error:
            return Ended(self.start.job, time.time(), "broken", problem=f"could not be started: {error}")
        self._phase_began = time.monotonic()  # an interpreter's imports are not this trial's own time
        host.emit(Started(self.start.job, time.time()))
        self._recover()
        problem = self._catching(self._watch, log)
        problem = problem or (self._catching(self._forward_the_rest, None) if self._stop_cause else "")
        had_final = self.has_final  # the signal may then fall into the saving of its model
        code = process.end(host.settings.grace_period)
        if isinstance(process, Interpreter):
            host.interpreters.give_back(process, call, code, was_stopped=bool(problem or self._stop_cause))
        log.close()
        problem = problem or self._catching(self._forward_the_rest, code)
        host.interpreters.note_duration(call, time.monotonic() - self._phase_began)
        cause = "broken" if problem else self._stop_cause or "exit"
        problem, is_orderly = problem or describe_exit(code or 0), code == 0 and not had_final
        return Ended(self.start.job, time.time(), cause, code, problem, log.tail(), is_orderly)

    def clean_up(self) -> None:
        self._sys_dir.give_back()

    def _prepare(self) -> Call:
        start, host = self.start, self._host
        output = host.site / start.folder / TRIAL_OUTPUT
        os.makedirs(output, exist_ok=True)
        self._sys_dir.fill(start.number, start.parameters)
        parts = start.commands[host.role]
        given = [host.variables[v["variable"]] if isinstance(v, dict) else host.resolve(v) for v in parts[1::2]]
        code = host.code
        if host.settings.copies_code:
            code = shutil.copytree(host.code, self._sys_dir.path / "code", symlinks=True)
        variables = {
            "NNI_PLATFORM": "local",  # with REUSE_MODE=false, every NNI version then uses the metrics file
            "REUSE_MODE": "false",
            "MULTI_PHASE": "true",
            "NNI_SYS_DIR": str(self._sys_dir.path),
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

    def _launch(self, call: Call, log: Log) -> Process | Interpreter:
        host, listeners = self._host, (log.feed, self._should_end.set)
        if shared := host.interpreters.launch(
            call, *listeners, lambda: self._should_end.is_set() or self._is_overdue()
        ):
            return shared
        command, values = compose(call.pieces, call.values)
        variables, owner = (
            {**host.variables, **values, **call.own_variables},
            f"{host.settings.environment}/{self.start.job}",
        )
        keyboard = host.terminal[0] if host.terminal else subprocess.DEVNULL
        return Process(ProcessTree(command, call.folder, variables, owner, keyboard), *listeners)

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
