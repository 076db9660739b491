"""Reads back what a function returned beside its metrics. Only `load_output` uses it, since it unpickles."""

import hashlib
import inspect
import json
import pickle
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import IO, Any
from urllib.parse import quote, unquote

from nni_airflow.config.extraction import DAG_PACKAGE
from nni_airflow.errors import InputError, SweepError, brief, suggest
from nni_airflow.runner.messages import TRIAL_RESULT
from nni_airflow.transport import open_storage
from nni_airflow.transport.storage import Storage


class _Unpickler(pickle.Unpickler):
    """A class that a DAG file defines is found in the source that the trial has saved beside the pickle."""

    def __init__(self, file: IO[bytes], output: Storage) -> None:
        super().__init__(file)
        self._output = output

    def find_class(self, module: str, name: str) -> Any:
        path = f"{module.replace('.', '/')}.py"
        if module.startswith(f"{DAG_PACKAGE}.") and (source := self._output.read(path)):
            if same := _defined_here(name, source):
                return same
            module = f"_dag_{hashlib.sha256(source).hexdigest()[:12]}"  # two runs may have two versions of it
            if module not in sys.modules:
                made = sys.modules[module] = ModuleType(module)
                made.__file__ = self._output.address(path)
                exec(compile(source, made.__file__, "exec"), vars(made))
        return super().find_class(module, name)


def _defined_here(name: str, source: bytes) -> type | None:
    """The class of that name in a file that is running now, if its source is the same, so that `isinstance` holds."""
    for frame in inspect.stack(0):
        if inspect.isclass(found := frame.frame.f_globals.get(name)):
            with suppress(OSError, TypeError):
                if inspect.getsource(found).encode() in source:
                    return found
    return None


def read_output(address: str, name: str) -> Any:
    output = open_storage(address)
    plain = json.loads(output.read(TRIAL_RESULT) or "{}")
    saved = [unquote(file.removesuffix(".pkl")) for file in output.names("") if file.endswith(".pkl")]
    if name in plain and name not in saved:
        return plain[name]
    if name not in saved:
        fix = suggest(name, [*saved, *plain]) if saved or plain else f"Return {{'default': score, {name!r}: ...}}."
        raise InputError(f"load_output: {address} has no {brief(name)}. {fix} A number or a text is in `metrics`.")
    with tempfile.TemporaryDirectory(prefix="nni-airflow-") as folder:
        output.download(f"{quote(name, safe=' ')}.pkl", copy := Path(folder, "pickle"))
        try:
            with copy.open("rb") as file:
                return _Unpickler(file, output).load()
        except ModuleNotFoundError as error:
            raise SweepError(
                f"load_output: {brief(name)} needs the module {error.name}, which this task lacks. Install it here."
            ) from None
