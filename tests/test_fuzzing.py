"""Our parsers, fed good input with a few things broken. Each gives a clear error or an answer, and quickly."""

import json
import resource
from contextlib import contextmanager, suppress

import psutil
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nni_airflow.config import openpai_job, references
from nni_airflow.config.loading import load_sweep
from nni_airflow.config.masking import masked
from nni_airflow.config.pipeline import pipeline_of
from nni_airflow.config.sweep import Sweep
from nni_airflow.engine.stored.journal import Journal
from nni_airflow.engine.stored.run import Run
from nni_airflow.errors import InputError, SweepError
from nni_airflow.runner.metrics.reports import MetricsFile, ReportError
from nni_airflow.transport.storage import Folder
from tests.support.needs import REPOSITORY

pytestmark = pytest.mark.timeout(300)
fuzzing = settings(max_examples=300, suppress_health_check=list(HealthCheck))

WORDS = ["", "a", "é\0", "<% $", "<% $parameters.x %>", "<% $stages.a.output %>", "1e999", "-1", "9d", "~x", "local"]
NUMBERS = [0, -1, 1, 0.5, 10**30, 10**400, 1e308, float("nan")]
ODD = st.recursive(
    st.sampled_from([None, True, *WORDS, *NUMBERS]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "name", "_type", "_name"]), inner)
    ),
    max_leaves=4,
)
SWEEPS = sorted((REPOSITORY / "dags").glob("*/*.yml"))
JOB = REPOSITORY / "dags" / "clusters" / "job.yaml"


@contextmanager
def capped_memory():
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def damaged(data, document):
    for _ in range(data.draw(st.integers(1, 2))):
        found = list(places(document))
        parent, key = found[data.draw(st.integers(0, len(found) - 1))]
        if data.draw(st.integers(0, 4)):
            parent[key] = data.draw(ODD)
        else:
            del parent[key]
    return document


@fuzzing
@given(st.sampled_from(SWEEPS), st.data())
@pytest.mark.slow
def test_a_sweep_file(tmp_path, original, data):
    (tmp_path / JOB.name).write_bytes(JOB.read_bytes())
    (path := tmp_path / "config.yml").write_text(yaml.safe_dump(damaged(data, yaml.safe_load(original.read_text()))))
    with capped_memory():
        try:
            file = load_sweep(path)
        except InputError as error:
            assert str(error).startswith(str(path))  # noqa: PT017
            return
        stored = Sweep.model_validate(json.loads(json.dumps(masked(file.sweep), allow_nan=False)))
        assert [stage.budget() for stage in pipeline_of(stored).values()] == [
            s.budget() for s in file.pipeline.values()
        ]


@fuzzing
@given(st.data())
def test_a_protocol_job(data):
    with capped_memory(), suppress(InputError):
        job = openpai_job.parse_job(damaged(data, yaml.safe_load(JOB.read_text())))
        assert all(isinstance(job.entrypoint(role), str) for role in job.task_roles)


@fuzzing
@given(st.lists(st.sampled_from(["<%", "%>", "$", " ", ".", "parameters", "trial", "x", "\n", "<% $parameters.x %>"])))
def test_references(words):
    text = "".join(words)
    with suppress(InputError):
        pieces, found = references.split(references.check(text, ("parameters", "trial")))
        assert references.split("".join(map(str.__add__, pieces, [*map(references.show, found), ""]))) == (
            pieces,
            found,
        )


@fuzzing
@given(st.data())
def test_metric_records(tmp_path, data):
    good = {"type": "PERIODICAL", "sequence": 0, "parameter_index": 1, "value": json.dumps(data.draw(ODD))}
    records = [json.dumps(record).encode() for record in (good, damaged(data, dict(good)))]
    stream = b"".join(b"ME%06d%b" % (len(record), record) for record in records) + data.draw(st.binary(max_size=12))
    (tmp_path / "metrics").write_bytes(stream[: data.draw(st.integers(len(records[0]) + 8, len(stream)))])
    with capped_memory(), suppress(ReportError):
        found = MetricsFile(tmp_path / "metrics", str).read()
        assert found[0][0] == "PERIODICAL"
        assert json.dumps(found, allow_nan=False)


@fuzzing
@given(st.data())
@pytest.mark.slow
def test_a_journal(tmp_path, data):
    stored = Run.open(str(REPOSITORY / "tests" / "formats" / "1" / "recurring" / "first")).storage
    batches = [json.loads(stored.read(f"journal/{name}")) for name in stored.names("journal")]
    damaged(data, data.draw(st.sampled_from(batches)))
    for number, batch in enumerate(batches):
        Folder(tmp_path).write(f"journal/{number:09}.json", json.dumps(batch).encode())
    with capped_memory():
        try:
            assert Journal(Folder(tmp_path)).refresh().searches
        except SweepError as error:
            assert str(tmp_path / "journal") in str(error)  # noqa: PT017
