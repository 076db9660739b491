"""OpenPAI's platform and hook against a stand-in server, and its jobs on FrameworkController."""

import json
import textwrap
from pathlib import Path

import pytest
import yaml

from nni_airflow.cli.main import main
from nni_airflow.testing import eventually
from tests.support.clusters import IMAGE, ON_A_CLUSTER
from tests.support.needs import CORPUS
from tests.support.openpai import TOKEN, USER
from tests.support.project import choice
from tests.sweeps.test_working_folders import check_isolation
from tools.cluster.control_plane import path_of

JOB = f"""
protocolVersion: 2
name: digits
type: job
parameters: {{x: 0.5, flags: --fast --quiet}}
secrets: {{db: {{key: "pa55 <&> $(word)"}}}}
prerequisites:
  - {{type: dockerimage, name: image, uri: "{IMAGE}", auth: {{username: me, password: <% $secrets.db.key %>}}}}
taskRoles:
  ps_server:
    dockerImage: image
    resourcePerInstance: {{cpu: 1, memoryMB: 512, gpu: 0}}
    completion: {{minSucceededInstances: -1}}
    commands: [sleep 600]
  worker:
    instances: 2
    dockerImage: image
    resourcePerInstance: {{cpu: 1, memoryMB: 512, gpu: 0, ports: {{grpc: 2}}}}
    commands:
      - python ../trial.py <% $parameters.x %> "<% $secrets.db.key %>" <% $parameters.flags %> $PAI_HOST_IP_psserver_0
deployments:
  - {{name: fresh, taskRoles: {{worker: {{preCommands: [mkdir clone, cd clone]}}}}}}
defaults: {{deployment: fresh}}
"""
TUNED = """
    note("calls", json.dumps(sys.argv[1:]))
    print("the key is", sys.argv[2])
    nni.report_final_result(len(sys.argv[1]))
"""


def test_jobs_are_reused_and_stopped(project, openpai):
    script = "open(os.environ['NNI_OUTPUT_DIR'] + '/model', 'w').write(os.environ['TOKEN']); nni.report_final_result(1)"
    block = openpai.block | {"connId": None, "host": openpai.url, "username": USER, "token": TOKEN}
    best = project.write(script, trainingService=block, maxTrialNumber=5, env={"TOKEN": "a/b='c'"}).run()["best"]
    assert Path(best["output"], "model").read_text() == "a/b='c'"
    (job,) = openpai.jobs.values()
    assert job.is_stopped
    assert not [path for path in project.root.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]
    assert not list(openpai.share.glob("nni/*"))


@pytest.mark.parametrize("platform", ["openpai", pytest.param("frameworkcontroller", marks=ON_A_CLUSTER)])
def test_a_jobs_parameters_are_tuned(project, request, platform):
    if platform == "openpai":
        block = request.getfixturevalue("openpai").block
    else:
        block = request.getfixturevalue("team").block(platform, taskRoles=None)
    project.add("job.yaml", JOB)
    space = {"x": choice("a; b", "longer `one`")}
    project.write(
        TUNED, trainingService=block | {"openpaiConfigFile": "job.yaml"}, searchSpace=space, trialCommand=None
    )
    assert "pa55" not in project.cli(command="render").output() + project.cli(command="validate").output()
    assert project.run()["best"]["parameters"] == {"x": "longer `one`"}
    calls = sorted(map(json.loads, project.notes("calls")))
    assert [call[:4] for call in calls] == [
        [x, "pa55 <&> $(word)", "--fast", "--quiet"] for x in space["x"]["_value"] for _ in range(2)
    ]
    assert calls[0][4].startswith("127.")
    assert project.log() == "the key is ***\n"
    assert not [path for path in project.root.rglob("*") if path.is_file() and b"pa55" in path.read_bytes()]


def test_passing_faults_cost_nothing_and_one_job_exists(project, openpai):
    openpai.faults["POST"] += [(500, False), (500, True)]
    openpai.faults["GET"] += [(429, False), (502, False)]
    project.write(trainingService=openpai.block).run()
    assert len(openpai.jobs) == 1
    assert [method for method, *_ in openpai.requests].count("POST") == 3


