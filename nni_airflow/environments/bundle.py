"""Builds the runner as one zip that Python runs directly."""

import functools
import importlib.util
import io
import zipfile
from pathlib import Path

import nni_airflow.runner

_PACKAGE = "nni_runner"


@functools.cache
def runner_zip() -> bytes:
    source = Path(nni_airflow.runner.__file__).parent
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__main__.py", f"from {_PACKAGE}.main import main\n\nmain()\n")
        for path in sorted(source.rglob("*.py")):
            archive.writestr(f"{_PACKAGE}/{path.relative_to(source).as_posix()}", path.read_bytes())
        pynvml = importlib.util.find_spec("pynvml")
        assert pynvml
        assert pynvml.origin
        archive.writestr("pynvml.py", Path(pynvml.origin).read_bytes())
    return buffer.getvalue()
