import pytest

from nni_airflow.errors import InputError
from nni_airflow.spec.documents import read_document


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
