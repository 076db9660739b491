"""Stand-ins for Kubeflow's training operator, Kubeflow Trainer and FrameworkController. They make Pods as those do."""

import json
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import yaml

from tools.cluster.control_plane import ControlPlane, Json, path_of

_KINDS = {
    "PyTorchJob": "kubeflow.org/v1",
    "TFJob": "kubeflow.org/v1",
    "TrainJob": "trainer.kubeflow.org/v1alpha1",
    "Framework": "frameworkcontroller.microsoft.com/v1",
}
_RUNTIMES = "trainer.kubeflow.org_clustertrainingruntimes.yaml"
_ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def _record(**fields: Json) -> Json:
    return {"type": "object", "properties": fields}


_NAME, _INTEGER = {"type": "string", "pattern": "^[a-z0-9]{1,63}$"}, {"type": "integer", "minimum": -2}
_RETRIES = _record(fancyRetryPolicy={"type": "boolean"}, maxRetryCount=_INTEGER)
_ROLE = _record(
    name=_NAME,
    taskNumber=_INTEGER,
    frameworkAttemptCompletionPolicy=_record(minFailedTaskCount=_INTEGER, minSucceededTaskCount=_INTEGER),
    task=_record(retryPolicy=_RETRIES, podGracefulDeletionTimeoutSec=_INTEGER, pod=_ANYTHING),
)
_FRAMEWORK = _record(
    metadata=_record(name=_NAME),
    spec=_record(
        executionType={"type": "string", "enum": ["Create", "Start", "Stop"]},
        retryPolicy=_RETRIES,
        taskRoles={"type": "array", "items": _ROLE},
    ),
    status=_ANYTHING,
)


def definitions(published: Path) -> Iterator[Json]:
    """Kubeflow's own, if they are in the folder `published`. Without them, its jobs are not validated."""
    if (published / _RUNTIMES).exists():
        yield yaml.load((published / _RUNTIMES).read_bytes(), yaml.CSafeLoader)
    for kind, api_version in _KINDS.items():
        plural, (group, version) = f"{kind.lower()}s", api_version.split("/")
        if (file := published / f"{group}_{plural}.yaml").exists():
            yield yaml.load(file.read_bytes(), yaml.CSafeLoader)
            continue
        schema = {"openAPIV3Schema": _FRAMEWORK if kind == "Framework" else _ANYTHING}
        versions = [{"name": version, "served": True, "storage": True, "schema": schema}]
        yield {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{plural}.{group}"},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": versions,
            },
        }


class Operators:
    """Like the real ones, they make a Pod again if it is deleted while its job lives.

    FrameworkController also deletes a Pod that has ended, and tells no one of a Pod that is refused.
    """

    def __init__(self, control: ControlPlane, published: Path) -> None:
        self._control = control
        self._jobs: dict[str, Json] = {}
        self._runtime: Json = {"containers": [{"name": "node", "image": "pytorch/pytorch"}]}
        if (file := published / "torch-distributed-runtime.yaml").exists():
            (job,) = control.create(yaml.safe_load(file.read_bytes()))["spec"]["template"]["spec"]["replicatedJobs"]
            self._runtime = job["template"]["spec"]["template"]["spec"]
        for kind, api_version in _KINDS.items():
            control.watch(f"/apis/{api_version}/{kind.lower()}s", self._notice_job)
        control.watch("/api/v1/pods", self._notice_pod)

    def _notice_job(self, change: str, job: Json) -> None:
        """A job that is suspended has no Pods."""
        uid = job["metadata"]["uid"]
        if change == "DELETED":
            self._jobs.pop(uid, None)
        elif job["spec"].get("runPolicy", job["spec"]).get("suspend"):
            for pod in self._pods_of(job) if self._jobs.pop(uid, None) else ():
                self._control.client.delete(path_of(pod))
        elif uid not in self._jobs:
            self._jobs[uid] = job
            threading.Thread(target=self._make_pods, args=(job,), daemon=True).start()

    def _pods_of(self, job: Json) -> Iterator[Json]:
        if job["kind"] == "TrainJob":
            return _trainer_pods(job, self._runtime)
        return _framework_pods(job) if job["kind"] == "Framework" else _kubeflow_pods(job)

    def _notice_pod(self, change: str, pod: Json) -> None:
        owners = [self._jobs.get(owner["uid"]) for owner in pod["metadata"].get("ownerReferences", ())]
        for job in filter(None, owners):
            if job["kind"] == "Framework" and pod["status"]["phase"] in ("Succeeded", "Failed"):
                self._complete(job, pod)
            elif change == "DELETED":
                threading.Thread(target=self._make_pods, args=(job,), daemon=True).start()

    def _complete(self, framework: Json, pod: Json) -> None:
        if "deletionTimestamp" in pod["metadata"]:
            return
        end = pod["status"]["containerStatuses"][0]["state"]["terminated"]
        container = {"code": end["exitCode"], "reason": end["reason"], "message": end.get("message", "")}
        completion = {"phrase": "ContainerUnrecognizedFailed", "pod": {"containers": [container]}}
        tasks = [{"taskStatuses": [{"attemptStatus": {"completionStatus": completion}}]}]
        self._control.patch(path_of(framework), {"status": {"attemptStatus": {"taskRoleStatuses": tasks}}})
        self._control.client.delete(path_of(pod))

    def _make_pods(self, job: Json) -> None:
        for pod in self._pods_of(job):
            while self._control.client.get(path_of(job)).is_success:
                try:
                    self._control.create(pod)
                    break
                except ValueError as error:
                    if "already exists" in str(error):
                        break
                    if job["kind"] != "Framework":
                        self._control.warn(job, "FailedCreatePod", f"Error creating: {error}")
                    time.sleep(1)


