"""The runner: it prepares one environment, then hosts trials until it is stopped or its lease runs out."""

from __future__ import annotations

import functools
import math
import os
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable

from .channel.file_channel import ChannelFiles, Lease
from .channel.wakeup import WakeupSocket
from .channel.websocket import WebSocketServer
from .codec import to_line
from .files import replace_file
from .folders.workspace import Workspace
from .gpus import GpuError, HostGpus, stable_fields
from .host import Host
from .jobs.job import Job
from .jobs.log import Masker
from .jobs.reuse import Interpreters
from .messages import (
    STATUS,
    STOP,
    Command,
    Dequeue,
    Ended,
    Event,
    GpuReport,
    Kill,
    Metrics,
    RunnerState,
    Settings,
    Start,
    Started,
    Status,
)
from .nodes import join_node_group, node_folder
from .preparation import (
    PreparationError,
    check_command,
    check_functions,
    check_python_path,
    install_standin,
    run_setup,
    standin_package,
    trial_variables,
)
from .secrecy import secrets_of_trials
from .signing import ForgeryError, Signer
from .virtualenv import provide_python

_TICK_SECONDS = 0.1
_SHARE_TICK_SECONDS = 0.5  # a cloud's file share counts each operation
_BEAT_SECONDS = 2.0


class JobQueue:
    """Jobs that wait for a slot, first come first served. The latest `Start` says how many may run at once."""

    def __init__(self) -> None:
        self._waiting: dict[str, Start] = {}
        self._seen: set[str] = set()
        self.running, self._slots = 0, math.inf

    @property
    def is_long(self) -> bool:
        """Whether every slot has its next trial, with one to spare."""
        return len(self._waiting) > self._slots

    def add(self, start: Start) -> None:
        """A repeated command adds no second job, but may bring another limit."""
        self._slots = start.slots or math.inf
        if start.job not in self._seen:
            self._seen.add(start.job)
            self._waiting[start.job] = start

    def remove(self, job: str) -> bool:
        """Whether it was waiting."""
        return self._waiting.pop(job, None) is not None

    def take_next(self) -> Start | None:
        if not self._waiting or self.running >= self._slots:
            return None
        self.running += 1
        return self._waiting.pop(next(iter(self._waiting)))

    def free_a_slot(self) -> None:
        self.running -= 1


def write_status(folder: Path, status: Status) -> None:
    status.host, status.python, status.time = socket.gethostname(), sys.version.split()[0], time.time()
    replace_file(folder / STATUS, to_line(vars(status)))


