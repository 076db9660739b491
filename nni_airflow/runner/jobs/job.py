"""One trial process, from its start to the event that says how it ended."""

from __future__ import annotations

import itertools
import re
import signal
import subprocess
import threading
import time
from contextlib import suppress
from typing import Callable

from ..files import read_if_present
from ..host import Host
from ..messages import (
    EVENTS,
    LINKS_VARIABLE,
    MAX_READ,
    NODE_LOG,
    TRIAL_LOG,
    TRIAL_SOFTWARE,
    Answer,
    Ended,
    Metrics,
    NewParameters,
    ParameterRequest,
    ProtocolError,
    Start,
    Started,
    decode,
)
from ..metrics.job_reports import JobReports
from ..metrics.logged import LoggedMetrics, describe_files
from ..metrics.ranks import RankOutputs, variables_for_ranks
from ..metrics.reports import OPTUNA_RECORDS, Report, ReportError, UnfairError
from ..system.current import ProcessTree, Script, compose, describe_exit
from .call import Call
from .interpreter import Interpreter
from .job_files import JobFiles, Kept, SysDir
from .log import Log
from .process import Process, ProcessScan
from .questions import Questions

_POLL_SECONDS, _SHORTEST_POLL = 0.025, 0.001
_SHUTDOWN_SECONDS = 2.0  # how much later than its trial a shutdown may signal the runner
_KILLED_BY_SIGTERM = (-signal.SIGTERM, 128 + signal.SIGTERM)  # as Python and a shell give it
_DRAIN_SECONDS = 1.0
_SHORT_LOG = 8192  # bytes


