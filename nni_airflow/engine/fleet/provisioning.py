"""Starts environments ahead of the dispatcher, which then adopts them."""

import re
import secrets
from dataclasses import replace

from nni_airflow.engine.fleet.variables import Lookup, resolve_variables
from nni_airflow.engine.stored.run import Run, Ticket
from nni_airflow.environments.base import EnvironmentService, StartError
from nni_airflow.environments.local import LocalService
from nni_airflow.spec.platforms.machines import LocalBlock

DEBUGGING = "local_debug"
"""The service that `--debug` uses in a run that exists. No stored plan has it."""


def environment_prefix(service: str) -> str:
    return f"{re.sub(r'[^a-z0-9]+', '-', service.lower())[:40]}-"


def new_environment_id(service: str) -> str:
    return environment_prefix(service) + secrets.token_hex(4)


def service_of(run: Run, name: str) -> EnvironmentService:
    """Also `DEBUGGING`, which is good only for stopping what a killed `--debug` has left."""
    if name in run.services or name != DEBUGGING:
        return run.services[name]
    block = LocalBlock.model_validate({"platform": "local"})
    service = LocalService(replace(next(iter(run.services.values())).assignment, block=block))
    service.name = name
    return service


def provision(run: Run, name: str, lookup: Lookup) -> Ticket:
    """Sees to it that the service `name` has an environment. Doing it twice starts one."""
    service = run.services[name]
    variables = resolve_variables(run.sweep, run.plan.source, lookup)
    state = run.read_state()
    candidates = [id for id, known in state.environments.items() if known.service == name and not known.retired_because]
    if earlier := run.unadopted(state).get(name):
        candidates.insert(0, earlier.environment)
    environment = candidates[0] if candidates else new_environment_id(name)
    try:
        status = service.status([environment]).get(environment)
        if status and status.has_ended:
            environment = new_environment_id(name)
        run.write_ticket(name, Ticket(environment))  # first, so that a crash leaves nothing unaccounted for
        service.start(environment, variables)
        ticket = Ticket(environment)
    except (StartError, OSError) as error:
        ticket = Ticket(environment, str(error))
    run.write_ticket(name, ticket)
    return ticket
