import pytest

from nni_airflow.engine.dispatch.closing import Custodian
from nni_airflow.engine.environments.pool import Pool
from nni_airflow.runner.channel.file_channel import Lease
from nni_airflow.runner.runner import JobQueue, Runner
from nni_airflow.transport.storage import Folder
from tests.simulation.scene import play

obey, commit_and_wait, take_next = Runner._obey, Custodian._commit_and_wait, JobQueue.take_next


@pytest.mark.parametrize("first", range(0, 300, 50))
@pytest.mark.slow
def test_the_guarantees_hold_through_seeded_faults(first):
    takeovers = [sum(record["type"] == "TookOver" for record in play(seed)) for seed in range(first, first + 50)]
    assert max(takeovers) > 3


def test_a_seed_always_gives_the_same_run():
    assert [play(seed) for seed in range(5)] == [play(seed) for seed in range(5)]


def obey_repeats(runner, command):
    runner._line._heard.clear()
    obey(runner, command)


def take_at_once(line):
    line._running = 0
    return take_next(line)


def send_before_committing(custodian):
    custodian._pool.act(custodian._collector.needs)
    commit_and_wait(custodian)


@pytest.mark.parametrize(
    ("owner", "name", "fault", "words"),
    [
        (Runner, "_obey", obey_repeats, "runs twice"),
        (Custodian, "_commit_and_wait", send_before_committing, "never committed"),
        (Pool, "note_offsets", lambda pool: None, "counts twice"),
        (Folder, "create", Folder.write, "[12][:,] "),
        (Lease, "has_expired", lambda lease: False, "outlives its lease"),
        (JobQueue, "take_next", take_at_once, "runs two trials"),
    ],
    ids=["repeats obeyed", "sent before committed", "offsets forgotten", "no fence", "no lease", "no line"],
)
def test_a_planted_fault_is_caught(monkeypatch, owner, name, fault, words):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(AssertionError, match=words):
        list(map(play, range(300)))
