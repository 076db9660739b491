"""Which files a snapshot leaves out for the secrets in them."""

import zipfile

from nni_airflow.config.loading import load_sweep
from nni_airflow.engine.planning.snapshot import take_snapshot

BASE = "trialCommand: python t.py\nsearchSpace: {x: [1]}\nobjective: {mode: maximize}\n"


def test_keys_under_any_name_and_backups_of_secret_files_are_not_shipped(tmp_path):
    sweep = BASE + "env:\n  DB_PASSWORD: marker\n"
    key = '{"type": "service_account", "private_key": "-----BEGIN PRIVATE KEY-----\\nmarker"}'
    backups = ("config.yml~", "config.yml.bak", "config.yml.orig", "#config.yml#", "config.yml.~1~", "old.json.bak~")
    credentials = (".env.bak", ".env~", ".env.swp", ".netrc.orig", ".kaggle.json.swp", ".dvc/config.local")
    withheld = dict.fromkeys(backups, sweep) | dict.fromkeys(credentials, "marker")
    withheld |= dict.fromkeys(("myproj-4f9a1c2b7d3e.json", "myproj.json.bak", "tls.pem.old"), key)
    withheld["login.json"] = '{"installed": {"client_id": "a", "client_secret": "marker"}}'
    withheld[".config.yml.swp"] = "b0VIM 9.0\0\0\1" + "\0".join(reversed(sweep.splitlines()))
    withheld[".odbc.yml.swo"] = f'b0VIM\0\1{BASE}\0  DB: "Driver={{A B}};Uid=b;Pwd=marker"\0'
    shipped = dict.fromkeys(("config.yml", "plain.yml.bak", "t.py~", ".dvc/config", ".env.example"), BASE)
    shipped["labels.json"] = '{"private_key": 3, "PRIVATE KEY": 4}'
    (code := tmp_path / "project").joinpath(".dvc").mkdir(parents=True)
    for name, text in (withheld | shipped).items():
        (code / name).write_text(text)

    snapshot = take_snapshot(code, [], tmp_path, load_sweep(code / "config.yml"))
    assert set(snapshot.withheld) == set(withheld)
    with zipfile.ZipFile(next(tmp_path.glob("code/*.zip"))) as archive:
        assert set(archive.namelist()) == {".dvc/", *shipped}