def _kubeflow_pods(job: Json) -> Iterator[Json]:
    name, is_torch = job["metadata"]["name"], job["kind"] == "PyTorchJob"
    replicas = job["spec"]["pytorchReplicaSpecs" if is_torch else "tfReplicaSpecs"]
    hosts = {kind.lower(): [f"{name}-{kind.lower()}-{n}" for n in range(s["replicas"])] for kind, s in replicas.items()}
    assert set(replicas) <= ({"Master", "Worker"} if is_torch else {"Chief", "Master", "PS", "Worker", "Evaluator"})
    for kind, spec in replicas.items():
        assert spec["template"]["spec"]["containers"][0]["name"] == ("pytorch" if is_torch else "tensorflow")
        for index, host in enumerate(hosts[kind.lower()]):
            variables = {}
            if not is_torch:
                variables = {
                    "TF_CONFIG": json.dumps({"cluster": hosts, "task": {"type": kind.lower(), "index": index}})
                }
            elif "Master" in replicas:
                size, rank = sum(map(len, hosts.values())), index + (kind == "Worker")
                variables = {"MASTER_ADDR": hosts["master"][0], "WORLD_SIZE": str(size), "RANK": str(rank)}
            yield _pod(
                job, host, spec["template"], variables, labels={"training.kubeflow.org/replica-index": str(index)}
            )


def _trainer_pods(job: Json, runtime: Json) -> Iterator[Json]:
    trainer, (patch,) = job["spec"]["trainer"], job["spec"]["runtimePatches"]
    (replicated,) = patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
    template = replicated["template"]["spec"]["template"]
    (patched,) = template["spec"]["containers"]
    assert (replicated["name"], patched["name"], "env" in patched) == ("node", "node", False)
    own = (
        runtime["containers"][0]
        | patched
        | {key: trainer[key] for key in ("image", "command", "env") if key in trainer}
    )
    spec = runtime | template["spec"] | {"containers": [own | {"resources": trainer.get("resourcesPerNode", {})}]}
    for index in range(trainer["numNodes"]):
        name = f"{job['metadata']['name']}-node-0-{index}-{job['metadata']['uid'][:5]}"
        marks = {"batch.kubernetes.io/job-completion-index": str(index)}
        yield _pod(job, name, template | {"spec": spec}, {"PET_NODE_RANK": str(index)}, labels=marks, annotations=marks)


def _framework_pods(job: Json) -> Iterator[Json]:
    for role in job["spec"]["taskRoles"]:
        for index in range(role["taskNumber"]):
            known = {"FC_TASKROLE_NAME": role["name"], "FC_TASK_INDEX": str(index)}
            name = f"{job['metadata']['name']}-{role['name']}-{index}"
            yield _pod(job, name, role["task"]["pod"], known, labels=known, annotations=known)


def _pod(job: Json, name: str, template: Json, variables: dict[str, str], **marks: dict[str, str]) -> Json:
    pod: Json = json.loads(json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {}} | template))
    owner = {key: job[key] for key in ("apiVersion", "kind")} | {key: job["metadata"][key] for key in ("name", "uid")}
    pod["metadata"] |= {"name": name, "namespace": job["metadata"]["namespace"], "ownerReferences": [owner]}
    pod["metadata"] |= {key: pod["metadata"].get(key, {}) | value for key, value in marks.items()}
    pod["spec"]["containers"][0]["env"] += [{"name": key, "value": value} for key, value in variables.items()]
    return pod