class Job:
    def __init__(self, start: Start, host: Host) -> None:
        self.start = start
        self._host = host
        self._sys_dir = SysDir(start.job, host)
        self._inherited = {**host.variables, **start.variables}
        self._reports = JobReports(self._sys_dir.metrics, start.patterns, self._mask, self._inherited)
        self._rank_outputs = RankOutputs(self._sys_dir.path)
        self._questions = Questions(start.job, self._sys_dir.path)
        self._has_final = self._has_reported = self._is_unfair = False
        self._last_report: object = None
        self._script: Script | None = None
        self._scan: ProcessScan
        self._files: JobFiles
        self._phase = self._asked_for = 0
        self._phase_began = time.monotonic()
        self._stop_cause: str | None = None
        self._should_end = threading.Event()
        self._shutdown = threading.Event()
        self._shutdown_deadline = 0.0

    def stop(self, cause: str) -> None:
        if cause == "shutdown":
            self._shutdown.set()
        if not self._should_end.is_set():
            self._stop_cause = cause
            self._should_end.set()

    @property
    def awaits_parameters(self) -> bool:
        return self._asked_for > self._phase or self._questions.awaits_a_value

    def give(self, answer: NewParameters | Answer) -> None:
        if isinstance(answer, Answer):
            self._questions.take(answer)
        elif answer.phase > self._phase and not self._should_end.is_set():  # its folder may be another's by now
            self._phase = answer.phase
            if answer.parameters is not None:
                self._phase_began, self._has_final = time.monotonic(), False
                self._reports.begin_phase()
                self._files.begin_phase(answer.phase)
            self._sys_dir.add_phase(answer.number, self._files.resolve(answer.parameters), answer.phase)

    def run(self) -> Ended:
        """Blocks until no process of this job is left."""
        host = self._host
        try:
            call = self._prepare()
            name, echo = (
                NODE_LOG.format(host.rank) if host.rank else TRIAL_LOG,
                host.terminal[1] if host.terminal else None,
            )
            log = Log(host.site / self.start.folder / name, host.masker, echo)
            process = self._launch(call, log)
        except (OSError, ValueError) as error:
            return Ended(self.start.job, time.time(), "broken", problem=f"could not be started: {error}")
        self._phase_began = time.monotonic()  # an interpreter's imports are not this trial's own time
        host.emit(Started(self.start.job, time.time()))
        self._recover()
        self._scan = ProcessScan(process.tree, self._inherited)
        problem = self._catching(lambda: self._watch(log))
        problem = problem or (self._catching(self._forward_all) if self._stop_cause else "")
        # The signal may then fall into the saving of its model.
        had_final, self._has_reported = self._has_final or self._reports.holds_a_final, False
        code = self._end(process)
        if isinstance(process, Interpreter):
            host.interpreters.give_back(process, call, code, was_stopped=bool(problem or self._stop_cause))
        while lines := self.start.patterns and self._rank_outputs.take(is_last=True):
            log.insert(lines)
        log.close()
        problem = problem or self._catching(lambda: self._forward_the_rest(code))
        kept = self._files.end(has_succeeded=code == 0)
        problem = problem or kept.problem
        cause = "broken" if problem else self._stop_cause or "exit"
        problem, is_orderly = problem or describe_exit(code or 0), code == 0 and self._has_reported and not had_final
        ended = Ended(self.start.job, time.time(), cause, code, problem, log.tail(), is_orderly, *kept[:2])
        ended.is_unfair = self._is_unfair or kept.is_unfair
        with suppress(OSError):
            if self.start.sends_log and log.path.stat().st_size <= _SHORT_LOG:
                ended.log = log.path.read_bytes().decode("latin-1")
        if cause == "exit" and code == 0 and self._questions.pruned is not None:
            ended.cause, ended.problem = "pruned", self._questions.pruned
        elif cause == "exit" and code == 0 and not self._has_final:
            ended.written = describe_files(self._files.output, host.masker.mask_text)
        # SIGTERM kills a process that has no handler, so any other trial has certainly ended by itself.
        if cause == "exit" and (self._scan.handles_sigterm or code in _KILLED_BY_SIGTERM) and self._await_shutdown():
            ended.cause = "shutdown"
        return ended

    def clean_up(self) -> None:
        self._sys_dir.give_back()

    def _mask(self, reported: str) -> str:
        if (masked := self._host.masker.mask_text(reported)) != reported:
            self._host.advise(
                "A trial has reported text that holds a secret, and it is stored with *** in that place. If that is "
                "by chance, as with the password test and the metric test_acc, change the secret in env or .env."
            )
        return masked

    def _prepare(self) -> Call:
        start, host = self.start, self._host
        files = self._files = JobFiles(start, host)
        self._sys_dir.fill(start.number, files.resolve(start.parameters), start.call)
        self._reports.logged = LoggedMetrics(start.metric_files, [files.folder.path, files.output], self._mask)
        parts = start.commands[host.role]
        given = [host.variables[v["variable"]] if isinstance(v, dict) else files.resolve(v) for v in parts[1::2]]
        variables = {
            "NNI_PLATFORM": "local",  # with REUSE_MODE=false, every NNI version then uses the metrics file
            "REUSE_MODE": "false",
            "MULTI_PHASE": "true",
            "NNI_SYS_DIR": str(self._sys_dir.path),
            "NNI_OUTPUT_DIR": str(files.output),
            "NNI_CODE_DIR": str(files.folder.path),
            "NNI_EXP_ID": host.settings.experiment,
            "NNI_TRIAL_JOB_ID": f"{host.settings.experiment}_{start.number}",
            "NNI_TRIAL_SEQ_ID": str(start.number),
            **start.variables,
        }
        if start.patterns and not re.search(r"\bRANK=", "".join(parts[::2])):  # the user's may be a LoRA's rank
            variables.update(variables_for_ranks(self._inherited))
        if start.records_software and not host.rank:
            variables["NNI_AIRFLOW_SOFTWARE"] = str(host.site / start.folder / TRIAL_SOFTWARE)
        if files.folder.has_large_files:
            variables[LINKS_VARIABLE] = "1"
        if start.gpus is not None:
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, start.gpus))
            variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # the order that NVML numbers them in
        return Call(start.reuse, tuple(parts[::2]), given, files.folder.path, host.variables, variables)

    def _launch(self, call: Call, log: Log) -> Process | Interpreter:
        def on_output(chunk: bytes) -> None:
            self._reports.feed(chunk)
            log.feed(chunk)

        host, listeners = self._host, (on_output, self._should_end.set)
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
        self._script = Script(command, self._sys_dir.failure, log.path)
        return Process(ProcessTree(self._script.text, call.folder, variables, owner, keyboard), *listeners)

    def _end(self, process: Process | Interpreter) -> int | None:
        """Returns the exit code of the program that failed, or else of the last."""
        failure = self._script.failure() if self._script else None  # first, since our own signal fails programs too
        if failure and isinstance(process, Process):
            process.await_output(_DRAIN_SECONDS)  # its last words may still be on their way through `tee`
        if not self._stop_cause and process.exit_code in _KILLED_BY_SIGTERM:
            self._await_shutdown()  # if all have had that signal, a second would cut into the saving of a checkpoint
        code = process.end(self._host.settings.grace_period)
        return failure or (self._script.exit_code(code) if self._script else code)

    def _await_shutdown(self) -> bool:
        """Whether the runner has been told to end too. All calls together wait only once."""
        self._shutdown_deadline = self._shutdown_deadline or time.monotonic() + _SHUTDOWN_SECONDS
        return self._shutdown.wait(self._shutdown_deadline - time.monotonic())

    def _recover(self) -> None:
        """Sends an evicted Pod's last metrics. They are on the share, but the dispatcher read that through the Pod."""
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
        log_limit, has_reported = self.start.log_limit, False
        while not self._should_end.wait(self._pause()):
            self._questions.pass_answers_on()
            records = self._reports.take() or []
            self._scan.update(at_once=bool(records) and not has_reported)  # it is set up by its first report
            has_reported |= bool(records)
            self._forward(records)
            if self.start.patterns:
                log.insert(self._rank_outputs.take())
            if self._is_overdue():
                self.stop("timeout")
            if log_limit and log.size > log_limit:
                raise ReportError(f"printed more than maxTrialLogSize, which is {log_limit / 2**20:g} MB")

    def _pause(self) -> float:
        """Just after a question, its answer or the next question is likely."""
        return min(_SHORTEST_POLL + (time.monotonic() - self._questions.last_asked) / 20, _POLL_SECONDS)

    def _is_overdue(self) -> bool:
        return bool(self.start.timeout and time.monotonic() - self._phase_began > self.start.timeout)

    def _forward_all(self) -> None:
        while (records := self._reports.take()) is not None:
            self._forward(records)

    def _forward_the_rest(self, exit_code: int | None) -> None:
        self._reports.close(has_succeeded=exit_code == 0)
        self._forward_all()
        self._forward(self._reports.release())
        if exit_code == 0 and (self._has_reported or not self._stop_cause):
            apart = self._rank_outputs.files if self.start.patterns else []
            self._forward(self._reports.conclude(len(self._scan.ranks) + 1, apart, has_final=self._has_final))

    def _forward(self, records: list[Report]) -> None:
        for kind, group in itertools.groupby(records, key=lambda record: record.kind):
            values = [record.value for record in group]
            if kind in OPTUNA_RECORDS:
                for event in self._questions.events_for(kind, values):
                    self._host.emit(event)
            elif kind != "REQUEST_PARAMETER":
                self._has_final |= kind == "FINAL"
                # A progress bar that is drawn once more has nothing new to say.
                self._has_reported |= kind == "FINAL" or values[-1] != self._last_report
                self._last_report = values[-1]
                self._host.emit(Metrics(self.start.job, kind == "FINAL", values))
                if kind == "FINAL" and self.start.call is not None:
                    self._files.keep_result(values[-1])
            elif not self._shutdown.is_set():  # a request would have its last phase scored as finished
                self._ask(values[-1])

    def _ask(self, phase: int) -> None:
        try:
            kept = self._files.keep_phase() if self._has_final else Kept()
        except OSError as error:
            raise ReportError(f"wrote files that could not be kept: {error}") from None
        if kept.problem:
            raise UnfairError(kept.problem)
        self._asked_for = phase
        self._host.emit(ParameterRequest(self.start.job, phase, time.time(), kept.output, kept.has_written))

    def _catching(self, step: Callable[[], None]) -> str:
        try:
            step()
        except ReportError as error:
            self._is_unfair = isinstance(error, UnfairError)
            return str(error)
        return ""
