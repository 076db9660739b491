"""GPU placement through the real pynvml, over a stand-in for NVIDIA's library."""

import json
import socket

import pytest

from nni_airflow.testing import eventually

IDLE = "16384 0 0 ok"
HOLD = "note('gpus', os.environ['CUDA_VISIBLE_DEVICES']); wait_for('go'); nni.report_final_result(1)"


def write(project, script=HOLD, local=(), **keys):
    keys = {"trialGpuNumber": 1, "trialConcurrency": 4, "maxTrialNumber": 4, **keys}
    return project.write(script, trainingService={"platform": "local", **dict(local)}, **keys)


def gpus_while_full(project, count, process):
    """What the trials hold once the dispatcher says that no more fit. Then lets the sweep finish."""
    project.await_notes("gpus", count)
    eventually(lambda: count == 4 or "Trials are waiting: GPU" in process.errors())
    held = sorted(project.notes("gpus"))
    project.signal("go")
    assert process.wait() == 0
    return held


def reported_gpus(project):
    (status,) = project.root.glob("*/*/environments/*/status.json")
    return json.loads(status.read_text())["gpus"]


@pytest.mark.slow
def test_a_busy_gpu_is_named_with_the_setting_that_shares_it(project, set_gpus):
    set_gpus("8192 400 4242 ok")
    process = write(project, maxTrialNumber=1).start()
    eventually(lambda: "used by process 4242 (Xorg) (set useActiveGpu: true" in process.errors())
    (gpu,) = reported_gpus(project)
    assert gpu == gpu | {
        "name": "Stand-in GPU",
        "memory_total": 8192,
        "memory_used": 400,
        "memory_free": 7792,
        "utilization": 17,
    }
    set_gpus("8192 0 0 ok")
    project.signal("go")
    assert process.wait() == 0


@pytest.mark.slow
def test_the_wait_for_a_busy_gpu_has_a_deadline(project, set_gpus):
    set_gpus("8192 400 4242 ok")
    reason = write(project, capacityTimeout=2).run(code=1)["reason"]
    assert "capacityTimeout, 2s" in reason
    assert "process 4242" in reason


@pytest.mark.parametrize(
    ("gpus", "keys", "reason"),
    [
        ([IDLE] * 2, {"trialGpuNumber": 4}, "trialGpuNumber is 4, but there are 2 GPUs"),
        ([IDLE] * 2, {"local": {"gpuIndices": "0,5"}}, "names GPU 5, but there are 2"),
        ([IDLE], {"trialGpuMemory": "24gb"}, "trialGpuMemory is 24576 MB, but the GPUs have [16384] MB"),
        (None, {}, "nvmlInit: Driver Not Loaded"),
    ],
)
def test_a_request_that_can_never_be_met_fails_before_any_trial(project, set_gpus, gpus, keys, reason):
    if gpus:
        set_gpus(*gpus)
    summary = write(project, **keys).run(code=1)
    assert reason in summary["reason"]
    assert socket.gethostname() in summary["reason"]
    assert not project.trials()


@pytest.mark.parametrize(
    ("gpus", "keys", "expected"),
    [
        ([IDLE] * 2, {"local": {"maxTrialNumberPerGpu": 2}}, ["0", "0", "1", "1"]),
        ([IDLE] * 2, {"local": {"maxTrialNumberPerGpu": 2, "reuseMode": False}}, ["0", "0", "1", "1"]),
        ([IDLE] * 4, {"local": {"maxTrialNumberPerGpu": 4}}, ["0", "1", "2", "3"]),
        ([IDLE] * 5, {"trialGpuNumber": 2}, ["0,1", "2,3"]),
        ([IDLE] * 4, {"local": {"gpuIndices": [1, 3]}}, ["1", "3"]),
        ([IDLE] * 4, {"env": {"CUDA_VISIBLE_DEVICES": "3,GPU-2c0"}}, ["2", "3"]),
        ([IDLE, "16384 9 7 ok"], {}, ["0"]),
        ([IDLE, "16384 9 7 ok"], {"local": {"useActiveGpu": True}}, ["0", "1"]),
        ([IDLE], {"trialGpuMemory": "7gb"}, ["0", "0"]),
        (["16384 4096 7 ok"], {"trialGpuMemory": "7gb", "local": {"useActiveGpu": True}}, ["0"]),
        (["16384 0 0 coy"], {"trialGpuMemory": "1gb"}, ["0"]),
    ],
)
@pytest.mark.slow
def test_placement(project, set_gpus, gpus, keys, expected):
    set_gpus(*gpus)
    assert gpus_while_full(project, len(expected), write(project, **keys).start()) == expected


@pytest.mark.slow
def test_a_trial_that_runs_out_of_memory_while_sharing_is_rerun_alone(project, set_gpus):
    set_gpus(IDLE)
    script = """
        marker = os.environ["NNI_OUTPUT_DIR"] + "/tried"
        if number == 0 and not os.path.exists(marker):
            open(marker, "w")
            nni.report_final_result(99)
            sys.exit("RuntimeError: CUDA out of memory")
        time.sleep(0.5)
        nni.report_final_result(1)
    """
    write(project, script, trialGpuMemory="7gb", maxFailedTrials=1).run()
    rerun, *others = project.trials()
    assert (rerun["attempts"], rerun["value"]) == (2, 1)
    assert all(other["ended"] <= rerun["started"] or other["started"] >= rerun["ended"] for other in others)


def test_running_out_of_memory_alone_is_a_failure(project, set_gpus):
    set_gpus(IDLE)
    write(project, "sys.exit('CUDA out of memory')", maxTrialNumber=1).run(code=1)
    assert project.trials()[0]["attempts"] == 1


def test_a_gpu_that_disappears_gets_no_more_trials(project, set_gpus):
    set_gpus(IDLE, IDLE)
    process = write(project, trialConcurrency=1, maxTrialNumber=2).start()
    project.await_notes("gpus")
    set_gpus("0 0 0 lost", IDLE)
    project.signal("go")
    assert process.wait() == 0
    assert project.notes("gpus") == ["0", "1"]


@pytest.mark.slow
def test_two_sweeps_on_one_host_never_take_the_same_gpu(project, set_gpus):
    set_gpus(IDLE, IDLE)
    write(project, maxTrialNumber=1, local={"maxTrialNumberPerGpu": 2})
    processes = [project.start(run_id=name) for name in "abc"]
    eventually(lambda: any("held by another sweep" in process.errors() for process in processes))
    assert sorted(project.await_notes("gpus", 2)) == ["0", "1"]
    project.signal("go")
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert [trial["attempts"] for name in "abc" for trial in project.trials(name)] == [1, 1, 1]
