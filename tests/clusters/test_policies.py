"""Clusters with Kubeflow Trainer, queues, sidecars and security standards. The API server is real."""

import json
import os
import stat
from pathlib import Path

import pytest
import yaml

from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.environments.services import Services
from nni_airflow.platforms.base import folder_of
from nni_airflow.runner.messages import RunnerState, encode
from nni_airflow.testing import Harness, eventually
from tests.clusters.test_kubernetes import HOLDS_ONCE, SAVES, assert_nothing_is_left
from tests.support.clusters import ON_A_CLUSTER, WORKLOADS
from tools.cluster.control_plane import path_of

pytestmark = ON_A_CLUSTER


def test_a_train_job_runs_in_its_runtimes_image_and_is_reached_through_the_api(project, team):
    block = team.block("trainer", storage=None, worker={"cpuNumber": 1}, podTemplate={"spec": {"nodeSelector": {}}})
    best = project.write(SAVES, trainingService=block, env={"KEY": "$(HOME)"}).run()["best"]
    assert (Path(best["output"], "model").read_text(), project.log(0)) == (str(best["number"]), "training $(HOME)\n")
    ((container,),) = [
        p.manifest["spec"]["containers"] for key, p in team.node.pods.items() if key[0] == team.namespace
    ]
    assert (container["image"].startswith("pytorch/"), container["resources"]["limits"]) == (True, {"cpu": "1"})
    assert_nothing_is_left(team)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"master": {}}, "Give only worker"),
        ({"podTemplate": {"spec": {"hostNetwork": True}}}, "cannot set hostNetwork"),
        ({"podSecurity": "Restricted"}, "allows no volume of nfs"),
    ],
)
def test_what_a_train_job_or_the_standard_cannot_have_is_refused(project, team, keys, words):
    assert words in project.write(trainingService=team.block("trainer", **keys)).refusal(command="validate")


def held_back(team, platform):
    kind = {"kubernetes": "pods", "kubeflow": "pytorchjobs", "trainer": "trainjobs"}[platform]
    found = [one for one in team.items(kind, WORKLOADS[kind]) if "deletionTimestamp" not in one["metadata"]]
    specs = ((one, one["spec"].get("runPolicy", one["spec"])) for one in found)
    names = [one["metadata"]["name"] for one, spec in specs if spec.get("suspend") or spec.get("schedulingGates")]
    return [team.path(f"{kind}/{name}", WORKLOADS[kind]) for name in names]


def set_admitted(team, platform, path, is_admitted):
    spec = {"schedulingGates": None} if platform == "kubernetes" else {"suspend": not is_admitted}
    if platform == "kubernetes" and not is_admitted:
        team.control.client.delete(path)
    else:
        team.control.patch(path, {"spec": {"runPolicy": spec} if platform == "kubeflow" else spec})


@pytest.mark.parametrize("platform", ["kubernetes", "kubeflow", "trainer"])
def test_time_in_kueue_is_only_waiting_and_a_pre_empted_trial_is_rerun(project, team, platform):
    team.label(webhooks="kueue")
    keys = {"maxTrialNumber": 1, "capacityTimeout": 30, "startTimeout": 60}
    process = project.write(HOLDS_ONCE, trainingService=team.block(platform, queueName="gpus"), **keys).start()
    eventually(lambda: "waiting in the Kueue queue gpus" in process.errors())
    (first,) = held_back(team, platform)
    set_admitted(team, platform, first, True)
    project.await_notes("held")
    set_admitted(team, platform, first, False)
    (second,) = eventually(lambda: set(held_back(team, platform)) - {first})
    set_admitted(team, platform, second, True)
    assert process.wait(120) == 0, process.errors()
    assert [(trial["state"], trial["attempts"]) for trial in project.trials()] == [("SUCCEEDED", 2)]
    assert_nothing_is_left(team)


def test_the_pods_of_one_trial_are_one_group_in_the_queue(project, team):
    block = team.block(nodes=2, queueName="gpus")
    pods = list(yaml.safe_load_all(project.write(trainingService=block).cli(command="render").output()))[:2]
    (group,) = {pod["metadata"]["labels"]["kueue.x-k8s.io/pod-group-name"] for pod in pods}
    assert group
    assert {pod["metadata"]["annotations"]["kueue.x-k8s.io/pod-group-total-count"] for pod in pods} == {"2"}


