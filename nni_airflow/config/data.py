"""Inputs that are tables or arrays. Each becomes a file of the run, and `nni._function.read_data` reads it back."""

import hashlib
import io
from typing import Any

from nni_airflow.errors import InputError

MAX_BYTES = 2**31


def with_data_as_files(inputs: dict[str, Any]) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The inputs, with a path in the place of each table or array, and the files by those paths."""
    replaced, files = dict(inputs), {}
    for name, value in inputs.items():
        buffer = io.BytesIO()
        try:
            suffix = _write(value, buffer)
        except ImportError:
            raise InputError(f"inputs.{name}: a table is stored as Parquet. Install pyarrow beside Airflow.") from None
        except (ValueError, TypeError, NotImplementedError) as error:
            fix = "Give each column a name of its own and one type, and no Python objects."
            raise InputError(f"inputs.{name}: the {type(value).__name__} cannot be stored ({error}). {fix}") from None
        if buffer.tell() > MAX_BYTES:
            raise InputError(
                f"inputs.{name}: is over the limit of {MAX_BYTES // 2**30} GB. Save it, and pass its path."
            )
        if suffix:
            replaced[name] = f"inputs/{hashlib.sha256(buffer.getbuffer()).hexdigest()[:20]}/data.{suffix}"
            files[replaced[name]] = buffer.getvalue()
    return replaced, files


def _write(value: Any, file: io.BytesIO) -> str | None:
    """Returns the file's suffix, or None for a value that is no data. It imports no library that is not loaded."""
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(value).__mro__}
    if ("numpy", "ndarray") in kinds and value.ndim:
        import numpy as np

        np.save(file, value, allow_pickle=False)
        return "npy"
    if ("pandas", "DataFrame") in kinds:
        value.to_parquet(file)
        return "pandas.parquet"
    if ("pandas", "Series") in kinds:
        value.to_frame("" if value.name is None else str(value.name)).to_parquet(file)
        return "series.parquet"
    return None
