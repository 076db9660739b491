"""Ends a run: stops its environments, fetches what is still to be had, and records how it has ended."""

from collections.abc import Callable

from nni_airflow.config.pipeline import CHAMPION
from nni_airflow.engine.champion.contest import OVERTAKEN
from nni_airflow.engine.champion.publishing import OvertakenError, publish
from nni_airflow.engine.clock import Clock
from nni_airflow.engine.dispatch.active_run import ActiveRun, take_over
from nni_airflow.engine.dispatch.archiving import archive
from nni_airflow.engine.dispatch.events import record_events
from nni_airflow.engine.environments.services import Services
from nni_airflow.engine.searches.rules import Verdict, item_verdict, recorded_verdict
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.journal import Journal
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import State
from nni_airflow.errors import SweepError

_WAIT_FOR_WINNER = 300.0


def close(active: ActiveRun, verdict: Verdict, *, publishes: bool = True) -> None:
    """Stops all environments, publishes the champion, adds the run to its history, and records the verdict.

    Trials that are cut short will be rerun if the run is ever resumed.
    Raises OvertakenError, with the run still open and its sites as they were.
    """
    run, state, journal, collector = active.run, active.state, active.journal, active.collector
    winners = _items_that_succeeded(run, state, verdict) if publishes else []
    _stop_environments(active, awaits_the_winner=bool(winners))
    missing = collector.missing_winners
    for problem in [missing[one.item] for one in winners if one.item in missing][:1]:
        verdict = Verdict("FAILED", f"{problem.rstrip('.')}. Resume the run to try again.")
    active.commit()
    if CHAMPION in run.stages:
        _publish_all(active, [one for one in winners if one.item not in missing and one.item not in state.decisions])
    journal.check_still_in_charge()
    collector.clear_sites(in_use=[environment.service for environment in state.environments.values()])
    archive(run, state, verdict.status)
    journal.record(r.Concluded(*verdict))
    journal.commit()


def release(run: Run, reason: str, status: r.RunStatus = "CANCELED") -> None:
    """Leaves nothing of `run` running, whoever is or was dispatching it.

    It ends as its stages did. `status` and `reason` are for a run whose stages have not settled that.
    """
    _end(run, lambda state: _outcome(run, state) or Verdict(status, reason))


def halt(run: Run, reason: str) -> None:
    """Leaves nothing running of a run that is about to go on or be deleted. It publishes no champion."""
    _end(run, lambda state: Verdict("CANCELED", reason))


def describe_crash(error: BaseException) -> str:
    is_plain = isinstance(error, OSError | SweepError) and str(error)
    return (str(error) if is_plain else f"{type(error).__name__}: {error}").rstrip(".: ")


def _publish_all(active: ActiveRun, items: list[Run]) -> None:
    """Those whose contests must be held again come last, together, so that the environments start again only once."""
    overtaken: list[str] = []
    for one in items:
        active.journal.check_still_in_charge()
        try:
            active.journal.record(r.Decided(publish(one, active.state), one.item))
        except OvertakenError as error:
            overtaken += error.searches
    if overtaken:
        raise OvertakenError(*overtaken)


def _items_that_succeeded(run: Run, state: State, verdict: Verdict) -> list[Run]:
    """They keep their results and get their champions, although other items have failed the run."""
    if not run.items:
        return [run] * (verdict.status == "SUCCEEDED")
    items = run.each_item() if verdict.status != "CANCELED" else ()
    return [one for one in items if item_verdict(one, state, verdict.status).status == "SUCCEEDED"]


def _stop_environments(active: ActiveRun, *, awaits_the_winner: bool) -> None:
    """If it `awaits_the_winner`, a machine that is out of reach gets some time to come back with that output."""
    pool, collector, clock = active.pool, active.collector, active.clock
    pool.close()
    deadline = clock.monotonic() + min(active.run.sweep.orphan_timeout, _WAIT_FOR_WINNER) * awaits_the_winner
    while True:
        list(record_events(active))  # no trial gets an answer any more
        if not (pool.environments or collector.is_busy or (collector.awaits_a_winner and clock.monotonic() < deadline)):
            return
        active.commit_act_and_wait()


def _end(run: Run, judge_open_run: Callable[[State], Verdict]) -> None:
    journal, clock = Journal(run.storage), Clock()
    state = journal.refresh()
    if run.is_over(state) and not state.environments:
        return
    verdict, search_ends = _conclusion(run, state)

    def notice(record: r.Record) -> None:
        nonlocal verdict, search_ends
        if isinstance(record, r.Concluded | r.TookOver):  # of a dispatcher that is still at work
            verdict, search_ends = _conclusion(run, state)

    services = Services(run)
    take_over(run, clock.time(), notice, journal)
    for record in search_ends:
        journal.record(record)
    active = ActiveRun(run, services, journal, clock)
    try:
        close(active, verdict or judge_open_run(state))
    except OvertakenError:
        failure = Verdict("FAILED", f"Its contest must be held again, because {OVERTAKEN}. Resume the run.")
        close(active, failure, publishes=False)
    services.disconnect()


def _conclusion(run: Run, state: State) -> tuple[Verdict | None, list[r.SearchEnded]]:
    """How a concluded run and its stages have ended. A takeover forgets that, so it must be recorded again."""
    if state.status != "SUCCEEDED" and not run.is_over(state):
        return None, []
    ends = [r.SearchEnded(name, s.status, s.reason) for name, s in state.searches.items() if s.status != "RUNNING"]
    return Verdict(state.status, state.reason), ends


def _outcome(run: Run, state: State) -> Verdict | None:
    if state.canceled_by:
        return Verdict("CANCELED", f"{state.canceled_by} stopped it.")
    return recorded_verdict(run, state)