class Runner:
    def __init__(
        self, folder: Path, settings: Settings, scratch: Path, workspace: Workspace, given: Any, rank: int
    ) -> None:
        self._folder = folder
        self._own = node_folder(folder, rank)
        self._settings = settings
        self._workspace = workspace
        self._setup_variables = trial_variables(os.environ, given["env"], settings.path_prefix)
        variables = install_standin(self._setup_variables, scratch)
        masker = Masker(secrets_of_trials(os.environ, given, settings.origin, settings.withheld), settings.metrics)
        places = folder.parent.parent, workspace, scratch
        interpreters = Interpreters(settings.environment, self._emit)
        self._host = Host(settings, *places, variables, masker, self._emit, rank, given.get("terminal"), interpreters)
        self._node_group = join_node_group(folder, self._host)
        self._channel = ChannelFiles(
            folder, self._own, Signer(given["key"], settings.environment) if "key" in given else None
        )
        self._wakeup = WakeupSocket(scratch)
        self._lease = Lease(folder, settings.orphan_timeout)
        step = "installing the requirements" if settings.requirements else "checking the code"
        self._status = Status(
            RunnerState.STARTING,
            "running setupCommand" if settings.setup_command else step,
            wakeup_socket=self._wakeup.address,
        )
        self._socket: WebSocketServer | None = None
        if settings.websocket and not rank:  # a container's loopback is its own, and its user is not Airflow's
            self._socket = WebSocketServer(folder, self._wakeup.interrupt, 0o644 if settings.nodes else 0o600)
        self._status.port = self._socket.port if self._socket else None
        self._last_event = time.monotonic()
        self._has_unannounced_events = False
        self._gpus: HostGpus | None = None
        self._reported_gpus: list[Any] | None = None
        self._gpu_mutex = threading.Lock()
        self._jobs: dict[str, Job] = {}
        self._queue, self._queue_mutex = JobQueue(), threading.Lock()
        self._threads: list[threading.Thread] = []
        self._next_beat = 0.0
        self._ending = threading.Event()
        self._end = Status(RunnerState.STOPPED)

    def serve(self, address: str) -> Status:
        """Returns how the environment ended, once its trials are gone."""
        self._status.address = address
        self._spawn(self._prepare)
        next_announcement = 0.0
        while not self._ending.is_set():
            self._beat()
            try:
                self._read_commands()
            except ForgeryError as error:
                self.end(RunnerState.FAILED, str(error))
            except OSError as error:  # a share fails now and then, and the lease limits for how long it may
                print(error, file=sys.stderr)
            if self._lease.has_expired(self._is_busy()):
                self.end(RunnerState.STOPPED, f"no dispatcher renewed its lease for {self._settings.orphan_timeout:g}s")
            self._wakeup.wait(self._pause())
            if self._has_unannounced_events and time.monotonic() >= next_announcement:
                self._has_unannounced_events, next_announcement = False, time.monotonic() + _TICK_SECONDS
                self._wakeup.notify()
                if self._socket:
                    self._socket.announce_events()
        with self._queue_mutex:
            for job in list(self._jobs.values()):
                job.stop("shutdown")
        for thread in self._threads:
            while thread.is_alive():
                self._beat()
                thread.join(_TICK_SECONDS)
        self._host.interpreters.close()
        return self._end

    def end(self, state: RunnerState, reason: str) -> None:
        if not self._ending.is_set():
            self._end = Status(state, self._host.masker.mask_text(reason))
            self._ending.set()
            self._wakeup.interrupt()

    def _is_busy(self) -> bool:
        """Whether a trial runs that needs no dispatcher to go on. Rank 0 decides that for all nodes."""
        with self._queue_mutex:
            waiting = sum(job.awaits_parameters for job in list(self._jobs.values()))
            return bool(self._host.rank) or self._queue.running > waiting

    def _read_commands(self) -> None:
        if (self._folder / STOP).exists():
            self.end(RunnerState.STOPPED, "it was released")
        elif end := self._node_group.watch(self._jobs):
            self.end(end.state, end.reason)
        elif self._status.state == RunnerState.READY:
            for command in self._channel.receive():
                self._execute(command)

    def _pause(self) -> float:
        """Without a wake-up socket, it polls often just after an event, since that is when a command is likely."""
        if self._wakeup.has_clients or (self._socket and self._socket.is_connected):
            return _TICK_SECONDS
        longest = _SHARE_TICK_SECONDS if self._settings.nodes else _TICK_SECONDS
        return min(0.002 + (time.monotonic() - self._last_event) / 10, longest)

    def _prepare(self) -> None:
        try:
            check_python_path(self._settings.path_prefix)
            if self._settings.gpus_per_trial:
                gpus = HostGpus(self._settings, self._host.variables)
                gpus.check_enough()
                self._gpus = gpus
            self._workspace.create()
            python = provide_python(self._host, self._own, self._setup_variables, self._ending)
            self._host.variables = {**self._host.variables, **python}
            run_setup(self._host, self._own, {**self._setup_variables, **python}, self._ending)
            check_command(self._host)
            self._workspace.offer(standin_package(self._host.scratch))  # after set-up, which may package the code
            check_functions(self._host, self._own, self._ending)
        except (GpuError, PreparationError, OSError) as error:
            self.end(RunnerState.FAILED, f"on {socket.gethostname()}, {error}")
            return
        self._node_group.assemble(self._status, self._ending)
        if self._ending.is_set():
            return
        self._report_gpus()
        self._status.ready_since = time.time()
        self._status.state, self._status.reason, self._next_beat = RunnerState.READY, "", 0
        self._last_event = time.monotonic()
        self._wakeup.interrupt()

    def _beat(self) -> None:
        if time.monotonic() < self._next_beat:
            return
        self._next_beat = time.monotonic() + min(_BEAT_SECONDS, self._settings.orphan_timeout / 5)
        self._status.beat += 1
        if self._gpus:
            self._host.interpreters.release_gpus()
        self._report_gpus()
        with suppress(OSError):  # a full disk costs a beat, and so does a reader on Windows
            write_status(self._own, self._status)

    def _execute(self, command: Command) -> None:
        if isinstance(command, Start):
            with self._queue_mutex:
                self._queue.add(command)
            while first := self._next_job():
                self._spawn(functools.partial(self._work, first))
        elif isinstance(command, Kill):
            self._dequeue(command.job, "killed")
            if job := self._jobs.get(command.job):
                job.stop("killed")
        elif isinstance(command, Dequeue):
            self._dequeue(command.job, "dequeued")
        elif job := self._jobs.get(command.job):
            with suppress(FileNotFoundError):  # the job has just ended
                job.give(command)

    def _dequeue(self, name: str, cause: str) -> None:
        with self._queue_mutex:
            was_queued = self._queue.remove(name)
        if was_queued:
            self._emit(Ended(name, time.time(), cause))

    def _next_job(self, *, after_another: bool = False) -> Job | None:
        with self._queue_mutex:
            if after_another:
                self._queue.free_a_slot()
            if self._ending.is_set() or not (start := self._queue.take_next()):
                return None
            job = self._jobs[start.job] = self._node_group.make_job(start)
            return job

    def _work(self, job: Job | None) -> None:
        while job:
            self._run(job)
            job = self._next_job(after_another=True)

    def _run(self, job: Job) -> None:
        indices = job.start.gpus or ()
        if self._gpus and not self._gpus.acquire(indices):
            ended = Ended(job.start.job, time.time(), "declined")
            self._reported_gpus = None
        else:
            ended = job.run()
            if self._ending.is_set() and ended.cause == "exit":
                ended.cause = "shutdown"  # a machine that shuts down signals all its processes at once
            if self._gpus:
                self._gpus.release(indices)
        self._report_gpus()  # first, so that the next trial is placed by what is true now
        self._emit(ended)
        del self._jobs[job.start.job]
        job.clean_up()

    def _report_gpus(self) -> None:
        if not self._gpus:
            return
        with self._gpu_mutex:
            gpus = self._gpus.query()
            self._status.gpus = [vars(gpu) for gpu in gpus]
            if stable_fields(gpus) != self._reported_gpus:
                self._reported_gpus = stable_fields(gpus)
                self._emit(GpuReport(self._status.gpus))

    def _emit(self, event: Event) -> None:
        self._channel.send(event)
        if isinstance(event, Started):  # nothing waits for it, so it is announced with the next event or tick
            self._has_unannounced_events = True
            return
        self._last_event = time.monotonic()
        if self._queue.is_long and isinstance(event, (Metrics, Ended)):  # so that several share a commit
            self._has_unannounced_events = True
        else:
            self._wakeup.notify()
        if self._socket:
            self._socket.announce_events()

    def _spawn(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except Exception as error:  # a job whose end goes unreported would hold its slot for ever
                self.end(RunnerState.LOST, f"its runner failed: {error!r}")
                traceback.print_exc()

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