def test_a_token_that_expires_spares_the_jobs_that_run(project, openpai):
    process = project.write(
        "note('began'); wait_for('go'); nni.report_final_result(1)", trainingService=openpai.block
    ).start()
    project.await_notes("began")
    openpai.faults["GET"] += [(401, False)] * 1000
    eventually(lambda: "cannot be asked" in process.errors())
    project.signal("go")
    assert process.wait(120) == 0
    assert [trial["attempts"] for trial in project.trials()] == [1, 1, 1]


def test_a_job_that_the_platform_restarts_reports_no_step_twice(project, openpai):
    project.add(
        "counting.py",
        """
        import nni.assessor, nni.tuner, os
        def note(name, text):
            print(text, file=open(os.path.join(os.environ["SEEN"], name), "a"))
        class Tuner(nni.tuner.Tuner):
            def update_search_space(self, space): pass
            def generate_parameters(self, parameter_id, **_): return {"x": 1}
            def receive_trial_result(self, parameter_id, parameters, value, **_): note("results", value)
        class Assessor(nni.assessor.Assessor):
            def assess_trial(self, trial_job_id, history):
                note("histories", history)
                return nni.assessor.AssessResult.Good
        """,
    )
    script = """
        for step in range(1, 6):
            nni.report_intermediate_result(step)
            if step == 3 and not os.path.exists(os.path.join(os.environ["NOTES"], "held")):
                note("held")
                time.sleep(600)
        wait_for("go")
        nni.report_final_result(9)
    """
    own = {key: {"className": f"counting.{key.title()}", "codeDirectory": "."} for key in ("tuner", "assessor")}
    project.variables["SEEN"] = str(project.notes_folder)
    process = project.write(script, trainingService=openpai.block, maxTrialNumber=1, **own).start()
    eventually(lambda: "[1, 2, 3]" in project.notes("histories"))
    next(iter(openpai.jobs.values())).preempt()
    eventually(lambda: "[1, 2, 3, 4, 5]" in project.notes("histories"))
    project.signal("go")
    assert process.wait(120) == 0
    assert "the platform restarted its container" in process.errors()
    assert (project.notes("histories")[-1], project.notes("results")) == ("[1, 2, 3, 4, 5]", ["9"])


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"dockerImage": "misspelt"}, "code 254 (ContainerImageNotFound"),
        ({"dockerImage": "busybox"}, "no Python 3.8"),
        ({"token": "stale"}, "401 UnauthorizedUserError"),
        ({"storageConfigName": "other"}, "NoStorageError"),
        ({}, "FailedScheduling: no GPU is free"),
    ],
)
def test_a_job_that_never_works_fails_the_run_in_the_servers_words(project, openpai, keys, words):
    openpai.is_full = not keys
    project.write(trainingService=openpai.block | keys, startTimeout=600 if keys else 12)
    assert words in project.run(code=1)["reason"]
    eventually(lambda: all(job.state in ("FAILED", "STOPPED") for job in openpai.jobs.values()))


def test_the_hook_pages_and_keeps_to_the_rate_limit(openpai, monkeypatch):
    from nni_airflow.hooks import openpai as hooks

    monkeypatch.setattr(hooks, "_PAGE", 2)
    monkeypatch.setitem(hooks._RATES, "list", (4, 1))
    openpai.is_full = True
    hook, job = hooks.OpenPaiHook("pai"), yaml.safe_load(JOB) | {"extras": {"storages": [{"name": "share"}]}}
    for name in ["other", *(f"mine_{n}" for n in (0, 1, 2, 2, 3, 4))]:
        hook.submit_job(job | {"name": name})
    assert [job["name"] for job in hook.list_jobs("mine")] == [f"mine_{n}" for n in range(5)]
    assert len(hooks._allowance(str(hook.get_conn().base_url), USER, "list")._turns) == 2
    assert hook.test_connection()[0]
    assert not hooks.OpenPaiHook("pai", token="stale").test_connection()[0]


def test_an_allowance_spaces_its_turns(monkeypatch):
    from nni_airflow.hooks import openpai as hooks

    waits, allowance = [], hooks._Allowance(120, 60)
    monkeypatch.setattr(hooks, "time", type("Clock", (), {"monotonic": lambda: 0, "sleep": waits.append}))
    for _ in range(130):
        allowance.wait()
    assert waits == [0] * 60 + [60] * 60 + [120] * 10


