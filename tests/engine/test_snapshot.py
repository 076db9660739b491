import json
import zipfile

import pytest

from nni_airflow.config.loading import load_sweep
from nni_airflow.engine.planning import snapshot
from nni_airflow.errors import InputError


def take(project, **keys):
    keys |= {"trialCommand": "x", "tuner": {"name": "TPE"}, "trialCodeDirectory": str(project.folder)}
    (file := project.notes_folder / "config.yml").write_text(json.dumps(keys))
    sweep_file = load_sweep(file, complete=False)
    code = snapshot.take_snapshot(project.folder, [project.folder / "runs"], project.notes_folder, sweep_file)
    with zipfile.ZipFile(project.notes_folder / code.archive) as archive:
        return code, {name for name in archive.namelist() if not name.endswith(("/", ".nniignore"))}


def test_what_is_ignored_stays_behind(project):
    kept = {"train.py", "keep.log", "sub/model.py", "sub/data", "é.py"}
    for name in [*kept, "data/big", "a.log", "sub/x.tmp", "sub/as_nni", ".git/HEAD", "runs/r", "env/pyvenv.cfg"]:
        project.add(name, "")
    (project.folder / ".nniignore").write_bytes(b"\xef\xbb\xbf/data\r\n# a comment\r\n*.log\r\n!keep.log\r\n")
    project.add("sub/.nniignore", "/x.tmp\nsub/as_nni")
    code, names = take(project)
    assert names == kept
    assert sorted(code.left_out) == [".git", "a.log", "data", "env", "sub/as_nni", "sub/x.tmp"]


def test_links_are_followed_but_not_in_circles(project, tmp_path):
    (tmp_path / "library").mkdir()
    (tmp_path / "library" / "shared.py").touch()
    (project.folder / "library").symlink_to(tmp_path / "library")
    (project.folder / "loop").symlink_to(project.folder)
    (project.folder / "broken").symlink_to("nowhere")
    assert take(project)[1] == {"library/shared.py"}


def test_the_name_follows_the_content_alone(project):
    project.add("a.py", "1")
    first = take(project)[0].archive
    project.add("a.py", "2")
    assert take(project)[0].archive != first
    project.add("a.py", "1")
    assert take(project)[0].archive == first


def test_large_data_stays_where_it_is_for_local_trials_and_is_refused_for_others_before_it_is_read(project):
    with project.add("datasets/huge.bin", "").open("wb") as file:
        file.truncate(snapshot.MAX_BYTES + 1)
    for name in ("datasets/load.py", "small/labels.csv"):
        project.add(name, "")
    code, names = take(project)
    assert (code.left_out, names) == (["datasets"], {"datasets/load.py", "small/labels.csv"})
    with pytest.raises(InputError, match=r"1 GB .* 'datasets': list that in \.nniignore.* resources"):
        take(project, trainingService=[{"platform": "local"}, {"platform": "remote", "machineList": [{"connId": "a"}]}])


def test_credentials_are_left_out_and_named_unless_they_are_asked_for(project, caplog):
    caplog.set_level("INFO", "nni_airflow")
    secret = [".aws/credentials", ".env", ".env.production", "certs/tls.key", "id_rsa", "kubeconfig"]
    others = {".env.example", "env.py", "answers.key", "wanted.pem"}
    for name in (*secret, *others):
        project.add(name, "" if name == "answers.key" else "-----BEGIN PRIVATE KEY-----")
    project.add(".nniignore", "!wanted.pem")
    code, names = take(project)
    assert (names, code.withheld, code.left_out) == (others, secret, secret)
    assert f"snapshot: {', '.join(secret)}. Local trials still find them. To ship one, write !" in caplog.text
