"""The key `requirements`: lines as pip reads them."""

import re
from pathlib import Path
from typing import Any

from pydantic import ValidationInfo

from nni_airflow.errors import InputError, brief

_INCLUSION = re.compile(r"(?:-r\s*|--requirement[=\s]\s*)(.+)|([^-\s][^@]*\.(?:txt|in))", re.I)
_DEEPEST = 10


def read_requirements(written: Any, info: ValidationInfo) -> Any:
    """A list of lines, in which each file is replaced by its own. So a stored plan has them all."""
    entries = written if isinstance(written, list) else [written]
    if not info.context or not all(isinstance(entry, str) for entry in entries):
        return entries
    return _lines("\n".join(entries), info.context.folder, 0)


def _lines(text: str, folder: Path, depth: int) -> list[str]:
    lines: list[str] = []
    for line in filter(None, map(str.strip, re.sub(r"(?m)(^|\s)#.*|\\\n", " ", text).splitlines())):
        if re.match(r"-e\b|--editable|-c\b|--constraint", line):
            raise InputError(
                f"{brief(line)} would tie the environment to a temporary folder. List the packages themselves."
            )
        if not (inclusion := _INCLUSION.fullmatch(line)):
            lines.append(line)
            continue
        path = folder / (inclusion[1] or inclusion[2])
        if depth == _DEEPEST:
            raise InputError(f"{path} includes itself, or files nested over {_DEEPEST} deep. Remove a -r line.")
        try:
            lines += _lines(path.read_text(encoding="utf-8-sig"), path.parent, depth + 1)
        except (OSError, ValueError) as error:
            raise InputError(f"{path} cannot be read ({error}). Check its path, and save it as UTF-8.") from None
    return lines
