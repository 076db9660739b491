"""Who made a run, and who owns a history, also one that was stored before owners were recorded."""

import itertools
from collections.abc import Iterator
from contextlib import suppress

from nni_airflow.engine.stored.addresses import folder_name
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.history import history_in
from nni_airflow.engine.stored.owners import Owner, Ownership, group_of
from nni_airflow.engine.stored.plan import Plan
from nni_airflow.errors import SweepError
from nni_airflow.transport import open_storage
from nni_airflow.transport.storage import Storage

OWNER = "owner.txt"
_RUNS_THAT_TELL_THE_OWNER = 10


def maker_of(storage: Storage, plan: Plan) -> Owner:
    words = (storage.read(OWNER) or b"").decode().split(" ", 3)
    return Owner(plan.source, words[0], group_of(words[1])) if len(words) == 4 else Owner(plan.source)


def ownership_in(experiment: str) -> Ownership | None:
    """Where none is recorded, the owner is whoever made most of the last runs. DAGs go before files."""
    if recorded := history_in(experiment).ownership():
        return recorded
    if not (makers := list(itertools.islice(_makers_in(experiment), _RUNS_THAT_TELL_THE_OWNER))):
        return None
    busiest = max(reversed(makers), key=lambda maker: (bool(maker.dag_id), sum(map(maker.is_now, makers))))
    return Ownership(next(filter(busiest.is_now, makers)))


def pass_on(experiment: str, records: int, before: Ownership | None, owner: Owner) -> bool:
    """Records `owner`. False if there are no longer just so many `records`."""
    history = history_in(experiment)
    if before and not records:
        before = _in_full(experiment, before.owner)
    ownership = before.passed_to(owner) if before else Ownership(owner)
    if ownership.foreign:
        own = {number for number, maker in _promoters(experiment) if maker.is_now(owner)}
        ownership = Ownership(owner, ownership.former, [number for number in ownership.foreign if number not in own])
    return history.record_owner(records + 1, ownership)


def _in_full(experiment: str, owner: Owner) -> Ownership:
    """Whoever had stopped before the owner began is that sweep under an earlier name. Any other is another sweep."""
    makers = list(_makers_in(experiment))
    began = max((place for place, maker in enumerate(makers) if maker.is_now(owner)), default=len(makers))
    beside = set(makers[:began])
    earlier = [maker for maker in dict.fromkeys(makers[began + 1 :]) if not any(map(maker.is_now, beside))]
    known = Ownership(owner, earlier)
    foreign = [
        number
        for number, maker in _promoters(experiment)
        if not known.covers(maker) and (maker.dag_id or not maker.has_file_of(owner))
    ]
    return Ownership(owner, earlier, foreign)


def _makers_in(experiment: str) -> Iterator[Owner]:
    """Of each run, the latest first."""
    entries = history_in(experiment).run_folders()
    return filter(None, (_maker_in(experiment, folder, entry) for folder, entry in entries))


def _promoters(experiment: str) -> Iterator[tuple[int, Owner]]:
    history = history_in(experiment)
    for number, entry in history.latest_first(history.champions):
        if maker := _maker_in(experiment, folder_name(entry["version"]["runId"]), entry["version"]):
            yield number, maker


def _maker_in(experiment: str, folder: str, record: Json) -> Owner | None:
    storage = open_storage(f"{experiment}/{folder}")
    with suppress(SweepError):
        if plan := Plan.read(storage):
            return maker_of(storage, plan)
    return Owner(None, record["dagId"], None) if record["dagId"] else None
