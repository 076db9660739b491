"""A different marker in each place where a user can put a secret, and a search of all that a failing sweep leaves."""

import io
import json
import os
import stat
import zipfile
from pathlib import Path

import pytest

from nni_airflow.web.history_view import describe_history
from nni_airflow.web.run_view import RunView
from tests.support.clusters import ON_A_CLUSTER
from tests.support.hosts import bare_host, machine, remote
from tests.support.openpai import TOKEN, USER
from tools.cluster.containers import Container

MARK = "ZQMARK"
EXTRA = {"region_name": "eu-west-1", "verify": "true", "k": f"{MARK}-extra", "deep": {"api_key": f"{MARK}-deep"}}
OF_AIRFLOW = {
    "AIRFLOW_CONN_DB": json.dumps({"conn_type": "a", "host": "db", "password": f"{MARK}-connection", "extra": EXTRA}),
    "AIRFLOW_VAR_DSN": f"mysql://ml:{MARK}-in%40variable@db/ml",
    "AIRFLOW_VAR_UNUSED": f"{MARK}-airflow",
}
INHERITED = {
    "AWS_SECRET_ACCESS_KEY": f"{MARK}-aws",
    "PGPASSWORD": f"{MARK}-pg",
    "PIP_INDEX_URL": f"https://me:{MARK}-index@index/simple",
    "TOKENIZERS_PARALLELISM": "false",
}
ENV = {
    "OPENAI_KEY": f"{MARK}-openai",
    "DB_PASS": f"pâss-{MARK}-é",
    "HF_TOKEN_READ": f"{MARK}-hf",
    "DATABASE_URL": f"postgresql://ml:{MARK}-url@db/ml",
    "LOGIN": "<% $connections.db.password %>",
    "EXTRA": "<% $connections.db.extra %>",
    "DSN": "<% $variables.dsn %>",
    "MAX_TOKENS": "4096",
}
SCRIPT = """
    from urllib.parse import unquote, urlsplit
    found = {name: value for name, value in os.environ.items() if "ZQ" + "MARK" in value}
    note("found", json.dumps(found))
    extra = json.loads(found["EXTRA"])
    passwords = [unquote(urlsplit(found[name]).password) for name in ("DATABASE_URL", "DSN", "PIP_INDEX_URL")]
    secrets = [*found.values(), extra["k"], extra["deep"]["api_key"], *passwords]
    if os.path.exists(".env"):
        secrets.append(open(".env").read().partition("=")[2])
    for secret in secrets:
        print(secret, secret.encode(), json.dumps(secret), file=sys.stderr)
    settings = [os.environ[name] for name in ("TOKENIZERS_PARALLELISM", "MAX_TOKENS")]
    print("ordinary:", extra["region_name"], extra["verify"], *settings)
    metric = {"default": 0.5, "values": secrets, **dict.fromkeys(secrets, 1)}
    nni.report_intermediate_result(metric)
    if number:
        note("waiting")
        wait_for("go")
        raise RuntimeError(secrets)
    output = os.environ["NNI_OUTPUT_DIR"]
    os.mkdir(output + "/checkpoint-500")
    open(output + "/checkpoint-500/weights", "w").write("trained")
    os.symlink("checkpoint-500", output + "/best")
    os.symlink(output + "/checkpoint-500/weights", output + "/model")
    nni.report_final_result(metric)
"""


@pytest.fixture
def service(request, project, share, tmp_path, monkeypatch):
    """Each has INHERITED where its trials run."""
    if request.param == "local":
        project.variables |= INHERITED
        yield {"platform": "local"}
    elif request.param == "ssh":
        variables = " ".join(f"{name}={value}" for name, value in INHERITED.items())
        with bare_host(tmp_path / "host", options=[f"SetEnv {variables}"]) as host:
            yield remote(machine(host, "box", project.variables, workDirectory=str(share)))
    else:
        start = Container.__init__

        def with_variables_of_the_image(self, image, command, variables, *rest, **keys):
            start(self, image, command, INHERITED | dict(variables), *rest, **keys)

        monkeypatch.setattr(Container, "__init__", with_variables_of_the_image)
        if request.param == "openpai":
            openpai = request.getfixturevalue("openpai")
            yield openpai.block | {"connId": None, "host": openpai.url, "username": USER, "token": TOKEN}
        else:
            yield request.getfixturevalue("team").block(**({"storage": None} if request.param == "pod" else {}))


def contents(name, data):
    yield name, data
    if zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for member in archive.namelist():
                yield from contents(f"{name}:{member}", archive.read(member))


def stored_in(*folders):
    """A link to the user's own file stores nothing."""
    found = {}
    for path in (Path(parent, name) for top in folders for parent, _, names in os.walk(top) for name in names):
        try:
            found |= {} if path.is_symlink() else dict(contents(str(path), path.read_bytes()))
        except FileNotFoundError:  # a draft
            continue
    return found


