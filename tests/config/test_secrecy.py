"""What counts as a secret, and what a sweep file may do with one."""

import json

import pytest

from nni_airflow.config.fields import MASK
from nni_airflow.config.masking import holds_a_secret, masked_variable, public_checksum
from nni_airflow.errors import InputError
from nni_airflow.runner.jobs.log import Masker
from nni_airflow.runner.secrecy import secrets_of_trials

BASE = "trialCommand: python t.py\nsearchSpace: {x: [1]}\nobjective: {mode: maximize}\n"
SECRET_NAMES = """
    OPENAI_KEY DB_PASS HF_TOKEN_READ AWS_SECRET_ACCESS_KEY AWS_ACCESS_KEY_ID AWS_SESSION_TOKEN PGPASSWORD MYSQL_PWD
    WANDB_API_KEY SECRET TOKEN SSHPASS ACME_KEY ACME_KEY_2 ACME_TOKEN_PROD GITHUB_PAT clientSecret DB_PASSWORD_OLD
    MAIL_PASS SECRET_KEY_BASE SLACK_WEBHOOK_URL
""".split()  # noqa: SIM905
ORDINARY = """
    MAX_TOKENS=4096 tokenizer=bert-base-uncased pad_token=<pad> sort_key=created_at_2 TOKENIZERS_PARALLELISM=false
    PWD=/home/me OLDPWD=/home SSH_AUTH_SOCK=/tmp/ssh-Xa1/agent.77 TLS_KEY_FILE=certs/a1.key PASSWORD_FILE=secret.txt
    GOOGLE_APPLICATION_CREDENTIALS=/etc/gcp/key.json SSH_KEY=~/.ssh/id_rsa USE_AUTH_TOKEN=True TOKEN_DROPOUT=0.15
    HF_HUB_DISABLE_IMPLICIT_TOKEN=1 TOKEN_LIMIT=8192 PAD_TOKEN_ID=50256 TEXT_KEY=sentence1.text LABEL_KEY=label
    INPUT_KEY=input_ids DATA_KEY=2026/01/train.parquet NUM_KEY_VALUE_HEADS=1024 SECOND_PASS=beam BYPASS=cache
    SECRET_NAME=prod-db MLFLOW_TRACKING_URI=http://mlflow:5000/a@b ROOT=s3://aws_default@bucket/runs
    GIT=ssh://git@example.test:22/repo IMAGE=registry:5000/image@sha256:0123 KEYBOARD=qwerty LS_COLORS=di=01;34:ln=01
    MODEL_KEY=resnet50_v2_finetuned METRIC_KEY=val/top5_accuracy RUN_KEY=2026/01/run_000123
    EOS_TOKEN=<|endoftext|> OPTIONS=--sort_key=loss
""".split()  # noqa: SIM905


def shown(text, *secrets, **inherited):
    return Masker(secrets_of_trials(inherited, {"env": {}, "secrets": secrets}, None, [])).mask_text(text)


@pytest.mark.parametrize("name", SECRET_NAMES)
def test_a_variable_that_is_named_like_a_secret_is_neither_stored_nor_shown(name):
    value = "marker-0f-a-secret"
    assert (masked_variable(name, value), shown(value, **{name: value})) == (MASK, "***")


@pytest.mark.parametrize("entry", ORDINARY)
def test_an_ordinary_variable_is_stored_and_shown(entry):
    name, _, value = entry.partition("=")
    assert (masked_variable(name, value), shown(value, **{name: value})) == (value, value)


