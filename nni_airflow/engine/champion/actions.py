"""What users do to a champion by hand. Each action is an entry of the registry, with who did it and when."""

import time
from collections.abc import Callable

from nni_airflow.engine.champion import files
from nni_airflow.engine.champion.describing import find_version
from nni_airflow.engine.champion.entries import Entry, Signature, Version
from nni_airflow.engine.champion.registry import FEWEST_KEPT, Registry
from nni_airflow.errors import InputError


def restore(registry: Registry, number: int, by: str, *, and_pin: bool = False) -> None:
    """Makes that version's model and settings the next version. A pin passes on to it."""

    def restoring(latest: Entry) -> Entry:
        old, standing = find_version(registry, latest, number), find_version(registry, latest)
        # Format 1 left no trace of an empty output. If the champion has no files either, none have been lost.
        has_never_had_files = old.record is None and not _has_a_model_file(registry, standing)
        if not registry.has_files(old, latest) and not has_never_had_files:
            raise InputError(
                f"Version {number} cannot be restored, because its files were removed. With keepRuns, only that many "
                f"of the latest versions keep theirs, and at least {FEWEST_KEPT}. `nni-airflow history` shows which."
            )
        files.ensure_folder(registry.storage, old.output)
        reason = f"{by} restored version {number}."
        version = old.but(
            number=latest.versions + 1, change="restored", restored_from=number, contest={"reason": reason}
        )
        score = old.score.for_objective(latest.score) if latest.score.metric else old.score
        changes = {"version": version, "versions": version.number, "score": score, "is_retired": False}
        now = time.time()
        pin = Signature(by=by, at=now) if and_pin else latest.pin
        folders = latest.kept_folders and [*latest.kept_folders, old.folder]
        return latest.followed_by("restored", by=by, pin=pin, restored_at=now, kept_folders=folders, **changes)

    _append(registry, restoring, despite_damage=True)


def pin(registry: Registry, by: str) -> None:
    """Later runs still hold their contests, and change nothing."""
    signature = Signature(by=by, at=time.time())
    _append(registry, lambda latest: latest.followed_by("pinned", by=by, pin=signature, is_retired=False))


def unpin(registry: Registry, by: str) -> None:
    if registry.latest().pin:
        _append(registry, lambda latest: latest.followed_by("unpinned", by=by, pin=None))


def retire(registry: Registry, by: str) -> None:
    """The champion is served until the next contest, whose best challenger replaces it without having to beat it."""

    def retiring(latest: Entry) -> Entry:
        if latest.pin:
            raise InputError(f"{latest.pin.by} has pinned the champion. To retire it, unpin it first.")
        return latest.followed_by("retired", by=by, is_retired=True)

    _append(registry, retiring)


def _has_a_model_file(registry: Registry, version: Version) -> bool:
    folders = [version.output, *(ancestor["output"] for ancestor in version.ancestors.values())]
    return any(files.listing(registry.storage, folder) for folder in folders)


def _append(registry: Registry, following: Callable[[Entry], Entry], *, despite_damage: bool = False) -> None:
    while True:
        latest = registry.latest(despite_damage=despite_damage)
        find_version(registry, latest)
        if registry.append(following(latest)):
            return
