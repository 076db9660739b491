"""Sweeps on a real control plane, under the Role that we ship. The node and the operators are stand-ins."""

import json
import os
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest
import yaml

from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.dispatch.watches import DecisionWatch
from nni_airflow.engine.environments.services import Services
from nni_airflow.testing import eventually
from tests.support import needs
from tests.support.clusters import IMAGE, ON_A_CLUSTER, Team
from tests.support.project import Project
from tests.sweeps.test_working_folders import check_isolation, files_in
from tools.cluster.control_plane import path_of

pytestmark = ON_A_CLUSTER

SAVES = """
    print("training", os.environ.get("KEY"))
    open(os.path.join(os.environ["NNI_OUTPUT_DIR"], "model"), "w").write(str(number))
    nni.report_final_result(parameters["x"])
"""
HOLDS_ONCE = """
    for step in range(5):
        nni.report_intermediate_result(step)
        if step == 2 and not os.path.exists(os.path.join(os.environ["NOTES"], "held")):
            note("held")
            time.sleep(600)
    nni.report_final_result(1)
"""
TOGETHER = """
    note("began", os.environ["NNI_EXP_ID"])
    wait_for("go")
    nni.report_final_result({"default": parameters["x"], "code": open("whose").read()})
"""


def assert_nothing_is_left(team):
    eventually(lambda: not team.leftovers())
    assert not team.running()


@pytest.mark.parametrize("platform", ["kubernetes", "kubeflow", "frameworkcontroller"])
@pytest.mark.parametrize("is_mounted", [True, False], ids=["mounted", "through the API"])
def test_pods_are_reused_and_leave_their_results_and_nothing_else(project, team, platform, is_mounted):
    project.variables["AIRFLOW_VAR_KEY"] = "pa55-$(HOME)-$$"
    block = team.block(platform, storage=team.mounted if is_mounted else None)
    setup = 'echo "$KEY" >> "$NOTES/setup"'
    keys = {"trialConcurrency": 2, "maxTrialNumber": 6, "env": {"KEY": "<% $variables.key %>"}, "setupCommand": setup}
    best = project.write(SAVES, trainingService=block, **keys).run()["best"]
    assert project.states() == ["SUCCEEDED"] * 6
    assert project.notes("setup") in (["pa55-$(HOME)-$$"], ["pa55-$(HOME)-$$"] * 2)
    assert Path(best["output"], "model").read_text() == str(best["number"])
    assert {project.log(number) for number in range(6)} == {"training ***\n"}
    assert "pa55" not in json.dumps([pod.manifest for pod in team.node.pods.values()])
    assert not [path for path in project.root.rglob("*") if path.is_file() and b"pa55" in path.read_bytes()]
    assert_nothing_is_left(team)
    assert not list(team.share.glob("nni/*"))


@pytest.mark.matrix
def test_without_reuse_each_trial_has_a_pod_whose_files_are_fetched_before_it_goes(project, team):
    block = team.block(storage=None, reuseMode=False)
    project.write(SAVES, trainingService=block, trialConcurrency=2, keepOutputs="all").run()
    assert len({trial["environment"] for trial in project.trials()}) == 3
    assert [Path(trial["output"], "model").read_text() for trial in project.trials()] == ["0", "1", "2"]


@pytest.fixture
def azure(team, tmp_path, monkeypatch):
    """Storage that has no links and no modes on either side, and an `az` that knows its key."""
    library, source = tmp_path / "azure.so", needs.REPOSITORY / "tests" / "support" / "azure_files.c"
    subprocess.run([needs.program("gcc"), "-shared", "-fPIC", "-o", library, source], check=True)
    (tmp_path / "az").write_text('#!/bin/sh\ncase "$*" in *vault-name=vault*--name=key*) echo the-key;; esac\n')
    (tmp_path / "az").chmod(0o755)
    team.node.shares["files"], team.node.everywhere["/opt/azure.so"] = team.share, library
    monkeypatch.setattr(team.node, "azure_variables", {"LD_PRELOAD": "/opt/azure.so", "AZURE_FILES": "/tmp/mount"})
    storage = {"storageType": "azureStorage", "azureAccount": "account", "azureShare": "files"}
    storage |= {"keyVaultName": "vault", "keyVaultKey": "key", "localMountPoint": str(team.share)}
    path = f"{tmp_path}:{os.environ['PATH']}"
    return storage, {"LD_PRELOAD": str(library), "AZURE_FILES": str(team.share), "PATH": path}


