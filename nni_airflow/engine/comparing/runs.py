"""Two runs side by side."""

from nni_airflow.engine.comparing.code import compare_code
from nni_airflow.engine.comparing.settings import differences, settings_of
from nni_airflow.engine.past import all_parameters, describe_contest
from nni_airflow.engine.reading.ranking import ranked
from nni_airflow.engine.searches.rules import item_verdict
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import State

MOST_TRIALS = 1000


def compare_runs(a: Run, b: Run, *, with_code: bool = True) -> Json:
    """Each pair in the result has `a` first. Without `with_code`, its `code` is None."""
    states = a.read_state(), b.read_state()
    before, after = map(settings_of, (a, b), states)
    return {
        "runs": list(map(_describe, (a, b), states)),
        "code": compare_code(a, b) if with_code else None,
        **{part: differences(before[part], after[part], with_code=with_code) for part in before},
    }


def _describe(run: Run, state: State) -> Json:
    """Its `scores` come best first. Of a large run, they are an even sample."""
    objective, decision = run.last.sweep.objective[0], state.decisions.get(run.item)
    trials = [] if run.has_all_items else state.searches[run.search_of(run.last.name)].trials
    best_first = ranked(trials, run.last.sweep)
    scores = [
        {
            "number": t.number,
            "value": t.value,
            "spread": t.spread,
            "parameters": all_parameters(t.parameters, t.heritage),
        }
        for t in best_first[:: (len(best_first) - 1) // MOST_TRIALS + 1 or 1]
    ]
    return {
        "runId": run.plan.run_id,
        "date": run.plan.date,
        "status": item_verdict(run, state, state.status).status if run.item else state.status,
        "trials": sum(
            len(state.searches[key].trials) for key, stage in run.searches.items() if stage.name in run.pipeline
        ),
        "metric": objective.metric,
        "mode": objective.mode,
        "best": next(iter(scores), None),
        "contest": decision and describe_contest(decision) | {"version": decision["version"]},
        "scores": scores,
    }
