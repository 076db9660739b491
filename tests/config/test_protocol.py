import json

import pytest
import yaml

from nni_airflow.cli.main import main
from nni_airflow.config.openpai_job import render
from nni_airflow.errors import InputError
from tests.support.needs import CORPUS

JOB = """
protocolVersion: "2"
name: a-job
type: job
parameters:
  {rate: 1e-3, answer: yes, list: [1, [2.0, null], a], map: {a-b: 0, c.d: 1}, none: null, tag: <% $data.name %>}
secrets: {key: pa55}
prerequisites:
  - {type: dockerimage, name: image, uri: busybox}
  - {type: data, name: image, uri: [s3://one, s3://two], version: 1.0, own: key}
taskRoles:
  train: {dockerImage: image, data: image, resourcePerInstance: {cpu: 1, memoryMB: 1, gpu: 0}, commands: ["  go  "]}
deployments:
  - {name: first, taskRoles: {train: {preCommands: [before], postCommands: [after]}, absent: {preCommands: [x]}}}
"""


@pytest.fixture
def protocol(tmp_path, capsys):
    def run(text, to="entrypoints", code=0):
        (tmp_path / "job.yaml").write_text(text)
        assert main(["protocol", str(tmp_path / "job.yaml"), "--to", to]) == code
        printed = capsys.readouterr()
        return printed.err if code else json.loads(printed.out)

    return run


@pytest.mark.skipif(not CORPUS.exists(), reason="needs the corpus")
def test_published_jobs_give_what_openpais_renderer_gives(protocol):
    expected = json.loads((CORPUS / "openpai" / "expected.json").read_text())
    assert {name: protocol((CORPUS / "openpai" / name).read_text()) for name in expected} == expected


def test_a_deployment_counts_only_when_it_is_the_default(protocol):
    assert protocol(JOB) == {"train": "go"}
    assert protocol(JOB + "defaults: {deployment: first}") == {"train": "before\ngo\nafter"}


@pytest.mark.parametrize(
    ("command", "entrypoint"),
    [
        ("<%$parameters.rate%> <% $parameters.answer %>", "0.001 yes"),
        ("<% $parameters.list %> <% $parameters.list[1][0] %> <% $parameters.list.length %>", "1,2,,a 2 3"),
        ("<% $parameters.map %> <% $parameters.map.a-b %>", "[object Object] 0"),
        ("<%$parameters.map.c.d%> <%$parameters.none%>", "<% $parameters.map.c.d %> <% $parameters.none %>"),
        ("<% $data.uri[1] %> <% $data.version %> <% $data.own %> <%$script.uri%>", "s3://two 1 key <% $script.uri %>"),
        ("<%$secrets.key[0]%> <% $parameters.tag %>", "<% $secrets.key.0 %> <% $data.name %>"),
        ("# <% $data.name %> {{x}} %>", "# image {{x}} %>"),
        ("a<%#s%>body<%/s%>b<%! note %>c<%&$data.name%>d<%{$data.name}%>e", "abcde"),
        ("a\n  <%! alone %>\nb", "a\nb"),
        ("<%=[[ ]]=%>echo <% [[$data.name]]", "echo <% image"),
    ],
)
def test_tags_are_rendered_as_by_the_server(protocol, command, entrypoint):
    assert protocol(JOB.replace('"  go  "', json.dumps(command))) == {"train": entrypoint}


@pytest.mark.parametrize(
    ("number", "text"),
    [
        (1.0, "1"),
        (1e-5, "0.00001"),
        (1e-6, "0.000001"),
        (1.5e-7, "1.5e-7"),
        (1e20, "1" + "0" * 20),
        (1e21, "1e+21"),
        (-0.0, "0"),
    ],
)
def test_numbers_take_javascripts_form(number, text):
    assert render("<% n %>", {"n": number}) == text


@pytest.mark.parametrize("template", ["<% open", "<%#s%>", "<%/s%>", "<%=x=%>"])
def test_a_broken_tag_is_refused(template):
    with pytest.raises(InputError):
        render(template, {})


def test_duplicates_and_dangling_names_are_reported_all_at_once(protocol):
    job = yaml.safe_load(JOB)
    job["prerequisites"] *= 2
    job["deployments"] *= 2
    job["taskRoles"]["train"] |= {"dockerImage": "imag", "script": "image", "prerequisites": ["lost"]}
    lines = protocol(yaml.safe_dump(job | {"defaults": {"deployment": "second"}}), code=2).splitlines()
    assert [line.split(": ")[1] for line in lines] == [
        *["prerequisites"] * 2,
        "deployments",
        *(f"taskRoles.train.{key}" for key in ("prerequisites", "script", "dockerImage")),
        "defaults.deployment",
    ]
    assert "Did you mean 'image'?" in lines[5]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("type: job", "type: job\nname: b", ["'name' is given twice"]),
        ("type: job", "type: job\n---\n", ["single document"]),
        ("type: job", "type: task\njobRetries: 1", ["Did you mean 'jobRetryCount'?", "type: 'task'"]),
        ("cpu: 1, ", "cpu: '1', ", ["resourcePerInstance.cpu: '1'"]),
        (", gpu: 0", "", ["resourcePerInstance.gpu: is missing"]),
        ("[s3://one, s3://two]", "s3://one", ["should be a list of addresses"]),
        ("  train: {docker", "  tra-in: {docker", ["tra-in"]),
        ("secrets: {key: pa55}", "secrets: [pa55]", ["secrets: the value should be a mapping"]),
        ("  go  ", "<% go", ["taskRoles.train.commands", "not closed"]),
    ],
)
def test_a_mistake_is_named(protocol, old, new, words):
    refusal = protocol(JOB.replace(old, new), code=2)
    assert all(word in refusal for word in ["job.yaml", *words]), refusal
    assert "pa55" not in refusal


def test_roles_that_collide_on_the_cluster_cannot_be_converted(protocol):
    job = yaml.safe_load(JOB)
    job["taskRoles"]["Tra_in"] = job["taskRoles"]["train"]
    assert "are both 'train'" in protocol(yaml.safe_dump(job), to="framework", code=2)


@pytest.mark.parametrize(
    ("block", "words"),
    [
        ({"platform": "kubernetes"}, "dockerImage: is missing"),
        ({"platform": "kubernetes", "dockerImage": "i", "nodes": 2}, "Add storage"),
        ({"platform": "kubernetes", "dockerImage": "i", "storage": {"storageType": "pvc"}}, "needs claimName"),
        ({"platform": "kubernetes", "podTemplate": {"containers": []}}, "put that under spec"),
        ({"platform": "kubernetes", "podTemplate": {"spec": {"containers": {}}}}, "podTemplate.spec.containers"),
        (
            {
                "platform": "kubernetes",
                "podTemplate": {"spec": {"containers": [{"env": [{"name": "TOKEN", "value": "x"}]}]}},
            },
            "TOKEN would be in every manifest",
        ),
        ({"platform": "kubeflow", "operator": "pytorch-operator", "master": {"replicas": 2}}, "one master"),
        ({"platform": "frameworkcontroller"}, "either taskRoles"),
        ({"platform": "frameworkcontroller", "openpaiConfig": {"name": "x"}}, "openpaiConfig: taskRoles: is missing"),
    ],
)
def test_a_cluster_block_that_cannot_work_is_refused(project, block, words):
    assert words in project.write(trainingService=block).refusal(command="validate")