@pytest.mark.parametrize("style", ["nfs", "azure"])
def test_two_sweeps_of_three_environments_share_a_share_and_nothing_on_it(project, team, tmp_path, request, style):
    storage, variables = request.getfixturevalue("azure") if style == "azure" else (team.mounted, {})
    rival = Project(tmp_path / "rival", tmp_path / "its results", tmp_path / "its notes")
    team.node.everywhere[str(rival.notes_folder)] = rival.notes_folder
    processes = []
    for side, platform in ((project, "kubeflow"), (rival, "frameworkcontroller")):
        side.add("whose", platform)
        side.variables |= variables
        side.write(
            TOGETHER, trainingService=team.block(platform, storage=storage), trialConcurrency=3, maxTrialNumber=6
        )
        processes.append(side.start())
    try:
        for side in (project, rival):
            assert side.await_notes("began", 3) == [side.open().plan.experiment_id] * 3
        entries = [path.read_bytes()[:64] for path in team.share.rglob("runner.zip")]
        assert len(set(entries)) == len(entries) == 6
        for side, process, platform in zip(
            (project, rival), processes, ("kubeflow", "frameworkcontroller"), strict=True
        ):
            side.signal("go")
            assert process.wait(120) == 0, process.errors()
            assert [trial["metrics"]["code"] for trial in side.trials()] == [platform] * 6
            assert len({trial["environment"] for trial in side.trials()}) == 3
    finally:
        rival.clean_up()
    assert_nothing_is_left(team)


@pytest.mark.skipif(os.getuid() != 0, reason="only root can be another user")
def test_a_pod_of_another_user_works_on_a_claim_whatever_airflows_umask(project, team):
    team.add_claim("results", team.share)
    team.share.chmod(0o777)
    project.notes_folder.chmod(0o777)
    storage = {"storageType": "PVC", "claimName": "results", "localMountPoint": str(team.share)}
    template = {"spec": {"securityContext": {"runAsUser": 4321}}}
    block = team.block(storage=storage, podTemplate=template, channel="websocket")
    project.write("nni.report_final_result(os.getuid())", trainingService=block)
    under_umask = ["sh", "-c", 'umask 077; exec "$@"', "-", needs.program(".venv/bin/nni-airflow")]
    process = project.cli("--json", program=under_umask)
    assert process.json()["best"]["value"] == 4321
    assert "without a WebSocket" not in process.errors()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"dockerImage": "slow/model:7"}, ["startTimeout", "ImagePullBackOff", "slow/model:7", "i/o timeout"]),
        ({"dockerImage": "misspelt:1"}, ["misspelt:1 cannot be pulled", "not found"]),
        ({"dockerImage": "busybox"}, ["python3: not found", "no Python 3.8"]),
        ({"trialGpuNumber": 8}, ["startTimeout", "Unschedulable", "Insufficient nvidia.com/gpu"]),
        ({"storage": {"storageType": "nfs", "server": "s", "path": "/typo"}}, ["FailedMount", "/typo"]),
        ({"podTemplate": {"spec": {"nodeSelecter": {}}}}, ['unknown field "spec.nodeSelecter"']),
        ({"namespace": "kube-system"}, ["cannot list resource", "rbac.yaml"]),
        ({"connId": "absent"}, ["connection (absent) cannot be used"]),
    ],
)
def test_a_pod_that_never_works_fails_the_run_in_the_clusters_words(project, team, keys, words):
    limit = 6 if "startTimeout" in words or "FailedMount" in words else 600
    reason = project.write(trainingService=team.block(**keys), startTimeout=limit).run(code=1)["reason"]
    assert all(word in reason for word in words), reason
    assert project.trials() == []
    assert_nothing_is_left(team)


