import asyncio
from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent

from nni_airflow.compat import ask_airflow_through_this_loop
from nni_airflow.engine.dispatch.watches import WATCHES, Watch
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.run import Run
from nni_airflow.errors import SweepError
from nni_airflow.settings import setting


class WatchTrigger(BaseTrigger):
    """Polls one of the engine's watches. Restarting it, or the whole triggerer, stops nothing."""

    def __init__(self, address: str, watch: str, arguments: dict[str, Any]) -> None:
        super().__init__()
        self.address = address
        self.watch = watch
        self.arguments = arguments
        self._watch: Watch | None = None

    def serialize(self) -> tuple[str, dict[str, Any]]:
        fields = {"address": self.address, "watch": self.watch, "arguments": self.arguments}
        return "nni_airflow.sensors.trigger.WatchTrigger", fields

    async def run(self) -> AsyncIterator[TriggerEvent]:
        ask_airflow_through_this_loop()
        interval = float(setting("poll_interval"))
        while not (event := await asyncio.to_thread(self._poll)):
            await asyncio.sleep(min(interval, self._watch.run.sweep.orphan_timeout / 5) if self._watch else interval)
        yield TriggerEvent(event)

    async def cleanup(self) -> None:
        if self._watch:
            await asyncio.to_thread(self._watch.close)

    def _poll(self) -> dict[str, Any] | None:
        try:
            self._watch = self._watch or WATCHES[self.watch](Run.open(self.address), **self.arguments)
            outcome = self._watch.poll()
        except SweepError as error:
            return {"error": f"In the triggerer: {error}"}
        except OSError as error:  # storage comes back, and the task's timeout ends a wait that it does not
            self.log.warning("The run cannot be read just now: %s", error)
            return None
        return None if outcome is None else {"outcome": outcome}


def outcome_of(event: dict[str, Any]) -> Json:
    if "error" in event:
        raise SweepError(event["error"])
    outcome: Json = event["outcome"]
    return outcome
