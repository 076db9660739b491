"""Configs that NNI's users have: v1 and v2, for every platform."""

import json

import jsonschema
import pytest
import yaml

from nni_airflow.config.loading import load_sweep
from nni_airflow.config.masking import masked
from nni_airflow.config.schema import sweep_schema
from nni_airflow.config.sweep import Sweep
from nni_airflow.errors import InputError
from tests.support.needs import CORPUS, REPOSITORY

FILES = sorted((CORPUS / "nni").glob("*/*.yml"))
V1 = """\
authorName: someone
experimentName: old
trialConcurrency: 2
maxExecDuration: 2h
maxTrialNum: 9
searchSpacePath: space.json
useAnnotation: false
"""


@pytest.mark.skipif(not FILES, reason="NNI's example configs are not beside the checkout")
@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_nni_examples_load_with_the_values_that_nni_reads(path):
    expected = json.loads((CORPUS / "nni" / "expected.json").read_text()).get(f"{path.parent.name}/{path.name}")
    if expected is None and "{replace_" in path.read_text().replace("${", "").replace("{your_", "{replace_"):
        with pytest.raises(InputError, match=r"trainingService\.\S+: .* should be text"):
            load_sweep(path)
        return
    document = masked(load_sweep(path).sweep)
    assert document | (expected or {}) == document
    assert masked(Sweep.model_validate(document)) == document
    jsonschema.validate(document, sweep_schema())


@pytest.fixture
def convert(tmp_path):
    def convert(text):
        (tmp_path / "space.json").write_text('{"x": {"_type": "uniform", "_value": [0, 1]}}')
        (tmp_path / "config.yml").write_text(V1 + text)
        return masked(load_sweep(tmp_path / "config.yml").sweep)

    return convert


def test_v1_remote_with_a_custom_tuner(convert, tmp_path):
    config = convert("""
trainingServicePlatform: remote
tuner: {codeDir: ., classFileName: mine.py, className: Mine, classArgs: {a_b: 1}, gpuIndices: 0}
trial: {command: python t.py, codeDir: ., gpuNum: 1}
remoteConfig: {reuse: false}
machineList: [{ip: box, username: me, sshKeyPath: key, passphrase: words, maxTrialNumPerGpu: 2, gpuIndices: '0,1'}]
""")
    assert (config["maxExperimentDuration"], config["maxTrialNumber"], config["trialGpuNumber"]) == (7200, 9, 1)
    assert config["tuner"] == {
        "name": None,
        "className": "mine.Mine",
        "codeDirectory": str(tmp_path),
        "classArgs": {"a_b": 1},
    }
    assert config["trainingService"]["reuseMode"] is False
    (machine,) = config["trainingService"]["machineList"]
    assert machine == machine | {
        "host": "box",
        "user": "me",
        "sshKeyFile": str(tmp_path / "key"),
        "sshPassphrase": "**********",
        "maxTrialNumberPerGpu": 2,
        "gpuIndices": [0, 1],
    }


def test_v1_openpai(convert):
    service = convert("""
trainingServicePlatform: pai
tuner: {builtinTunerName: TPE}
trial: {command: t, codeDir: ., gpuNum: 0, cpuNum: 2, memoryMB: 512, image: i, nniManagerNFSMountPath: /a,
        containerNFSMountPath: /b, paiStorageConfigName: s, virtualCluster: vc}
paiConfig: {userName: me, token: t0ken, host: pai.example, reuse: true}
""")["trainingService"]
    assert service == service | {
        "platform": "openpai",
        "host": "https://pai.example",
        "username": "me",
        "trialCpuNumber": 2,
        "trialMemorySize": 512,
        "dockerImage": "i",
        "localStorageMountPoint": "/a",
        "storageConfigName": "s",
    }


def test_v1_frameworkcontroller_on_azure(convert):
    config = convert("""
trainingServicePlatform: frameworkcontroller
advisor: {builtinAdvisorName: Hyperband, classArgs: {optimize_mode: maximize}}
trial:
  codeDir: .
  taskRoles:
    - {name: w, taskNum: 2, command: go, gpuNum: 1, cpuNum: 1, memoryMB: 64, image: i,
       frameworkAttemptCompletionPolicy: {minFailedTaskCount: 1, minSucceededTaskCount: 2}}
frameworkcontrollerConfig:
  keyVault: {vaultName: v, name: k}
  azureStorage: {accountName: a, azureShare: s}
""")
    service = config["trainingService"]
    assert (config["trialCommand"], config["tuner"]["name"]) == ("go", "Hyperband")
    assert service["taskRoles"][0]["frameworkAttemptCompletionPolicy"]["minSucceedTaskCount"] == 2
    assert list(filter(None, service["storage"].values())) == ["azureStorage", "/tmp/mount", "a", "s", "v", "k"]


AML = {"platform": "aml", "subscriptionId": "s", "resourceGroup": "r", "workspaceName": "w", "computeTarget": "c"}
DLC = {"platform": "dlc", "podCount": 1, "localStorageMountPoint": "/a", "containerStorageMountPoint": "/b"} | (
    dict.fromkeys(
        ["image", "ecsSpec", "region", "workspaceId", "nasDataSourceId", "accessKeyId", "accessKeySecret"], "x"
    )
)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"trainingService": AML}, ["aml is not supported", "platform: "]),
        ({"trainingService": [{"platform": "local"}, DLC]}, ["dlc is not supported"]),
        ({"useAnnotation": True, "searchSpace": None}, ["annotations are not supported", "get_next_parameter"]),
        ({"tuner": {"name": "PPOTuner"}}, ["PPO", "NAS", "nested choices"]),
        ({"searchSpace": {"l": {"_type": "layer_choice", "_value": ["a"]}}}, ["NAS", "nested choices"]),
    ],
)
def test_what_we_lack_parses_and_is_refused_by_name_when_run(project, keys, words):
    project.write(**keys)
    assert "will not run" in project.cli(command="validate").errors()
    refusal = project.refusal()
    assert all(word in refusal for word in words), refusal
    assert not project.root.exists()


def test_the_published_schema_is_current():
    assert json.loads((REPOSITORY / "docs" / "sweep.schema.json").read_text()) == sweep_schema(), "run `make schema`"


@pytest.mark.slow
def test_the_schema_accepts_the_examples_and_catches_a_misspelling():
    for path in (REPOSITORY / "dags").glob("*/*.yml"):
        config = yaml.safe_load(path.read_text())
        jsonschema.validate(config, sweep_schema())
    with pytest.raises(jsonschema.ValidationError, match="trialConcurency"):
        jsonschema.validate(config | {"trialConcurency": 1}, sweep_schema())


def test_v1_lets_leftovers_pass_as_nni_does(convert):
    config = convert("""
trainingServicePlatform: local
tuner: {builtinTunerName: TPE, codeDir: .}
trial: {command: t, codeDir: ., cpuNum: 2}
someOldKey: 1
""")
    assert (config["tuner"]["name"], config["trainingService"]["platform"]) == ("TPE", "local")
