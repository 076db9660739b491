"""Starts environments ahead of the dispatcher, which then adopts them, and resolves the `env` that they get."""

import re
import secrets
from collections.abc import Callable

from nni_airflow.config import references
from nni_airflow.config.fields import MASK
from nni_airflow.config.references import Reference
from nni_airflow.config.source import Source
from nni_airflow.config.sweep import Sweep
from nni_airflow.engine.stored.run import Provisioned, Run
from nni_airflow.errors import InputError
from nni_airflow.platforms.base import EnvironmentService, StartError, Variables

Lookup = Callable[[Reference], str]
"""Gives the value of `$connections.ID.FIELD` or `$variables.KEY`, or raises InputError."""

_PUBLIC_FIELDS = ("host", "port", "schema", "conn_type")


def resolve_variables(sweep: Sweep, source: Source, lookup: Lookup) -> Variables:
    """The result is never stored. `source` is the sweep file, which has what was masked in the stored `sweep`."""
    variables = Variables()
    for name, text in sweep.env.items():
        if MASK in text:  # the runner knows such a secret as we did, by its name or its form
            if name not in (written := source.read().env):
                raise source.lacking(f"env.{name}")
            text = written[name]
        pieces, found = references.split(text)
        value = pieces[0]
        for reference, piece in zip(found, pieces[1:], strict=True):
            try:
                resolved = lookup(reference)
            except InputError as error:
                raise InputError(f"{source.file}: env.{name}: {references.show(reference)}: {error}") from None
            if reference[0] == "variables" or reference[-1] not in _PUBLIC_FIELDS:
                variables.secrets.append(resolved)
            value += resolved + piece
        variables.env[name] = value
    return variables


def environment_prefix(service: str) -> str:
    return f"{re.sub(r'[^a-z0-9]+', '-', service.lower())[:40]}-"


def new_environment_id(service: str) -> str:
    return environment_prefix(service) + secrets.token_hex(4)


def provision(run: Run, service: EnvironmentService, lookup: Lookup, *, outlives_task: bool = True) -> Provisioned:
    """Sees to it that the service has an environment. Doing it twice starts one.

    Unless what this process starts `outlives_task`, one that would end with it is only named, for dispatch to start.
    """
    name = service.name
    state = run.read_state()
    candidates = [id for id, known in state.environments.items() if known.service == name and not known.retired_because]
    if earlier := run.unadopted(state, [name]).get(name):
        candidates.insert(0, earlier.environment)
    environment = candidates[0] if candidates else new_environment_id(name)
    try:
        status = service.status([environment]).get(environment)
        if status and status.has_ended:
            environment, status = new_environment_id(name), None
        is_left = service.is_tied_to_starter and not outlives_task
        provisioned = Provisioned(environment, is_left_to_dispatch=is_left)
        if not status and not is_left:
            variables = resolve_variables(run.sweep, run.source, lookup)
            run.write_provisioned(name, provisioned)  # first, so that a crash leaves nothing unaccounted for
            service.start(environment, variables)
    except (StartError, OSError) as error:
        provisioned = Provisioned(environment, str(error))
    run.write_provisioned(name, provisioned)
    return provisioned