@pytest.mark.parametrize(("resource", "verb"), [("pods", "delete"), ("secrets", "create"), ("pods/exec", "get")])
@pytest.mark.matrix
def test_a_missing_permission_is_named_before_any_trial(project, team, resource, verb):
    path = team.path("roles/nni-airflow", "apis/rbac.authorization.k8s.io/v1")
    rules = team.control.get(path)["rules"]
    team.control.patch(path, {"rules": [r for r in rules if resource not in r["resources"] or verb not in r["verbs"]]})
    reason = project.write(trainingService=team.block(storage=None)).run(code=1)["reason"]
    assert f'cannot {verb} resource "{resource}"' in reason
    assert_nothing_is_left(team)


def set_quota(team, pods):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "small"}}
    path = path_of(team.create(quota | {"spec": {"hard": {"pods": pods}}}))
    eventually(lambda: team.control.get(path)["status"].get("used"))


@pytest.mark.parametrize("platform", ["kubernetes", "kubeflow", "frameworkcontroller"])
def test_a_quota_of_nothing_fails_the_run(project, team, platform):
    set_quota(team, 0)
    reason = project.write(trainingService=team.block(platform), startTimeout=6).run(code=1)["reason"]
    assert "exceeded quota: small" in reason
    assert_nothing_is_left(team)


def test_a_sweep_goes_on_within_a_quota(project, team):
    set_quota(team, 1)
    process = project.write(trainingService=team.block(), trialConcurrency=3, maxTrialNumber=5).cli()
    assert "exceeded quota: small" in process.errors()
    assert project.states() == ["SUCCEEDED"] * 5


ENDINGS = {
    "eviction": (Team.evict, ("EvictionByEvictionAPI", "was deleted", "SIGTERM")),
    "pressure": (lambda team, name: team.running()[name].evict_under_pressure(), ("low on resource",)),
    "deletion": (
        lambda team, name: team.control.client.delete(team.path(f"pods/{name}?gracePeriodSeconds=0")),
        ("restarted", "replaced", "took it back", "deleted", "code 137", "has ended ("),
    ),
}


@pytest.mark.parametrize(
    ("platform", "ending", "is_mounted"),
    [
        ("kubernetes", "eviction", True),
        ("kubernetes", "pressure", False),
        ("kubeflow", "deletion", True),
        ("frameworkcontroller", "deletion", False),
    ],
)
def test_the_trial_of_a_pod_that_is_taken_away_is_rerun_and_counts_once(project, team, platform, ending, is_mounted):
    block = team.block(platform, storage=team.mounted if is_mounted else None)
    process = project.write(HOLDS_ONCE, trainingService=block, maxTrialNumber=1).start()
    eventually(lambda: [trial["intermediates"] for trial in project.trials()] == [[0, 1, 2]])
    end, words = ENDINGS[ending]
    end(team, *team.running())
    assert process.wait(120) == 0, process.errors()
    assert any(word in process.errors() for word in words), process.errors()
    assert [(trial["attempts"], trial["intermediates"]) for trial in project.trials()] == [(2, [0, 1, 2, 3, 4])]
    assert_nothing_is_left(team)


def test_the_wait_for_a_new_node_outlasts_start_timeout_and_ends_at_capacity_timeout(project, team, monkeypatch):
    process = project.write(HOLDS_ONCE, trainingService=team.block(), maxTrialNumber=1).start()
    project.await_notes("held")
    process.kill()
    monkeypatch.setattr(team.node, "start_delay", 600)
    team.evict(*team.running())
    project.write(HOLDS_ONCE, trainingService=team.block(), maxTrialNumber=1, startTimeout=1, capacityTimeout=15)
    assert "No trial could start within capacityTimeout, 15s" in project.run("--resume", code=1)["reason"]
    assert_nothing_is_left(team)


