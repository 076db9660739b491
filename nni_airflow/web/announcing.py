"""Emits the Asset event of a version that the History tab has restored, without waiting for a run."""

from urllib.parse import unquote

from airflow.assets.manager import asset_manager
from airflow.models.asset import AssetModel
from airflow.utils.session import create_session
from sqlalchemy import select

from nni_airflow.config.loading import asset_of
from nni_airflow.engine.champion.describing import due_event, note_announced
from nni_airflow.engine.champion.registry import Registry
from nni_airflow.engine.stored.plan import Plan
from nni_airflow.engine.stored.run import Run
from nni_airflow.transport import open_storage

_ANNOUNCER = "the History tab"


def announce(latest_run: str, item: str) -> None:
    """If that run is deleted, or Airflow does not know the Asset yet, the next run emits the event."""
    if not (plan := Plan.read(storage := open_storage(latest_run))):
        return
    run = Run(storage, plan)
    name = asset_of(run.sweep, run.sweep.experiment_name or unquote(run.experiment.rpartition("/")[2]))
    registry = Registry(run.for_item(item).history)
    if not (event := due_event(registry, _ANNOUNCER)):
        return
    with create_session() as session:
        query = select(AssetModel).where(AssetModel.name == name).order_by(AssetModel.active.has().desc())
        asset = session.scalar(query.limit(1))
        is_emitted = asset and asset_manager.register_asset_change(asset=asset, extra=event, session=session)
    if is_emitted:
        note_announced(registry, event, _ANNOUNCER)
