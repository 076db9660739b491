"""What every storage must do. A test class inherits this, and supplies `open_again` and `storage`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from nni_airflow.engine.stored.batches import Batches, FencedError
from nni_airflow.engine.stored.records import Elapsed
from nni_airflow.transport.copying import copy_files
from nni_airflow.transport.storage import Folder

ODD = "manual__2026-01-01T00:00:00+00:00/é 50%25 [a]"


def output_with_links(tmp_path):
    (output := tmp_path / "site" / "output" / "checkpoint-500").mkdir(parents=True)
    (output / "weights").write_text("trained")
    (tmp_path / "private").mkdir()
    (tmp_path / "private" / "file").write_text("not of the output")
    links = {
        "best": "checkpoint-500",
        "latest": "best/",
        "absolute": output,
        "deep/model": "../best/weights",
        "deep/absolute": output / "weights",
        "round": "../output/checkpoint-500",
        **STRAY_LINKS,
        "far": tmp_path / "private" / "file",
    }
    for name, target in links.items():
        (output.parent / name).parent.mkdir(exist_ok=True)
        (output.parent / name).symlink_to(target)
    return Folder(tmp_path / "site")


STRAY_LINKS = {"up": "../../private", "back": "up/../site/output/best/../../../private", "a": "b", "b": "a"}
WEIGHTS = ["best/weights", "latest/weights", "absolute/weights", "deep/model", "deep/absolute", "round/weights"]


class StorageContract:
    holds_links = True

    @pytest.fixture
    def storage(self, open_again):
        return open_again()

    def test_what_is_not_there(self, storage):
        assert [storage.read("a/b"), storage.read("a/b", 3), storage.read("a/b", limit=1)] == [None] * 3
        assert storage.names("a") == storage.files("a") == []
        storage.remove("a")

    def test_reading_parts(self, storage):
        storage.write(f"{ODD}/f", b"0123456789")
        parts = [(0, None), (4, None), (4, 2), (10, None), (99, 5), (-3, None), (-99, 2)]
        expected = [b"0123456789", b"456789", b"45", b"", b"", b"789", b"01"]
        assert [storage.read(f"{ODD}/f", *part) for part in parts] == expected

    def test_a_write_replaces_and_others_see_it_at_once(self, storage, open_again):
        other = open_again()
        for data in (b"a long first version", b"second", b""):
            storage.write("f", data)
            assert (other.read("f"), other.read("f", 2), other.names("")) == (data, data[2:], ["f"])

    def test_repeating_an_append_is_harmless(self, storage):
        for offset, data in ((0, b"ab"), (2, b"c"), (2, b"cde"), (0, b"ab")):
            storage.append("log/f", offset, data)
        assert storage.read("log/f") == b"abcde"

    def test_listing_and_removing(self, storage):
        for path in ("a/1", f"a/{ODD}", "a/.hidden", "ab/2"):
            storage.write(path, b"x")
        assert storage.names("a") == ["1", ODD.partition("/")[0]]
        assert storage.files("a") == ["a/.hidden", "a/1", f"a/{ODD}"]
        storage.remove("a/1")
        assert storage.read("a/1") is None
        storage.remove("a")
        assert (storage.names(""), storage.read("ab/2")) == (["ab"], b"x")

    def test_links_survive_the_way_in_and_out_and_none_is_followed(self, storage, tmp_path, caplog):
        site, back = output_with_links(tmp_path), tmp_path / "back" / "far" / "away"
        (site.root / "output" / "checkpoint-500" / "all").symlink_to("..")
        for _ in range(2):  # as after a failure
            copy_files(site, "output", storage, "kept/copy")
        site.remove("")
        copy_files(storage, "kept/copy", Folder(back.parent), back.name)
        assert [(back / name).read_text() for name in WEIGHTS] == ["trained"] * len(WEIGHTS)
        assert {storage.read(name) for name in storage.files("kept")} == {b"trained"}
        assert all(f"/{name} is " in caplog.text for name in (*STRAY_LINKS, "far"))
        if self.holds_links:
            assert storage.files("kept") == ["kept/copy/checkpoint-500/weights"]
            assert str((back / "absolute").readlink()) == "checkpoint-500"
            assert (back / "best" / "all").resolve() == back
        else:
            assert "checkpoint-500/all is left out" in caplog.text

    def test_large_files(self, storage, tmp_path):
        data = bytes(range(256)) * 12_000
        (tmp_path / "up").write_bytes(data)
        storage.upload("big/f", tmp_path / "up")
        storage.download("big/f", tmp_path / "down")
        assert (tmp_path / "down").read_bytes() == data
        assert storage.read("big/f", 5, 2**20) == data[5 : 5 + 2**20]

    def test_of_racing_creators_exactly_one_wins(self, storage, open_again):
        def create(rival, path, data):
            try:
                rival.create(path, data)
            except FileExistsError:
                return None
            return data

        storage.check()
        rivals = [open_again() for _ in range(4)]
        with ThreadPoolExecutor(4) as pool:
            for path in (f"race/{n}" for n in range(10)):
                won = filter(None, pool.map(create, rivals, [path] * 4, [b"a", b"b", b"c", b"d"]))
                assert list(won) == [storage.read(path)]

    def test_racing_journals_neither_lose_nor_double_a_batch(self, storage, open_again):
        def contend(first):
            journal, due = Batches(open_again()), list(range(first, first + 15))
            while due:
                list(journal.read())
                try:
                    journal.append([Elapsed(due[0])])
                except FencedError:
                    continue
                due.pop(0)

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(contend, (0, 15)))
        assert sorted(record.seconds for record in Batches(storage).read()) == list(range(30))
