"""Resolves a sweep's `env`. This happens when an environment starts, and the result is never stored."""

from collections.abc import Callable

from nni_airflow.environments.base import Variables
from nni_airflow.errors import InputError
from nni_airflow.spec import references
from nni_airflow.spec.fields import MASK
from nni_airflow.spec.loading import read_sweep
from nni_airflow.spec.references import Reference
from nni_airflow.spec.sweep import Sweep

Lookup = Callable[[Reference], str]
"""Gives the value of `$connections.ID.FIELD` or `$variables.KEY`, or raises InputError."""

_PUBLIC_FIELDS = ("host", "port", "schema", "conn_type")


def resolve_variables(sweep: Sweep, source: str, lookup: Lookup) -> Variables:
    """`source` is the sweep file, which has what was masked in the stored `sweep`."""
    variables = Variables()
    for name, text in sweep.env.items():
        if MASK in text:  # the runner knows such a secret as we did, by its name or its form
            text = read_sweep(source).sweep.env.get(name, "")
        pieces, found = references.split(text)
        value = pieces[0]
        for reference, piece in zip(found, pieces[1:], strict=True):
            try:
                resolved = lookup(reference)
            except InputError as error:
                raise InputError(f"{source}: env.{name}: {references.show(reference)}: {error}") from None
            if reference[0] == "variables" or reference[-1] not in _PUBLIC_FIELDS:
                variables.secrets.append(resolved)
            value += resolved + piece
        variables.env[name] = value
    return variables