def convert(path, capsys, *flags):
    assert main(["protocol", str(path), "--to", "framework", *flags]) == 0
    return list(yaml.safe_load_all(capsys.readouterr().out))


@ON_A_CLUSTER
def test_a_converted_job_runs_without_openpai(project, team, capsys):
    notes = project.notes_folder
    report = f'printf "%s\\n" "<% $secrets.db.key %>" "$$" "$(env | grep ^PAI_)" > {notes}/$PAI_TASK_INDEX'
    hold = f"until [ -e {notes}/seen ]; do sleep 0.1; done"  # or the job may end before its Pods are looked at
    job = yaml.safe_load(JOB)
    job["taskRoles"]["worker"]["commands"] = [report, f"touch {notes}/done-$PAI_TASK_INDEX", hold, "nosuch"]
    path = project.add("job.yaml", yaml.safe_dump(job))
    assert "pa55" not in str(convert(path, capsys))
    for manifest in convert(path, capsys, "--with-secrets", "--user", "ops"):
        team.create(manifest)
    eventually(lambda: (notes / "done-1").exists())
    secret, pid, *lines = project.notes("1")
    variables = dict(line.split("=", 1) for line in lines)
    (server,) = eventually(lambda: [pod.address for name, pod in team.running().items() if "psserver" in name])
    (notes / "seen").touch()
    assert (secret, pid) == ("pa55 <&> $(word)", "1")
    assert variables == variables | {
        "PAI_JOB_NAME": "ops~digits",
        "PAI_TASK_ROLE_LIST": "ps_server,worker",
        "PAI_CURRENT_TASK_ROLE_CURRENT_TASK_INDEX": "1",
        "PAI_RESOURCE_ps_server": "0,1,512,0",
        "PAI_MIN_SUCCEEDED_TASK_COUNT_worker": "2",
        "PAI_HOST_IP_psserver_0": server,
        "PAI_HOST_IP_worker_1": variables["PAI_CURRENT_CONTAINER_IP"],
        "PAI_PORT_LIST_worker_0_grpc": "15002,15003",
        "PAI_worker_1_http_PORT": "15001",
        "PAI_TASK_ROLE_psserver_HOST_LIST": f"{server}:15001",
        "PAI_TASK_ROLE_INSTANCES": "psserver:0,worker:0,worker:1",
    }
    prefix = "apis/frameworkcontroller.microsoft.com/v1"
    assert '"code": 210' in json.dumps(eventually(lambda: team.items("frameworks", prefix)[0].get("status")))


@ON_A_CLUSTER
@pytest.mark.skipif(not CORPUS.exists(), reason="needs the corpus")
def test_the_api_server_accepts_each_published_job_as_a_framework(team, capsys):
    for path in sorted((CORPUS / "openpai").glob("*.yaml")):
        (framework,) = convert(path, capsys)
        pods = [role["task"]["pod"] | {"apiVersion": "v1", "kind": "Pod"} for role in framework["spec"]["taskRoles"]]
        for manifest in (framework, *pods):
            manifest["metadata"] = {"name": "trial"} | manifest["metadata"] | {"namespace": team.namespace}
            team.control.create(manifest, f"{path_of(manifest, named=False)}?dryRun=All")


@pytest.mark.parametrize(
    ("extras", "task_policy"),
    [("", [False, 0]), ("extras: {gangAllocation: false}", [True, 3])],
)
def test_completion_and_retry_rules_are_carried_over(project, capsys, extras, task_policy):
    text = JOB.replace("instances: 2", "instances: 2\n    taskRetryCount: 3") + textwrap.dedent(
        f"jobRetryCount: 4\n{extras}"
    )
    (framework,) = convert(project.add("job.yaml", text), capsys)
    server, worker = framework["spec"]["taskRoles"]
    assert framework["spec"]["retryPolicy"] == {"fancyRetryPolicy": True, "maxRetryCount": 4}
    assert [list(role["frameworkAttemptCompletionPolicy"].values()) for role in (server, worker)] == [[1, -1], [1, 2]]
    assert list(worker["task"]["retryPolicy"].values()) == task_policy
    assert ("initContainers" in worker["task"]["pod"]["spec"]) == (not extras)


def test_trials_of_one_job_have_their_own_working_folders(project, openpai):
    check_isolation(project, trainingService=openpai.block)
