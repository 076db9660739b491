"""What the engine is given from Airflow: the `[nni]` settings, connections and variables."""

from nni_airflow.compat import AirflowNotFoundException, ask_airflow, conf, get_connection, get_variable
from nni_airflow.config.fields import absolute_address
from nni_airflow.config.references import Reference, as_text
from nni_airflow.errors import InputError, suggest
from nni_airflow.provider import DEFAULTS

_CONNECTION_FIELDS = ("host", "port", "login", "password", "schema", "conn_type", "extra")


def setting(name: str) -> str:
    return str(conf.get("nni", name, fallback=None) or DEFAULTS[name])


def default_root() -> str:
    return absolute_address(setting("root"))


def lookup(reference: Reference) -> str:
    """The value of `$variables.KEY` or `$connections.ID.FIELD`. A key of the connection's extra is a field too."""
    root, *path = reference
    if root == "variables":
        value = get_variable(".".join(path))
        if value is None:
            raise InputError("Airflow has no such variable. Add it under Admin, Variables, or set AIRFLOW_VAR_<KEY>.")
        return as_text(value)
    *names, field = path
    try:
        connection = get_connection(".".join(names))
    except AirflowNotFoundException:
        raise InputError(
            "Airflow has no such connection. Add it under Admin, Connections, or set AIRFLOW_CONN_<ID>."
        ) from None
    extra = ask_airflow(lambda: connection.extra_dejson)  # reading it tells Airflow what to mask
    fields = extra | {name: getattr(connection, name) for name in _CONNECTION_FIELDS}
    if fields.get(field) is None:
        present = [name for name, value in fields.items() if value is not None]
        raise InputError(f"the connection has no {field}. {suggest(field, present)}")
    return as_text(fields[field])
