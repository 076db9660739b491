"""What a history keeps of a search, and a warm start learns from."""

from nni_airflow.config.declared import Distribution, as_search_space
from nni_airflow.config.pipeline import Stage
from nni_airflow.engine.reading.ranking import ranked
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.state import SearchState

RUNS_REMEMBERED = 5
"""How many earlier runs, or other items, a warm start learns from."""
_BEST_KEPT, _OTHERS_KEPT = 100, 100


def describe_search(stage: Stage, progress: SearchState) -> Json:
    best_first = ranked(progress.trials, stage.sweep)
    results = [{"parameters": t.parameters, "heritage": t.heritage, "value": t.value} for t in best_first]
    return describe_results(stage, results, len(progress.trials), progress.declared)


def describe_results(stage: Stage, results: list[Json], count: int, declared: dict[str, Distribution]) -> Json:
    """`results` come best first. Of a large stage, it keeps the best and an even sample of the others."""
    objective = stage.sweep.objective[0]
    others = results[_BEST_KEPT:]
    kept = [*results[:_BEST_KEPT], *others[:: len(others) // _OTHERS_KEPT + 1]]
    space = {"space": as_search_space(declared)} if declared else {}
    return {"metric": objective.metric, "mode": objective.mode, "count": count, "trials": kept, **space}