def test_a_sidecar_is_not_taken_for_our_container_and_keeps_nothing_alive(project, team):
    team.label(webhooks="mesh")
    block = team.block(storage=None)
    assert project.write(SAVES, trainingService=block).run()["trials"]["SUCCEEDED"] == 3
    (pod,) = [pod.manifest for key, pod in team.node.pods.items() if key[0] == team.namespace]
    assert [container["name"] for container in pod["spec"]["containers"]] == ["istio-proxy", "trial"]
    assert json.loads(pod["metadata"]["annotations"]["proxy.istio.io/config"])["holdApplicationUntilProxyStarts"]
    assert "code 3" in project.write(trainingService=block, setupCommand="exit 3").run(code=1, run_id="two")["reason"]
    assert_nothing_is_left(team)


@pytest.mark.skipif(os.getuid() != 0, reason="only root can be another user")
def test_one_key_gets_pods_into_a_restricted_namespace(project, team):
    team.label(**{"pod-security.kubernetes.io/enforce": "restricted"})
    project.notes_folder.chmod(0o777)
    script = "import getpass; getpass.getuser(); nni.report_final_result(os.getuid())"
    reason = project.write(script, trainingService=team.block(storage=None)).run(code=1)["reason"]
    assert "Write podSecurity: restricted" in reason
    project.write(script, trainingService=team.block(storage=None, podSecurity="restricted"))
    assert project.run("--resume")["best"]["value"] == 65532
    team.add_claim("results", team.share)
    storage = {"storageType": "pvc", "claimName": "results"}
    for platform in ("kubeflow", "frameworkcontroller"):
        block = team.block(platform, storage=storage, podSecurity="restricted")
        (service,) = Services(project.write(trainingService=block).plan(platform)).values()
        pod = {"apiVersion": "v1", "kind": "Pod"} | service.pod("a", service.roles[0], "0")
        pod["metadata"] |= {"name": "tried", "namespace": team.namespace}
        team.control.create(pod, f"{path_of(pod, named=False)}?dryRun=All")


@pytest.mark.parametrize("is_mounted", [True, False])
def test_where_the_users_match_the_runs_folder_is_closed_to_others(project, team, is_mounted):
    template = {"spec": {"securityContext": {"runAsUser": os.geteuid()}}}
    block = team.block(storage=team.mounted if is_mounted else team.nfs, podTemplate=template)
    dispatcher, modes = Dispatcher(project.write(trainingService=block, maxTrialNumber=1).plan(), None), set()
    assert dispatcher.dispatch(on_turn=lambda: modes.update(one.stat().st_mode for one in team.share.glob("nni/*")))
    assert (set(map(stat.S_IMODE, modes)), stat.S_IMODE((team.share / "nni").stat().st_mode)) == ({0o700}, 0o777)


@pytest.mark.parametrize("name", ["runner.zip", "settings.json", "code", "commands"])
def test_a_pod_obeys_nothing_on_the_share_that_airflow_has_not_signed(team, tmp_path, monkeypatch, name):
    harness = Harness(tmp_path, team.block()).prepare("note('ran')")
    service, folder = harness.service, folder_of(harness.id)
    path, submit = service.context.code.archive if name == "code" else f"{folder}/{name}", service.submit

    def alter_and_submit(*arguments):
        if name != "commands":
            service.site.write(path, service.site.read(path) + b" ")
        submit(*arguments)

    monkeypatch.setattr(service, "submit", alter_and_submit)
    harness.start()
    if name == "commands":
        harness.await_state(RunnerState.READY)
        service.site.write(f"{path}/9.jsonl", encode([harness.job(0)]))
    status = eventually(lambda: (now := harness.status()).has_ended and now)
    assert (status.state, f"its {name} is not signed" in status.reason) == (RunnerState.FAILED, True)
    assert not harness.notes("ran")
    key = service.context.results.read("share-key")
    assert not [file for file in team.share.rglob("*") if file.is_file() and key in file.read_bytes()]
    harness.close()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"podTemplate": {"spec": {"hostNetwork": True}}}, "does not allow hostNetwork"),
        ({"podTemplate": {"spec": {"securityContext": {"runAsUser": 0}}}}, "does not allow runAsUser: 0"),
        ({"queueName": "GPU_Queue"}, "like gpu-queue"),
    ],
)
def test_what_a_cluster_could_never_admit_is_refused(project, keys, words):
    service = {"platform": "kubernetes", "dockerImage": "python", "podSecurity": "restricted", **keys}
    assert words in project.write(trainingService=service).refusal(command="validate")
