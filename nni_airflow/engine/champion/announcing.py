"""Which versions Airflow has been told of. A restore from the command line leaves that to the DAG's next run."""

from nni_airflow.engine.champion.describing import describe_version, event_extra
from nni_airflow.engine.champion.registry import Registry
from nni_airflow.engine.stored.format import Json


def due_event(registry: Registry, announcer: str, *, own_run_id: str | None = None) -> Json | None:
    """The `extra` of the Asset event for the standing version, unless someone else has emitted that.

    A task's events count only if the task succeeds. So an announcer gets the same event again when it is retried.
    """
    if not (version := registry.latest().version):
        return None
    if version.record is None and version.change != "restored":  # format 1, whose runs announced their own
        is_due = version.run_id == own_run_id
    else:
        is_due = registry.storage.read(_mark(version.number)) in (None, announcer.encode())
    described = describe_version(registry) if is_due else None
    return event_extra(registry, described) if described and described["version"] == version.number else None


def note_announced(registry: Registry, event: Json, announcer: str) -> None:
    registry.storage.write(_mark(event["version"]), announcer.encode())


def _mark(version: int) -> str:
    return f"announced/{version:06}"
