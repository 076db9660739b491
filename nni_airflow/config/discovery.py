"""Finds the sweep files in a folder, among search spaces and other programs' YAML."""

import os
import re
from pathlib import Path

from nni_airflow.config.documents import MAX_BYTES
from nni_airflow.errors import InputError

# By text, since a file with a syntax error must be found too. Dropping NULs lets UTF-16 match.
_TELLTALE = re.compile(
    rb"(trial_?(command|function)|trial_?concurrency|training_?service\w*|search_?space_?file)\W?\s*:", re.I
)


def find_sweep_files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give build_dags the folder that holds the sweep files.")
    found = []
    for parent, subfolders, names in os.walk(folder):
        is_run_or_virtualenv = {"plan.json", "pyvenv.cfg"} & {*names} and {"code", "lib"} & {*subfolders}
        subfolders[:] = [] if is_run_or_virtualenv else [name for name in subfolders if name[0] != "."]
        found += [Path(parent, name) for name in names if name.lower().endswith((".yml", ".yaml"))]
    return sorted(filter(_looks_like_sweep, found))


def _looks_like_sweep(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return bool(_TELLTALE.search(file.read(MAX_BYTES).replace(b"\0", b"")))
    except OSError:
        return False
