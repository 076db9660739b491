"""Tells Airflow of the champion's new versions, as events of its Asset."""

from typing import TYPE_CHECKING

from airflow.sdk import AssetAlias, BaseOperator, Context

from nni_airflow.compat import emit_asset_event
from nni_airflow.config.loading import asset_of

if TYPE_CHECKING:
    from nni_airflow.engine.stored.run import Run


def outlets_for(asset: str | None) -> list[AssetAlias]:
    """An Asset among the outlets would get an event from every run. Through an alias, only a new version makes one."""
    return [AssetAlias(f"{asset} promotions")] if asset else []


def announce(operator: BaseOperator, context: Context, run: "Run", asset: str, *, only_a_restore: bool = False) -> None:
    from nni_airflow.engine.champion.describing import due_event, note_announced
    from nni_airflow.engine.champion.registry import Registry

    if not run.owns_history:
        return
    # Where the default name was taken, only plan has found out which name the sweep has.
    name = run.sweep.experiment_name
    asset, announcer = (name and asset_of(run.sweep, name)) or asset, f"{operator.task_id} {run.plan.run_id}"
    for one in run.each_item():
        registry = Registry(one.history)
        event = due_event(registry, announcer, own_run_id=run.plan.run_id)
        if event and (event["change"] == "restored" or not only_a_restore):
            emit_asset_event(operator, context, asset, event, is_one_of_many=bool(one.item))
            note_announced(registry, event, announcer)
            champion = f"the champion of {one.item}" if one.item else "the champion"
            operator.log.info("Version %d of %s is announced on the Asset %s.", event["version"], champion, asset)
