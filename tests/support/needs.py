"""Programs and files that come from outside. A missing program skips a test, except in CI."""

import os
import shutil
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
CORPUS = REPOSITORY.parent / "shared" / "corpus"
OFFLINE = ["unshare", "--map-root-user", "--net"]  # the real NNI calls out by default


def program(name):
    """A program on PATH, or one under the repository."""
    found = shutil.which(REPOSITORY / name if "/" in name else name)
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed; `make test` installs it")
    return str(found)


def python_with_nni():
    return program(".peers/nni/bin/python")


def python38():
    return program(".peers/python38/bin/python")
