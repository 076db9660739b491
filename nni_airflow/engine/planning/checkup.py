"""Finds out whether a sweep's machines work by starting an environment on each, and what dead runs have left."""

import os
import tempfile
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from nni_airflow.config.fields import format_duration
from nni_airflow.config.loading import SweepFile
from nni_airflow.engine.dispatch.closing import release
from nni_airflow.engine.dispatch.watches import ReadyWatch
from nni_airflow.engine.environments.provisioning import Lookup, provision
from nni_airflow.engine.environments.services import Services
from nni_airflow.engine.planning.planner import plan_run
from nni_airflow.engine.stored.addresses import address_of
from nni_airflow.engine.stored.catalogue import all_runs
from nni_airflow.engine.stored.run import Run
from nni_airflow.errors import SweepError
from nni_airflow.platforms.base import EnvironmentService, folder_of
from nni_airflow.runner.messages import LEASE, RunnerState, Status
from nni_airflow.transport import open_storage

_TOLERATED_SKEW = 15.0  # a status is a few seconds old


class Finding(NamedTuple):
    subject: str
    is_fine: bool
    text: str


def check_root(root: str, experiment: str) -> Finding:
    probe = f".probe-{uuid.uuid4().hex}"
    try:
        storage = open_storage(address_of(root, experiment))
        storage.check()
        storage.create(probe, b"")
        storage.remove(probe)
    except (OSError, SweepError) as error:
        fix = "Make it writable, or name another with --root, experimentWorkingDirectory or [nni] root."
        return Finding(root, False, f"{str(error).rstrip('.')}. {fix}")
    return Finding(root, True, "writable, and creates a file only if it is absent")


def check_services(file: SweepFile, lookup: Lookup, timeout: float, root: str = "") -> Iterator[Finding]:
    """Its run is made in `root` if that is a folder, since a cluster's nodes may see only that."""
    limits = {"start_timeout": timeout, "queue_timeout": timeout}
    file = replace(file, sweep=file.sweep.model_copy(update=limits | {"warm_start": False}))
    with tempfile.TemporaryDirectory(prefix=".doctor-", dir=root if os.path.isdir(root) else None) as scratch:
        run = plan_run(file, scratch, "doctor")
        services = Services(run)
        try:
            with ThreadPoolExecutor(32) as pool:
                yield from pool.map(lambda service: _check_service(run, service, lookup), services.values())
        finally:
            services.disconnect()
            release(run, "The check is over.")


def _check_service(run: Run, service: EnvironmentService, lookup: Lookup) -> Finding:
    provision(run, service, lookup)
    name, watch = service.name, ReadyWatch(run, service.name)
    while not watch.poll():
        time.sleep(0.3)
    watch.close()
    if (status := watch.status).state != RunnerState.READY:
        return Finding(name, False, status.reason)
    if abs(skew := status.time - time.time()) > _TOLERATED_SKEW:
        how = f"{abs(skew):.0f} s {'ahead of' if skew > 0 else 'behind'} this machine's"
        return Finding(name, False, f"its clock is {how}, so trials' times will be off. Turn on NTP on both.")
    return Finding(name, True, f"reachable and writable, with {_equipment(status)}; its clock agrees")


def _equipment(status: Status) -> str:
    gpus = [f"{gpu['name']} ({gpu['memory_free']} MB free)" for gpu in status.gpus]
    return ", ".join([f"Python {status.python}", *gpus])


class Leftover(NamedTuple):
    run: Run
    environments: list[str]
    quiet_for: float

    def __str__(self) -> str:
        quiet = format_duration(round(self.quiet_for))
        return (
            f"has had no dispatcher for {quiet}, and has left {', '.join(self.environments) or 'no record of its end'}"
        )


def find_leftovers(root: str, experiment: str) -> Iterator[Leftover | Finding]:
    """A finding is about a run that cannot be read, or whose trials go on."""
    for run in all_runs(root, experiment):
        try:
            state = run.read_state()
        except SweepError as error:
            yield Finding(f"the run {run.plan.run_id}", False, str(error))
            continue
        services = Services(run)
        open_ones = {id: environment.service for id, environment in state.environments.items()}
        open_ones |= {
            provisioned.environment: service for service, provisioned in run.unadopted(state, services).items()
        }
        if not open_ones and (state.status != "RUNNING" or not state.epoch):
            continue
        renewals = (_last_renewal(run, services.of_open_environment(service), id) for id, service in open_ones.items())
        quiet_for = time.time() - max(state.heard_at, run.plan.created, *renewals)
        # Until its leases have ended, a dispatch task that waits for a worker slot could still adopt it all.
        seconds = run.sweep.orphan_timeout + (0 if state.epoch else run.sweep.start_timeout)
        if quiet_for > seconds and state.is_deferred and _has_a_runner(services, open_ones):
            waited = f"has waited {format_duration(round(quiet_for))} for Airflow, as in a paused DAG"
            yield Finding(f"the run {run.plan.run_id}", False, f"{waited}. Unpause it, or use `nni-airflow stop`.")
        elif run.is_over(state) or quiet_for > seconds:
            yield Leftover(run, list(open_ones), quiet_for)
        services.disconnect()


def _has_a_runner(services: Services, environments: dict[str, str]) -> bool:
    with suppress(OSError):
        statuses = (services.of_open_environment(name).status([id]).get(id) for id, name in environments.items())
        return any(status and not status.has_ended for status in statuses)
    return False


def _last_renewal(run: Run, service: EnvironmentService, environment: str) -> float:
    """While a dispatcher is deferred, only its leases show that the run is looked after."""
    try:
        lease = service.site_of(environment).read(f"{folder_of(environment)}/{LEASE}")
    except OSError:  # out of reach from here, which is no sign of death
        return time.time() if run.read_state().is_deferred else 0
    with suppress(ValueError):
        return int((lease or b"0").split()[0]) / 1e9
    return 0
