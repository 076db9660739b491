import os
import shutil
import signal
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from nni_airflow import load_champion
from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.environments.provisioning import provision
from nni_airflow.engine.environments.services import Services
from nni_airflow.engine.stored.batches import Batches
from nni_airflow.engine.stored.records import Finished
from nni_airflow.errors import InputError
from nni_airflow.testing import eventually
from nni_airflow.transport import object_store, open_storage
from tests.champion.test_contest import night
from tests.transport.contract import StorageContract

SCRIPT = """
    note("began", number)
    print("the log of", number)
    if number == 2:
        wait_for("go")
    open(os.environ["NNI_OUTPUT_DIR"] + "/model", "w").write(str(parameters["x"]))
    nni.report_final_result(parameters["x"])
"""


class TestObjectStore(StorageContract):
    holds_links = False

    @pytest.fixture
    def open_again(self, store):
        root = store.new_root()
        return lambda: open_storage(root)


def test_a_history_in_a_store_has_one_owner_and_is_pruned(project, store):
    project.root, project.name = store.new_root(), "model_config"
    project.write(SCRIPT, experimentName=None, keepRuns=1, maxTrialNumber=1)
    files = [shutil.copytree(project.folder, project.folder.parent / name / "model") / "config.yml" for name in "ab"]
    for project.file, run_id in ((files[0], "one"), (files[1], "one"), (files[0], "two")):
        project.run(run_id=run_id)
    root = open_storage(project.root)
    assert [path for path in root.files("") if path.endswith("/model")] == [
        "model_config--b/one/trials/search/0/output/model",
        "model_config/two/trials/search/0/output/model",
    ]
    (archive,) = project.open().plan.archives
    assert (project.open().storage.read(archive), project.log()) == (None, "the log of 0\n")
    assert project.open().history.storage.read(archive) == project.open("two").storage.read(archive)


def assert_whole(project, summary, count):
    run = project.open()
    assert [r.number for r in Batches(run.storage).read() if isinstance(r, Finished)] == list(range(count))
    assert sorted(map(int, project.notes("began"))) == list(range(count))
    assert float(open_storage(summary["best"]["output"]).read("model")) == summary["best"]["value"]
    assert [project.log(number) for number in range(count)] == [f"the log of {n}\n" for n in range(count)]
    assert not Path(tempfile.gettempdir(), f"nni-airflow-{run.plan.experiment_id}").exists()


def test_of_two_dispatchers_on_a_store_one_is_fenced_and_nothing_is_lost(project, store):
    project.root = store.new_root()
    first = project.write(SCRIPT, maxTrialNumber=12).start()
    project.await_notes("began", 3)
    first.send_signal(signal.SIGSTOP)
    second = project.start("--resume", "--json")
    eventually(lambda: "to adopt" in second.errors())
    project.signal("go")
    first.send_signal(signal.SIGCONT)
    assert (first.wait(), second.wait()) == (1, 0)
    assert "taken over" in first.errors()
    assert_whole(project, second.json(), 12)
    assert len(project.cli("--format", "json", command="trials", run_id=None).json()) == 12


@pytest.mark.parametrize("last_machine", ["provision's", "another"])
def test_machines_that_share_only_a_store_never_start_two_runners_under_one_id(project, minio, tmp_path, last_machine):
    def on_machine(name):
        (tmp_path / name).mkdir(exist_ok=True)
        return mock.patch.object(tempfile, "tempdir", str(tmp_path / name))

    project.root = minio.new_root()
    run = project.write(SCRIPT, maxTrialNumber=4).plan()
    with on_machine("provision's"):
        provisioned = provision(run, Services(run)["local"], lookup=None).environment
    with on_machine("dispatch's"):
        first = Dispatcher(run, lookup=None)
        assert not first.dispatch(on_turn=lambda: "2" in project.notes("began") and first.interrupt())
    assert provisioned not in {trial["environment"] for trial in project.trials()}
    project.signal("go")
    with on_machine(last_machine):
        assert Dispatcher(run, lookup=None).dispatch()
    assert [(trial["state"], trial["attempts"]) for trial in project.trials()] == [
        ("SUCCEEDED", attempts) for attempts in (1, 1, 2, 1)
    ]


