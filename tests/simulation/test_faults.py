import secrets

import pytest

from nni_airflow.engine.champion import publishing
from nni_airflow.engine.champion.entries import Entry
from nni_airflow.engine.dispatch.active_run import ActiveRun
from nni_airflow.engine.dispatch.watches import DecisionWatch
from nni_airflow.engine.environments.pool import Pool
from nni_airflow.engine.searches import search
from nni_airflow.engine.steering import inbox
from nni_airflow.runner.channel.file_channel import Lease
from nni_airflow.runner.runner import JobQueue, Runner
from nni_airflow.transport.storage import Folder
from tests.simulation.scenarios import SCENARIOS, Contest, Deferring, Pipeline, Plain, Steering
from tests.simulation.scene import play

execute, commit_act_and_wait, take_next = Runner._execute, ActiveRun.commit_act_and_wait, JobQueue.take_next
has_news = DecisionWatch._has_news


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.slow
def test_the_guarantees_hold_through_seeded_faults(scenario):
    runs = [[record["type"] for record in play(seed, scenario)] for seed in range(60)]
    assert max(run.count("TookOver") for run in runs) > 3
    its_mark = {Deferring: "Paused", Steering: "Steered", Contest: "StageRestarted"}.get(scenario, "Concluded")
    assert sum(its_mark in run for run in runs) > 5


def test_a_seed_always_gives_the_same_run():
    assert [play(seed) for seed in range(5)] == [play(seed) for seed in range(5)]


def execute_repeats(runner, command):
    runner._queue._seen.clear()
    execute(runner, command)


def take_at_once(queue):
    queue._running = 0
    return take_next(queue)


def send_before_committing(active):
    active.pool.act(active.collector.has_files_to_fetch)
    commit_act_and_wait(active)


def never_renew(watch, service, id, status, renew):
    return has_news(watch, service, id, status, False)


FAULTS = {
    "repeated commands are executed": (Plain, Runner, "_execute", execute_repeats, "runs twice"),
    "sent before committed": (Plain, ActiveRun, "commit_act_and_wait", send_before_committing, "never committed"),
    "offsets forgotten": (Plain, Pool, "record_offsets", lambda pool: None, "counts twice"),
    "no fence": (Plain, Folder, "create", Folder.write, "[12][:,] "),
    "no lease": (Plain, Lease, "has_expired", lambda lease: False, "outlives its lease"),
    "no queue": (Plain, JobQueue, "take_next", take_at_once, "runs two trials"),
    "a trigger renews no lease": (Deferring, DecisionWatch, "_has_news", never_renew, "was not adopted"),
    "a trigger never fires": (Deferring, DecisionWatch, "_matters", lambda watch, event: False, "never ends"),
    "variants are not known again": (Pipeline, search, "_identity", lambda variant: object(), "has started over"),
    "requests are not known again": (
        Steering,
        inbox,
        "unanswered",
        lambda run, _: run.storage.names("inbox"),
        "exactly once",
    ),
    "a decision is not known again": (
        Contest,
        publishing,
        "contest_id",
        lambda run, state: secrets.token_hex(4),
        "exactly once",
    ),
    "a new champion is overlooked": (Contest, Entry, "version_to_beat", None, "worse champion"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("scenario", "owner", "name", "fault", "words"), FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_is_caught(monkeypatch, scenario, owner, name, fault, words):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(AssertionError, match=words):
        [play(seed, scenario) for seed in range(300)]
