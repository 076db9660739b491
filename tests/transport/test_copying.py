import os
import stat

import pytest

from nni_airflow.transport.copying import copy_files
from nni_airflow.transport.storage import Folder, Storage
from tests.transport.contract import WEIGHTS, output_with_links


class WithoutLinks(Folder):
    link = Storage.link


def test_an_absolute_link_is_known_under_another_mount_point(tmp_path):
    site = Folder(tmp_path / "c0ffee")
    site.write("output/model", b"ours")
    site.link("output/best", "/in/the/pod/c0ffee/output/model")
    site.link("output/last-night", "/in/the/pod/decade/output/model")
    copy_files(site, "output", copy := Folder(tmp_path), "copy")
    assert copy.entries("copy") == {
        "copy/model": None,
        "copy/best": "model",
        "copy/last-night": "/in/the/pod/decade/output/model",
    }


def test_a_share_without_links_gets_the_files_even_of_folders_that_all_link_to_each_other(tmp_path):
    site = output_with_links(tmp_path)
    for one in range(6):
        site.write(f"output/{one}/file", b"")
        for other in range(6):
            site.link(f"output/{one}/to-{other}", f"../{other}")
    copy_files(site, "output", share := WithoutLinks(tmp_path / "share"), "copy")
    assert {share.read(f"copy/{name}") for name in WEIGHTS} == {b"trained"}
    assert share.read("copy/0/to-1/to-2/file") == b""


def test_nothing_is_written_through_a_link_of_an_earlier_copy(tmp_path):
    (tmp_path / "private").mkdir()
    site, results = Folder(tmp_path / "site"), Folder(tmp_path / "results")
    site.link("output/best", str(tmp_path / "private"))
    copy_files(site, "output", results, "output")
    site.remove("output")
    site.write("output/best/model", b"new")
    copy_files(site, "output", results, "output")
    assert (results.read("output/best/model"), os.listdir(tmp_path / "private")) == (b"new", [])


def test_a_resources_links_are_followed_out_of_it_but_not_in_circles(tmp_path):
    home = Folder(tmp_path / "home")
    home.write("blobs/1", b"rows")
    for name, target in {"data/file": "../blobs/1", "data/all": "../blobs", "blobs/back": "../data"}.items():
        home.link(name, target)
    copy_files(home, "data", site := Folder(tmp_path / "site"), "data", follow_links=True)
    assert site.entries("data") == {"data/file": None, "data/all/1": None, "data/all/back": "../data"}


@pytest.mark.parametrize(
    ("umask", "file", "folder"), [(0o002, 0o660, 0o770), (0o022, 0o640, 0o750), (0o077, 0o600, 0o700)]
)
def test_other_users_get_no_access_and_the_group_what_the_umask_gives(tmp_path, umask, file, folder):
    (tmp_path / "source").write_text("x")
    storage, before = Folder(tmp_path / "root" / "run"), os.umask(umask)
    try:
        storage.write("a/b/written", b"")
        storage.create("c/created", b"")
        storage.append("d/appended", 0, b"")
        storage.upload("e/uploaded", tmp_path / "source")
    finally:
        os.umask(before)
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in (tmp_path / "root").rglob("*")}
    assert modes == {(False, file), (True, folder)}
