"""A sweep's champion, for whatever serves or deploys it."""

import os
from typing import Any

from nni_airflow.errors import InputError, SweepError, brief


def load_champion(
    name: str, root: str | os.PathLike[str] | None = None, *, version: int | None = None
) -> dict[str, Any]:
    """The champion of the experiment `name`, with the keys of a summary's `champion`. Its files are in `output`.

    `root` is the results root, a path or an object store's URL; by default, Airflow's `[nni] root`. With `version`,
    it gives that one in place of the one that stands. Raises InputError if there is none.
    """
    from nni_airflow.engine.champion.describing import describe_version
    from nni_airflow.engine.champion.registry import Registry
    from nni_airflow.engine.stored.addresses import address_of
    from nni_airflow.engine.stored.history import history_in
    from nni_airflow.spec.fields import absolute_address

    if not isinstance(name, str) or not name:
        raise InputError(f"load_champion: {brief(name)} is not an experiment's name. Give its experimentName.")
    if version is not None and type(version) is not int:
        raise InputError(f"load_champion: version: {brief(version)} is not a whole number. Write it like version=3.")
    if root is None:
        from nni_airflow.settings import default_root

        root = default_root()
    history = history_in(address_of(absolute_address(str(root)), name))
    champion = describe_version(Registry(history), version)
    if version is None and champion["record"] and not champion["output"]:
        raise SweepError(
            f"The files of version {champion['version']} are missing from {history.storage.address('outputs')}. "
            "Put them back, or restore another version: nni-airflow champion FILE --restore N."
        )
    return champion