@pytest.mark.parametrize(
    ("form", "secret"),
    [
        ("postgresql+psycopg://ml:{}@db:5432/ml", "marker"),
        ("redis://:{}@cache/0", "mar@ker"),
        ("redis://:{}@cache/0", "mar/ker"),
        ("postgresql://u:{}@db/x", "mark@er/of#it"),
        ("postgresql://u:{}@db/x", "p@ss/marker"),
        ("Driver={{ODBC Driver 18}};Server=a;Uid=b;Pwd={};", "marker"),
        ("Server=a;UID=b;PWD={{{}}};Encrypt=yes", "mar;k er"),
        ("Server=a; User Id=b; Password = {}", "mark&er one"),
        ("mssql:///?odbc_connect=UID%3Db%3BPWD%3D{}%3B", "marker"),
        ("https://example.test/data?sv=2&sig={}&sp=r", "marker"),
        ("Authorization: Basic {}", "marker"),
        ("https://{}@example.test/repo.git", "marker0123456789abc"),
        ("https://example.test/data?sv=2&sig={}&sp=r", "marker0123456789abc"),
        ("host=db password={} user=ml", "marker"),
        ("AccountName=a;AccountKey={};Suffix=b", "marker+A1/b=="),
        ("jdbc:mysql://db/ml?password={}", "marker"),
        ("Authorization: Bearer {}", "marker0123456789abc"),
        ('{{"region": "eu-west-1", "db": {{"password": "{}"}}}}', "marker"),
    ],
)
def test_a_secret_inside_any_variable_is_masked_alone(form, secret):
    assert masked_variable("PLAIN", form.format(secret)) == form.format(MASK)
    assert masked_variable("PLAIN", form.format(MASK)) == form.format(MASK)
    assert shown(f"it is {secret}", PLAIN=form.format(secret)) == "it is ***"


def test_references_stay_beside_a_password_that_is_written_out():
    url = "postgresql://ml:{}@<% $connections.db.host %>/ml"
    assert masked_variable("URL", url.format("marker")) == url.format(MASK)
    assert masked_variable("URL", whole := url.format("<%$variables.password%>")) == whole


def test_the_parts_of_a_secret_are_masked_and_its_settings_are_not():
    settings = {"region_name": "eu-west-1", "verify": "true", "timeout": 36000, "sslmode": "require", "user": "train"}
    hidden = {"k": "marker-of-extra", "nested": json.dumps({"pass": "marker"}), "dsn": "db://ml:mark%40er@db"}
    assert shown("marker-of-extra marker mark@er", json.dumps(settings | hidden)) == "*** *** ***"
    assert shown(json.dumps(settings), json.dumps(settings | hidden)) == json.dumps(settings)


def test_what_a_local_trial_may_load_from_dotenv_is_masked(tmp_path):
    (tmp_path / ".env").write_text("export DB_PASS='marker one'\nAPI_KEY=marker-2 # old\nMODEL=resnet\n")
    masker = Masker(secrets_of_trials({}, {"env": {}, "secrets": []}, str(tmp_path), []))
    assert masker.mask_text("marker one, marker-2, resnet") == "***, ***, resnet"


@pytest.mark.parametrize(
    ("text", "field"),
    [
        (BASE + "inputs: {api_key: marker}", "inputs.api_key"),
        (BASE + "inputs: {db: [{password: marker}]}", "inputs.db.password"),
        (BASE + "inputs: {token: marker-1}", "inputs.token"),
        (BASE + "inputs: {pwd: marker}", "inputs.pwd"),
        (BASE + "inputs: {password: 1234}", "inputs.password"),
        (BASE + "inputs: {password: default}", "inputs.password"),
        (BASE + "inputs: {acme_key: marker0123456789abc}", "inputs.acme_key"),
        (BASE + "inputs: {data: 'db://ml:marker@db'}", "inputs.data"),
        (BASE + "stages: {one: {inputs: {hf_token: marker}}}", "stages.one: inputs.hf_token"),
        (BASE.replace("x: [1]", "apiKey: [marker]"), "searchSpace.apiKey"),
        (BASE.replace("t.py", "t.py --api-key marker"), "trialCommand"),
        (BASE.replace("python", "DB_PASS=marker python"), "trialCommand"),
        (BASE + "setupCommand: pip install -i https://me:marker@index/ a", "setupCommand"),
        (BASE + "resources: {data: {remote: 'ftp://me:marker@files/a'}}", "resources.data"),
        (BASE + "tuner: {className: a.B, classArgs: {storage: 'db://ml:marker@db'}}", "tuner.classArgs.storage"),
    ],
)
def test_a_secret_that_would_be_stored_is_refused_with_the_fix(load, text, field):
    with pytest.raises(InputError, match=rf"{field}: holds a secret.*(env|os\.environ)") as caught:
        load(text)
    assert "marker" not in str(caught.value)


