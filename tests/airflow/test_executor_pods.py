"""The Kubernetes executor, by the variable that marks its Pods and a container's mounts. No real one runs."""

import re
from unittest import mock

import pytest

from nni_airflow.cli.installation import check_airflow
from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.planning import root
from tests.support import operators

ROOT_FS = "700 600 0:50 / / rw,relatime - overlay overlay rw,lowerdir=/l,upperdir=/u\n"
EMPTY_DIR = "701 700 8:1 /var/lib/kubelet/pods/1f/volumes/kubernetes.io~empty-dir/v {} rw - ext4 /dev/sda1 rw\n"
IN_MEMORY = "701 700 0:60 / {} rw - tmpfs tmpfs rw\n"
SHARE = "701 700 0:61 / {} rw shared:5 - nfs4 files:/export rw,vers=4.1\n"


@pytest.fixture
def mount(project, tmp_path, monkeypatch):
    def mount(*volumes):
        point = str(project.root).replace(" ", "\\040")
        root.MOUNTS.write_text(ROOT_FS + "".join(volume.format(point) for volume in volumes))

    monkeypatch.setattr(root, "MOUNTS", tmp_path / "mountinfo")
    monkeypatch.setenv("AIRFLOW_IS_K8S_EXECUTOR_POD", "True")
    monkeypatch.setenv("AIRFLOW__NNI__ROOT", str(project.root))
    return mount


@pytest.mark.parametrize("volumes", [[], [EMPTY_DIR], [IN_MEMORY], [SHARE, EMPTY_DIR], [SHARE.format("/other")]])
def test_a_root_that_only_one_pod_sees_is_refused_in_plan(project, mount, volumes):
    mount(*volumes)
    with pytest.raises(Exception, match="is on this Pod's own disk"):
        operators.plan(operators.tasks("tuning", project.write().file)[0])
    assert not project.root.exists()


def test_a_local_sweep_starts_one_environment_and_keeps_the_pod_that_it_runs_in(project, mount):
    mount(SHARE)
    plan, _ = operators.tasks(
        "tuning", project.write("time.sleep(2.5); nni.report_final_result(1)", maxTrialNumber=1).file
    )
    run = operators.plan(plan)
    context = {"ti": mock.Mock(**{"xcom_pull.return_value": run.address})}
    provision, ready = (
        plan.dag.get_task(f"tune.{name}").unmap({"service": "local"}) for name in ("provision", "ready")
    )
    project.environments.add(environment := provision.execute(context))
    assert ready.poke(context).is_done
    assert not project.processes()
    assert Dispatcher(run, None).dispatch(defer_after=0)
    assert [trial["environment"] for trial in project.trials()] == [environment]


def test_doctor_tells_of_such_a_root_and_of_a_package_that_is_too_old(project, mount, monkeypatch):
    mount()
    monkeypatch.setenv("AIRFLOW__CORE__EXECUTOR", "KubernetesExecutor")
    monkeypatch.setattr("importlib.metadata.requires", lambda name: ["optuna>=99", 'torch>=99; extra == "gp"'])
    finding = check_airflow(str(project.root))
    assert not finding.is_fine
    assert re.match(r"optuna is \S+ Install optuna>=99. The results root .* Pod's own disk", finding.text)
