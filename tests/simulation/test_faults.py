import secrets

import pytest

from nni_airflow.engine.champion import publishing
from nni_airflow.engine.champion.entries import Entry
from nni_airflow.engine.dispatch.active_run import ActiveRun
from nni_airflow.engine.dispatch.watches import DecisionWatch
from nni_airflow.engine.environments import commands
from nni_airflow.engine.environments.pool import Pool
from nni_airflow.engine.searches import search
from nni_airflow.engine.searches.tuning import Tuning
from nni_airflow.engine.steering import inbox
from nni_airflow.engine.stored.batches import FencedError
from nni_airflow.engine.stored.journal import Journal
from nni_airflow.engine.stored.records import Finished
from nni_airflow.runner.channel.file_channel import Lease
from nni_airflow.runner.messages import Answer
from nni_airflow.runner.runner import JobQueue, Runner
from nni_airflow.transport import storage
from nni_airflow.transport.storage import Folder
from tests.simulation import nfs
from tests.simulation.scenarios import (
    SCENARIOS,
    Contest,
    Deferring,
    LoweredBudget,
    Objective,
    Pipeline,
    Plain,
    SlowTuner,
    Steering,
)
from tests.simulation.scene import play
from tests.simulation.world import World

execute, commit_act_and_wait, take_next = Runner._execute, ActiveRun.commit_act_and_wait, JobQueue.take_next
has_news, take = DecisionWatch._has_news, Tuning.take


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.slow
def test_the_guarantees_hold_through_seeded_faults(scenario):
    runs = [[record["type"] for record in play(seed, scenario)] for seed in range(60)]
    assert max(run.count("TookOver") for run in runs) > 3
    marks = {Deferring: "Paused", Steering: "Steered", Contest: "StageRestarted", SlowTuner: "Suggesting"}
    its_mark = (marks | {LoweredBudget: "DequeueRequested"}).get(scenario, "Concluded")
    assert sum(its_mark in run for run in runs) > 5


def test_a_lease_whose_renewal_fell_on_a_failed_poll_is_renewed_at_the_next():
    assert "Requeued" not in [record["type"] for record in play(72221, Deferring)]


def test_a_seed_always_gives_the_same_run():
    assert [play(seed) for seed in range(5)] == [play(seed) for seed in range(5)]


def test_over_nfs_a_reader_and_the_fence_see_a_batch_that_was_absent_a_moment_ago(tmp_path, monkeypatch):
    def on(client, action):
        monkeypatch.setattr(nfs, "_client", lambda: client)
        return action()

    monkeypatch.setattr(storage, "os", nfs.OS)
    monkeypatch.setattr(storage, "open", nfs.open_, raising=False)
    reader, stale, newer = (Journal(Folder(tmp_path / "run")) for _ in range(3))
    triggerer, worker = nfs.Client(World(0)), nfs.Client(World(0))
    assert on(triggerer, reader.refresh).epoch == 0
    on(None, lambda: stale.take_over(0))
    on(worker, stale.check_still_in_charge)
    on(None, lambda: newer.take_over(0))
    assert on(triggerer, reader.refresh).epoch == 2
    with pytest.raises(FencedError):
        on(worker, stale.check_still_in_charge)


def execute_repeats(runner, command):
    runner._queue._seen.clear()
    execute(runner, command)


def take_at_once(queue):
    queue.running = 0
    return take_next(queue)


def send_before_committing(active, *deadlines):
    active.pool.act(active.collector.has_files_to_fetch)
    commit_act_and_wait(active, *deadlines)


def never_renew(watch, service, id, status, renew):
    return has_news(watch, service, id, status, False)


def tell_a_new_tuner_at_once(tuning, record, is_recalled):
    take(tuning, record, is_recalled=is_recalled)
    if is_recalled and isinstance(record, Finished) and tuning._postponed:
        tuning._postponed.pop()()


FAULTS = {
    "a late result is told early": (SlowTuner, Tuning, "take", tell_a_new_tuner_at_once, "has seen other results"),
    "repeated commands are executed": (Plain, Runner, "_execute", execute_repeats, "runs twice"),
    "sent before committed": (Plain, ActiveRun, "commit_act_and_wait", send_before_committing, "never committed"),
    "offsets forgotten": (Plain, Pool, "record_offsets", lambda pool: None, "counts twice"),
    "no fence": (Plain, Folder, "create", Folder.write, "[12][:,] |never changes"),
    "no lease": (Plain, Lease, "has_expired", lambda lease, is_busy: False, "outlives its lease"),
    "no queue": (Plain, JobQueue, "take_next", take_at_once, "runs two trials"),
    "a trigger renews no lease": (Deferring, DecisionWatch, "_has_news", never_renew, "was not adopted"),
    "a paused DAG lets leases end": (Deferring, DecisionWatch, "_extend_leases", lambda watch: None, "was not adopted"),
    "NFS is believed": (Plain, storage, "_refresh_lookups", lambda path: None, "cannot go on"),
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
    "an answer is not repeated": (Objective, commands, "Answer", lambda job, values: Answer(job), "never ends"),
    "a new champion is overlooked": (Contest, Entry, "version_to_beat", None, "worse champion"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("scenario", "owner", "name", "fault", "words"), FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_is_caught(monkeypatch, scenario, owner, name, fault, words):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(AssertionError, match=words):
        [play(seed, scenario) for seed in range(300)]