def test_an_error_about_a_block_does_not_quote_its_secret(load):
    with pytest.raises(InputError, match="inputs: the value should be a mapping"):
        load(BASE + "inputs: [{api_key: marker}]")


def test_ordinary_inputs_and_commands_pass(load):
    inputs = dict(entry.split("=", 1) for entry in ORDINARY)
    inputs |= {"image_token": "<image>", "monitor_key": "val/f1", "key": "C-major", "api_key": None, "token": 5}
    inputs |= {"password": "${oc.env:PASSWORD}", "use_auth_token": False, "credentials": "keys/gcp.json"}
    inputs["nested"] = "[" * 1200 + "]" * 1200
    command = 't.py --api-key "$KEY" --db db://ml:$pass@db --key <% $parameters.x %> --use_auth_token --max_tokens 5'
    assert load(BASE.replace("t.py", command) + f"inputs: {json.dumps(inputs)}").sweep.inputs == inputs


@pytest.mark.slow
def test_a_dags_secret_input_is_refused_before_airflow_can_store_it(project):
    from airflow.sdk import DAG, task

    from nni_airflow import sweep

    with DAG("tune"):
        returned = task(lambda: "marker", task_id="fetch")()
        for value in ("marker", "{{ var.value.key }}", returned):
            with pytest.raises(InputError, match=r"inputs\.api_key: holds a secret"):
                sweep(project.write().file, inputs={"api_key": value})
        sweep(project.file, inputs={"s3_key": returned, "token": returned})


@pytest.mark.parametrize(
    ("text", "is_held"),
    [
        (BASE + "env: {ACME_KEY: marker-1}", True),
        (BASE + "env: {URL: 'db://ml:marker@db'}", True),
        (BASE + "inputs: {api_key: marker}", True),
        (BASE + "env: {DB_PASS: marker, broken", True),
        (BASE + "trainingService: [{platform: openpai, token: marker}]", True),
        ('{"trial_command": "a", "trainingService": {"machineList": [{"password": 123456}]}}', True),
        ("trainingServicePlatform: remote\nmachineList: [{passwd: marker}]", True),
        ("protocolVersion: 2\nsecrets: {db: marker}", True),
        (BASE + "env: {DB_PASS: <% $connections.db.password %>, MAX_TOKENS: 5}", False),
        (BASE + "env: {broken", False),
        ("database: {password: of-the-script}", False),
    ],
)
def test_which_files_hold_a_secret(tmp_path, text, is_held):
    (tmp_path / "other.yml").write_text(text)
    assert holds_a_secret(tmp_path / "other.yml") == is_held


def test_a_files_checksum_tells_nothing_of_its_secret(tmp_path):
    def checksum(command, password):
        (tmp_path / "a.yml").write_text(f"trialCommand: {command}\nenv: {{DB_PASSWORD: {password}}}")
        return public_checksum(tmp_path / "a.yml")

    assert checksum("a", "FAKE-one") == checksum("a", "FAKE-two") != checksum("b", "FAKE-two")


@pytest.mark.parametrize(
    ("name", "form"), [("AUTH_HEADER", "Bearer {}"), ("HEADER", "Bearer {}"), ("AUTH_HEADER", "Basic {}")]
)
def test_a_short_token_in_a_header_is_masked(name, form):
    value = form.format("marker")
    assert "marker" not in masked_variable(name, value) + shown(value, **{name: value})


def test_a_password_is_masked_by_itself_where_the_url_has_a_later_at_sign():
    assert shown("it is marker", URL="git+https://me:marker@example.test/a.git@main") == "it is ***"


def test_settings_that_are_only_named_like_secrets_pass(load):
    inputs = {"password_col": "passwd", "credentials": "default", "pwd": "/Users/Me", "prompt": "Bearer bonds pay"}
    text = BASE.replace("x: [1]", "secret: [16, 1024]") + f"inputs: {json.dumps(inputs)}"
    assert load(text).sweep.inputs == inputs
