import json

import pytest

from nni_airflow.engine.stored.batches import PACK_SIZE, Batches, FencedError
from nni_airflow.engine.stored.journal import Journal
from nni_airflow.engine.stored.records import Elapsed
from nni_airflow.errors import SweepError
from nni_airflow.transport.storage import Folder


def filled(folder, count):
    journal = Batches(Folder(folder))
    for n in range(count):
        journal.append([Elapsed(n)])
    return journal


def seconds(folder):
    return [record.seconds for record in Batches(Folder(folder)).read()]


def test_a_reader_gets_each_record_once(tmp_path):
    writer, reader = filled(tmp_path, 2), Batches(Folder(tmp_path))
    assert list(reader.read()) == [Elapsed(0), Elapsed(1)]
    writer.append([Elapsed(2), Elapsed(3)])
    assert list(reader.read()) == [Elapsed(2), Elapsed(3)]


def test_a_takeover_fences_the_earlier_writer(tmp_path):
    stale, fresh = Journal(Folder(tmp_path)), Journal(Folder(tmp_path))
    stale.take_over(0)
    fresh.take_over(0)
    stale.record(Elapsed(1))
    for attempt in (stale.commit, stale.check_still_in_charge):
        with pytest.raises(FencedError):
            attempt()
    assert (fresh.refresh().epoch, fresh.state.elapsed) == (2, 0)


def test_a_writer_whose_run_was_started_over_is_fenced_too(tmp_path):
    stale = filled(tmp_path, 3)
    Folder(tmp_path).remove("journal")
    filled(tmp_path, 3)
    with pytest.raises(FencedError):
        stale.append([Elapsed(9)])
    assert seconds(tmp_path) == [0, 1, 2]


def test_a_write_whose_answer_was_lost_counts_once(tmp_path):
    class Forgetful(Folder):
        def create(self, path, data):
            super().create(path, data)
            raise TimeoutError

    journal = Batches(Forgetful(tmp_path))
    journal.append([Elapsed(1)])
    journal.append([Elapsed(2)])
    assert seconds(tmp_path) == [1, 2]


@pytest.mark.parametrize("harm", ["none", "deleted", "garbled"])
def test_packs_save_reads_and_are_disposable(tmp_path, harm):
    filled(tmp_path, 2 * PACK_SIZE + 3)
    pack = tmp_path / "journal" / "packs" / "0000000.jsonl"
    if harm == "deleted":
        pack.unlink()
    elif harm == "garbled":
        pack.write_bytes(b"?\n" * PACK_SIZE)
    reads = []

    class Counting(Folder):
        def read(self, path, *arguments):
            reads.append(path)
            return super().read(path, *arguments)

    assert [record.seconds for record in Batches(Counting(tmp_path)).read()] == list(range(2 * PACK_SIZE + 3))
    assert (len(reads) < 10) == (harm == "none")


def test_a_damaged_or_missing_batch_is_named(tmp_path):
    filled(tmp_path, 3)
    batch = tmp_path / "journal" / "000000001.json"
    batch.write_text("{")
    with pytest.raises(SweepError, match=r"000000001\.json is damaged"):
        seconds(tmp_path)
    batch.unlink()
    for use in (Journal.refresh, lambda journal: journal.take_over(0)):
        with pytest.raises(SweepError, match=r"000000001\.json is missing"):
            use(Journal(Folder(tmp_path)))


@pytest.mark.parametrize("count", [3, PACK_SIZE])
@pytest.mark.parametrize("remains", [[b""], [b'{"format":2,"wri'], [b"\0" * 90 + b"\n"], [b"", b"{"]])
def test_a_torn_end_counts_as_never_committed_and_still_fences(tmp_path, caplog, count, remains):
    filled(tmp_path, count - 1)
    for number, data in enumerate(remains, count - 1):
        (tmp_path / "journal" / f"{number:09}.json").write_bytes(data)
    reader, first, second = (Journal(Folder(tmp_path)) for _ in range(3))
    assert (reader.refresh().elapsed, reader.is_torn) == (count - 2, True)
    assert f"{count - 1:09}.json was cut short" in caplog.text
    second.refresh()
    first.take_over(0)
    second.take_over(0)
    second.record(Elapsed(999))
    second.commit()
    with pytest.raises(FencedError):
        first.check_still_in_charge()
    for journal in (reader, Journal(Folder(tmp_path))):
        assert (journal.refresh().elapsed, journal.state.torn_batches, journal.is_torn) == (999, len(remains), False)


def test_a_newer_format_is_refused_with_both_versions(tmp_path):
    filled(tmp_path, 1)
    batch = tmp_path / "journal" / "000000000.json"
    batch.write_text(json.dumps(json.loads(batch.read_text()) | {"format": 99}))
    with pytest.raises(SweepError, match=r"version 99.* version 2"):
        seconds(tmp_path)


def test_a_torn_batch_that_is_restored_too_late_is_named(tmp_path):
    filled(tmp_path, 2)
    whole = (batch := tmp_path / "journal" / "000000001.json").read_bytes()
    batch.write_bytes(b"")
    Journal(Folder(tmp_path)).take_over(0)
    batch.write_bytes(whole)
    with pytest.raises(SweepError, match=r"000000001\.json was torn.*Empty that file"):
        Journal(Folder(tmp_path)).refresh()
