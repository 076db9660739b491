"""A sweep's runs and champions as the History tab gets them."""

import itertools
import math

from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.history import RUNS_SHOWN, History


def describe_history(history: History, dag_id: str) -> Json:
    """Other DAGs' runs are left out, since the viewer may have no right to them, unless they were handed over."""
    shown, ownership = {dag_id, None}, history.ownership()
    is_owner = bool(ownership and ownership.owner.dag_id == dag_id)
    if ownership and is_owner:
        shown |= {former.dag_id for former in ownership.former}
    entries = (entry for entry in history.runs(until=math.inf) if entry["dagId"] in shown)
    latest = list(itertools.islice(entries, RUNS_SHOWN))
    if not is_owner and not any(entry["dagId"] for entry in latest):  # its address is from an XCom, which can be edited
        return {"runs": [], "champions": []}
    champions = [champion for champion in history.champions() if champion["dagId"] in shown]
    # Only this DAG's own runs have a page to link to.
    runs = [_describe(entry if entry["dagId"] == dag_id else entry | {"dagRunId": None}) for entry in reversed(latest)]
    return {"runs": runs, "champions": list(map(_with_heritage, reversed(champions)))}


def _describe(entry: Json) -> Json:
    *_, last = entry["stages"].values()
    return {key: entry.get(key) for key in ("runId", "dagRunId", "date", "status", "seconds", "trialSeconds")} | {
        "trials": sum(stage["count"] for stage in entry["stages"].values()),
        "metric": last["metric"],
        "mode": last["mode"],
        "best": next((_with_heritage(trial) for trial in last["trials"]), None),
        "decision": entry["champion"] and {key: entry["champion"][key] for key in ("promoted", "reason")},
    }


def _with_heritage(result: Json) -> Json:
    """In a pipeline, the parameters of earlier stages are as much part of a result as its own."""
    inherited = {stage: parameters for stage, parameters in result["heritage"].items() if parameters}
    return result | {"ancestors": None} | ({"parameters": inherited | result["parameters"]} if inherited else {})
