"""The cluster examples under a real scheduler."""

import re
from pathlib import Path

import pytest

from nni_airflow import load_trials
from nni_airflow.testing import eventually
from tests.support.clusters import Team, need_containers, running_cluster
from tests.support.openpai import OpenPai

pytestmark = pytest.mark.xdist_group("airflow")


@pytest.fixture(scope="module")
def team(airflow, tmp_path_factory):
    """On a cluster of its own, which would otherwise idle at some cost until the last test."""
    with running_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        team = Team(cluster, tmp_path_factory.mktemp("share"))
        team.add_claim("nni-share", team.share)
        airflow.add_connection("trial_cluster", team.connection)
        yield team


def run_example(airflow, platform):
    run = airflow.trigger(f"on_{platform}", conf={"maxTrialNumber": 1})
    assert airflow.final_state(run) == "success"
    assert "node 0 of 127." in airflow.log(run, "search.trial", 0)
    assert airflow.xcom(run, "result")["best"]["value"] < 100


@pytest.mark.parametrize("platform", ["kubernetes", "kubeflow", "frameworkcontroller"])
def test_an_example_runs_on_kubernetes(airflow, team, platform):
    run_example(airflow, platform)
    eventually(lambda: not team.leftovers())


@pytest.mark.matrix
def test_the_openpai_example_runs(airflow, share):
    need_containers()
    file = airflow.home / "dags" / "clusters" / "openpai.yml"
    file.write_text(file.read_text().replace("/mnt/openpai", str(share)))
    with OpenPai(share) as server:
        airflow.add_connection("openpai_default", server.connection)
        run_example(airflow, "openpai")
        assert [job.is_stopped for job in server.jobs.values()] == [True]


@pytest.mark.matrix
def test_dispatch_defers_while_a_pod_waits_for_a_node(airflow, team, projects, monkeypatch):
    project = projects["crowded"]
    monkeypatch.setattr(team.node, "everywhere", {str(project.notes_folder): project.notes_folder})
    run = airflow.trigger("crowded")
    airflow.wait_for(lambda: airflow.api("GET", f"{run}/taskInstances/dispatch")["state"] == "deferred", "a pause")
    assert sorted(pod["status"]["phase"] for pod in team.items("pods")) == ["Pending", "Running"]
    project.signal("go")
    assert airflow.final_state(run) == "success"
    eventually(lambda: not team.leftovers())


def test_an_evicted_pytorch_trial_goes_on_from_its_checkpoint_and_repeats_no_epoch(airflow, team):
    fixed = {"optimizer.lr": [0.01], "optimizer.clip": [None], "model.widths": [[8, 4]], "model.layer_norm": [True]}
    run = airflow.trigger("spot", conf={"searchSpace": fixed})
    airflow.wait_for(lambda: list(team.share.rglob("checkpoint.pt")), "a checkpoint")
    (pod,) = team.running()
    team.evict(pod)
    assert airflow.final_state(run) == "success"
    (trial,) = load_trials(airflow.xcom(run, "result"))
    log = Path(trial["output"]).with_name("trial.log").read_text()
    assert "'model': {'widths': [8, 4], 'layer_norm': True}, 'optimizer': {'lr': 0.01, 'clip': None}" in log
    steps = re.findall(r"epoch (\d+): loss (\S+)", log)
    assert [int(epoch) for epoch, _ in steps] == list(range(1, 17))
    assert (trial["attempts"], trial["intermediates"]) == (2, [float(loss) for _, loss in steps])
    eventually(lambda: not team.leftovers())
