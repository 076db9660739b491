"""The git commit that a snapshot of the code was taken at."""

import re
import subprocess
from dataclasses import replace
from pathlib import Path

from nni_airflow.environments.base import Code

_SECONDS = 20


def with_commit(code: Code, folder: Path, bundle_version: str | None) -> Code:
    """Airflow may remove `.git` from a DAG bundle's folder, but the version of a git bundle is its commit."""
    if commit := _git(folder, "rev-parse", "HEAD"):
        changes = _git(folder, "status", "--porcelain", "--", ".")
        return replace(code, commit=commit, has_uncommitted_changes=None if changes is None else bool(changes))
    return replace(code, commit=bundle_version) if re.fullmatch(r"[0-9a-f]{40,64}", bundle_version or "") else code


def _git(folder: Path, *arguments: str) -> str | None:
    """None where there is no repository, or no git."""
    command = ["git", "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=_SECONDS)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()