@pytest.mark.parametrize("platform", ["kubernetes", "frameworkcontroller"])
def test_running_out_of_memory_fails_that_trial_alone(project, team, platform):
    process = project.write(HOLDS_ONCE, trainingService=team.block(platform), maxTrialNumber=2).start()
    project.await_notes("held")
    next(iter(team.running().values())).run_out_of_memory()
    assert process.wait(120) == 0, process.errors()
    assert project.states() == ["FAILED", "SUCCEEDED"]
    assert "OOMKilled" in project.trials()[0]["reason"]


def test_pods_that_are_lost_together_before_they_start_are_replaced(project, team, monkeypatch):
    monkeypatch.setattr(team.node, "start_delay", 600)
    process = project.write(trainingService=team.block(), trialConcurrency=3).start()
    eventually(lambda: [pod["spec"].get("nodeName") for pod in team.items("pods")] == ["node"] * 3)
    eventually(lambda: "waiting for its Pod" in process.errors())
    team.node.start_delay = 0
    team.control.client.delete(team.path("pods"))
    assert process.wait(120) == 0, process.errors()


def test_one_list_polls_all_and_pods_go_as_the_work_runs_out(project, team):
    script = "note('began'); wait_for('last' if number == 0 else 'go'); nni.report_final_result(1)"
    process = project.write(script, trainingService=team.block(), trialConcurrency=3).start()
    project.await_notes("began", 3)
    (service,) = Services(run := project.open()).values()
    os.kill(process.pid, 19)
    before = len(team.requests())
    assert {status.state for status in service.status(list(run.read_state().environments)).values()} == {"ready"}
    assert eventually(lambda: team.requests()[before:])[-1:] == [("list", "pods")]
    assert Counter(team.requests()[before:]).keys() == {("list", "pods")}
    assert len(team.requests()[before:]) <= 2  # the dispatcher may have had one under way
    os.kill(process.pid, 18)
    project.signal("go")
    eventually(lambda: len(team.items("pods")) == len(team.items("secrets")) == 1)
    project.signal("last")
    assert process.wait(120) == 0


def test_a_new_dispatcher_adopts_a_pod_and_an_orphan_ends_itself(project, team):
    script = "note('began'); wait_for(f'go-{number}'); nni.report_final_result(1)"
    first = project.write(script, trainingService=team.block(storage=None), orphanTimeout=15).start()
    project.await_notes("began")
    first.kill()
    project.signal("go-0")
    second = project.start("--resume")
    project.await_notes("began", 2)
    second.kill()
    assert project.trials()[0]["attempts"] == 1
    (pod,) = eventually(lambda: [pod for pod in team.items("pods") if pod["status"]["phase"] == "Succeeded"])
    assert "no dispatcher renewed its lease" in pod["status"]["containerStatuses"][0]["state"]["terminated"]["message"]


@pytest.mark.parametrize("is_mounted", [True, False])
def test_a_pod_finishes_its_trial_and_keeps_its_files_while_the_dag_is_paused(project, team, monkeypatch, is_mounted):
    script = "note('began'); wait_for('go'); print('the log'); nni.report_final_result(1); note('ended')"
    block = team.block() if is_mounted else team.block(storage=None)
    run = project.write(script, maxTrialNumber=1, orphanTimeout=8, trainingService=block).plan()
    dispatcher = Dispatcher(run, None)
    assert not dispatcher.dispatch(defer_after=0.5)
    watch = DecisionWatch(run, **dispatcher.watch_arguments())
    project.signal("go")
    eventually(lambda: watch.poll() is not None, pause=0.5)
    fired, (environment,) = time.time(), dispatcher.state.environments
    (service,) = Services(run).values()
    status = lambda: service.status([environment])[environment]  # noqa: E731
    eventually(lambda: status().has_ended or status().time > fired + 10, pause=1)
    assert status().has_ended == is_mounted
    assert Dispatcher(run, None).dispatch()
    assert ([trial["attempts"] for trial in project.trials()], project.log()) == ([1], "the log\n")


