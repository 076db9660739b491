"""Programs and files that come from outside. A missing program skips a test, except in CI."""

import os
import shutil
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
CORPUS = REPOSITORY.parent / "shared" / "corpus"
OFFLINE = ["unshare", "--map-root-user", "--net"]  # the real NNI calls out by default


def lacking(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"This needs {what}. See `make test`.")


def server():
    """For what `make check` leaves out: servers, browsers, and other installations such as the real NNI."""
    if os.environ.get("TEST_WITHOUT_SERVERS"):
        pytest.skip("`make test` runs this.")


def program(name):
    """A program on PATH, or one under the repository."""
    if name != "gcc":
        server()
    found = shutil.which(REPOSITORY / name if "/" in name else name, path=f"{os.environ['PATH']}:/usr/sbin")
    return str(found or lacking(name))


def file(name):
    server()
    return REPOSITORY / name if (REPOSITORY / name).exists() else lacking(name)


def python_with_nni():
    return program(".peers/nni/bin/python")


def python38():
    return program(".peers/python38/bin/python")