def test_an_outage_gives_a_clear_error_and_the_run_resumes(project, minio):
    project.root = minio.new_root()
    process = project.write(SCRIPT, maxTrialNumber=5).start()
    project.await_notes("began", 3)
    minio.stop()
    try:
        project.signal("go")
        unplanned = project.start(run_id="two")
        assert process.wait() == 1
        assert unplanned.wait() == 1
    finally:
        minio.start()
    last_line = process.errors().splitlines()[-1]
    assert last_line.startswith(project.root)
    assert "--resume" in last_line
    assert "Traceback" not in process.errors() + unplanned.errors()
    assert_whole(project, project.run("--resume"), 5)


def test_a_process_that_lives_on_picks_up_a_connections_new_key_whatever_it_does_first(store):
    def in_another_process():
        object_store._client_for.cache_clear()
        return open_storage(root)

    open_storage(root := store.new_root()).write("folder/old", b"stored")
    storages = [in_another_process() for _ in range(5)]
    with store.with_a_new_key():
        assert storages.pop().read("folder/old") == b"stored"
        assert storages.pop().read("folder/old", limit=1) == b"s"
        assert storages.pop().names("folder") == ["old"]
        assert storages.pop().files("folder") == ["folder/old"]
        storages.pop().create("new", b"")


def test_a_connection_that_is_missing_for_a_moment_or_always_new_does_no_harm(minio, monkeypatch):
    (storage := open_storage(minio.new_root())).create("taken", b"first")
    with mock.patch.dict(os.environ):
        del os.environ["AIRFLOW_CONN_MINIO"]
        with pytest.raises(FileExistsError):
            storage.create("taken", b"second")
    monkeypatch.setattr(storage._client, "_current_login", object)
    with pytest.raises(FileExistsError):
        storage.create("taken", b"third")


def test_a_store_that_cannot_create_only_if_absent_is_refused(project, minio, monkeypatch):
    with pytest.raises(InputError, match="only if it is absent"):
        open_storage("memory://anything")
    project.root = minio.new_root()
    store = open_storage(project.root)._client.fs
    put = store.pipe_file
    monkeypatch.setattr(store, "pipe_file", lambda path, data, mode=None: put(path, data))  # ignores the condition
    with pytest.raises(InputError, match="If-None-Match"):
        project.write().plan()


@pytest.mark.xdist_group("airflow")
def test_under_a_real_scheduler_the_root_can_be_a_store(project, airflow):
    project.root = airflow.root
    project.write(SCRIPT)
    (airflow.dags / "dag.py").write_text(f"from nni_airflow import build_dag\nbuild_dag({str(project.file)!r})")
    run = airflow.trigger("test", dag_run_id="one")
    last_trial = f"{run}/taskInstances/search.trial/2"
    airflow.wait_for(lambda: airflow.api("GET", last_trial)["state"] == "deferred", "a trial task to defer")
    project.signal("go")
    assert airflow.final_state(run) == "success"
    assert airflow.xcom(run, "search.trial", 2)["state"] == "SUCCEEDED"
    assert_whole(project, airflow.xcom(run, "result"), 3)


def test_a_champion_in_a_store_is_refreshed_loaded_and_restored(project, store):
    def model(champion):
        return open_storage(champion["output"]).read("model")

    project.root = store.new_root()
    changes = [
        night(project, str(n), data=data, options=[1])["change"]
        for n, data in enumerate(["broken", "mended", "mended"])
    ]
    assert (changes, model(load_champion("test", project.root))) == (["promoted", "refreshed", "kept"], b"1 on mended")
    project.cli("--restore", "1", command="champion", run_id=None)
    champion = load_champion("test", project.root)
    assert (champion["version"], model(champion), bool(champion["record"]["python"])) == (3, b"1 on broken", True)


def test_our_requests_are_not_logged(store, caplog):
    storage = open_storage(store.new_root())
    storage.write("f", b"first")
    caplog.clear()
    with caplog.at_level("INFO"):
        storage.write("f", b"x")
        assert storage.read("f") == b"x"
    assert "Request URL" not in caplog.text