def test_a_cluster_beside_a_machine_gets_its_share_of_the_trials(project, team):
    script = "note('began', 'NNI_NODE_RANK' in os.environ); wait_for('go'); nni.report_final_result(1)"
    pool = [{"platform": "local", "trialConcurrency": 1}, team.block()]
    process = project.write(script, trainingService=pool, trialConcurrency=3, maxTrialNumber=9).start()
    assert sorted(project.await_notes("began", 3)) == ["False", "True", "True"]
    assert len(team.items("pods")) == 2
    project.signal("go")
    assert process.wait(120) == 0


@pytest.mark.matrix
def test_a_template_gives_the_rest_and_what_is_rendered_is_accepted(project, team):
    template = {
        "metadata": {"labels": {"team": "vision"}},
        "spec": {
            "tolerations": [{"key": "gpu", "operator": "Exists"}],
            "containers": [
                {"name": "mine", "image": IMAGE, "env": [{"name": "A", "value": "1"}]},
                {"name": "b", "image": "b"},
            ],
        },
    }
    project.add("pod.yaml", yaml.safe_dump({"apiVersion": "v1", "kind": "Pod"} | template))
    roles = {name: {"cpuNumber": "500m", "memorySize": "1gb", "gpuNumber": 1} for name in ("worker", "ps")}
    blocks = [
        team.block(name, podTemplateFile="pod.yaml") for name in ("kubernetes", "kubeflow", "frameworkcontroller")
    ]
    blocks.append(blocks[1] | {"operator": "tf-operator", "apiVersion": "v1alpha2", **roles})
    output = project.write(trainingService=blocks, env={"API_KEY": "pa55"}).cli(command="render").output()
    assert "pa55" not in output
    manifests = list(yaml.safe_load_all(output))
    assert [m["kind"] for m in manifests if m["kind"] != "Secret"] == ["Pod", "PyTorchJob", "Framework", "TFJob"]
    assert team.requests() == []
    for manifest in manifests:
        manifest["metadata"]["namespace"] = team.namespace
        team.control.create(manifest, f"{path_of(manifest, named=False)}?dryRun=All")
    pod, server = manifests[0], manifests[-2]["spec"]["tfReplicaSpecs"]["PS"]["template"]["spec"]["containers"][0]
    assert (pod["metadata"]["labels"]["team"], pod["spec"]["tolerations"]) == (
        "vision",
        template["spec"]["tolerations"],
    )
    assert pod["spec"]["containers"][0]["env"][0] == {"name": "A", "value": "1"}
    assert pod["spec"]["containers"][1] == {"name": "b", "image": "b"}
    assert server["resources"]["limits"] == {"cpu": "500m", "memory": "1024Mi", "nvidia.com/gpu": "1"}


@pytest.mark.parametrize("is_mounted", [True, False])
def test_trials_in_pods_have_their_own_working_folders(project, team, is_mounted):
    check_isolation(project, trainingService=team.block(storage=team.mounted if is_mounted else None))


def test_what_an_evicted_trial_saved_in_its_working_folder_is_there_for_its_rerun(project, team):
    script = """
        if not os.path.exists("last.ckpt"):
            signal.signal(signal.SIGTERM, lambda *_: (open("last.ckpt", "w").write("5"), sys.exit(0)))
            note("held"), wait_for("never")
        nni.report_final_result(int(open("last.ckpt").read()))
    """
    process = project.write(script, trainingService=team.block(), maxTrialNumber=1).start("--json")
    project.await_notes("held")
    team.evict(*team.running())
    assert process.wait(120) == 0, process.errors()
    assert (process.json()["best"]["value"], files_in(process.json()["best"]["output"])) == (5, {"last.ckpt": "5"})