def open_to_others(folder):
    return [
        path for path in (folder, *folder.rglob("*")) if not path.is_symlink() and path.stat().st_mode & stat.S_IRWXO
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "service",
    ["local", "ssh", *(pytest.param(name, marks=ON_A_CLUSTER) for name in ("kubernetes", "pod", "openpai"))],
    indirect=True,
)
def test_no_secret_is_in_anything_that_we_store_print_or_serve(project, service, share, tmp_path):
    project.variables |= OF_AIRFLOW
    project.add("other.yml", f"trialCommand: python other.py\nenv: {{WANDB_API_KEY: {MARK}-other-sweep}}")
    project.add("old/job.yaml", f"protocolVersion: 2\nsecrets: {{db: {MARK}-other-job}}")
    for name in (".env", "id_rsa", "kubeconfig"):
        project.add(name, f"API_KEY={MARK}-{name}").chmod(0o600)
    keys = {"env": ENV, "trainingService": service, "setupCommand": "env", "maxTrialNumber": 2, "maxFailedTrials": 1}

    everything = {"refusal": project.write(SCRIPT, inputs={"api_key": f"{MARK}-input"}, **keys).refusal().encode()}
    sweep = project.write(SCRIPT, **keys).start("--json")
    project.await_notes("waiting")
    everything |= {f"while it ran, {name}": data for name, data in stored_in(project.root, share).items()}
    everything["command lines"] = json.dumps([process.cmdline() for process in project.processes()]).encode()
    project.signal("go")
    assert sweep.wait(300) == 1, sweep.errors()

    commands = [["validate"], ["render"], ["trials"], ["logs"], ["logs", "--trial", "1"]]
    commands.append(["report", "--output", str(tmp_path / "report.html")])
    for position, process in enumerate([sweep, *(project.cli(*flags, command=name) for name, *flags in commands)]):
        everything[f"what command {position} printed"] = (process.output() + process.errors()).encode()
    view = RunView(project.open())
    everything["tabs"] = json.dumps([view.snapshot(), describe_history(view.run.history, "dag")]).encode()
    everything["report"] = (tmp_path / "report.html").read_bytes()
    everything |= stored_in(project.root, share)
    assert [name for name, data in everything.items() if MARK.encode() in data or TOKEN.encode() in data] == []

    found = json.loads(project.notes("found")[0])
    assert found.keys() == {*ENV, *INHERITED} - {"MAX_TOKENS", "TOKENIZERS_PARALLELISM"}
    assert (found["DATABASE_URL"], found["DB_PASS"]) == (ENV["DATABASE_URL"], ENV["DB_PASS"])
    assert "ordinary: eu-west-1 true false 4096" in project.log(1)
    assert "postgresql://ml:***@db/ml" in project.log(1)
    assert [(trial["state"], trial["value"]) for trial in project.trials()] == [("SUCCEEDED", 0.5), ("FAILED", None)]
    assert open_to_others(project.root) == []
    output = Path(project.trials()[0]["output"])
    assert [(output / name).read_text() for name in ("best/weights", "model")] == ["trained"] * 2
    assert (output / "best").is_symlink()


@pytest.mark.slow
def test_a_run_that_stored_its_secrets_resumes_without_them_and_a_new_database_starts_it_over(project):
    env = {"OPENAI_KEY": f"{MARK}-openai", "DATABASE_URL": f"db://ml:{MARK}-url@one/ml"}
    script = "note('ran', number); print(os.environ['OPENAI_KEY']); nni.report_final_result(1)"
    project.add("other.yml", "trialCommand: python other.py")
    project.write(script, env=env, maxTrialNumber=1).run()
    project.add("other.yml", f"trialCommand: python other.py\nenv: {{DB_PASS: {MARK}}}")  # so it leaves the snapshot
    storage = project.open().storage
    plan = json.loads(storage.read("plan.json"))
    plan["sweep"]["env"] |= env
    plan["sweep"]["inputs"] = {"api_key": f"{MARK}-input"}
    plan["sweep"]["trialCommand"] += f" --api-key {MARK}-openai"
    storage.write("plan.json", json.dumps(plan).encode())
    assert project.states() == ["SUCCEEDED"]

    env["DATABASE_URL"] = env["DATABASE_URL"].replace("-url", "-rotated")
    keys = {"trialCommand": 'python trial.py --api-key "$OPENAI_KEY"', "maxTrialNumber": 2}
    project.write(script, env=env, **keys).run("--resume")
    assert (project.notes("ran"), project.log(1)) == (["0", "1"], "***\n")
    assert MARK.encode() not in storage.read("plan.json")

    project.write(script, env=env | {"DATABASE_URL": env["DATABASE_URL"].replace("one", "two")}, **keys)
    assert project.plan().plan.revisions == {"search": 1}


def test_the_log_says_why_a_metrics_name_is_masked(project):
    project.add(".env", "DB_PASSWORD=toot")
    said = project.write("nni.report_final_result({'default': 1, 'toot_acc': 2})", maxTrialNumber=2).cli().errors()
    assert said.count("stored with *** in that place") == 1
    assert project.trials()[0]["metrics"]["***_acc"] == 2
