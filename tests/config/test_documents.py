import pytest

from nni_airflow.config.documents import read_document
from nni_airflow.config.loading import load_sweep
from nni_airflow.errors import InputError


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('// exported in July\n{\n  "lr": {\n    "_type": "choice"}}', "Remove the // comment"),
        ('[{"value": 1}, {"parameter": {"x": NaN}}]', r": 1\.parameter\.x: holds a value that JSON cannot carry"),
    ],
)
def test_a_refusal_points_to_its_cause(tmp_path, text, message):
    (tmp_path / "file.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_document(tmp_path / "file.json", [])


@pytest.mark.parametrize("pattern", [r'"\bloss=([0-9.]+)"', r'"loss=(\S+)"'])
def test_a_pattern_that_double_quotes_would_change_is_refused(tmp_path, pattern):
    path = tmp_path / "sweep.yml"
    path.write_text(f"trialCommand: echo\nsearchSpace: {{x: [1]}}\nobjective: {{mode: minimize, pattern: {pattern}}}\n")
    with pytest.raises(InputError, match="single quotes"):
        load_sweep(path)
