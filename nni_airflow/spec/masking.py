"""Keeps secrets that are written in a sweep file out of everything that is printed or stored."""

import json
from pathlib import Path
from typing import Any

from nni_airflow.spec import references
from nni_airflow.spec.fields import MASK, is_secret_name
from nni_airflow.spec.loading import SweepFile
from nni_airflow.spec.sweep import Sweep


def is_literal_secret(name: str, value: str) -> bool:
    """Whether an `env` entry looks like a secret that is written out, rather than referred to."""
    return is_secret_name(name) and not references.split(value)[1]


def masked(sweep: Sweep) -> dict[str, Any]:
    """`sweep` under NNI's v2 key names, safe to print and to store."""
    env = {name: MASK if is_literal_secret(name, value) else value for name, value in sweep.env.items()}
    return sweep.model_dump(mode="json") | {"env": env}


def files_with_secrets(file: SweepFile) -> list[Path]:
    """The sweep file and the OpenPAI jobs that it names, if any of them has a secret written out."""
    if MASK not in json.dumps(masked(file.sweep)):
        return []
    jobs = (getattr(block, "openpai_config_file", None) for block in file.sweep.services)
    return [file.path, *map(Path, filter(None, jobs))]
