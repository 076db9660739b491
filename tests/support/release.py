"""The last release, taken from git."""

import subprocess

from tests.support.needs import REPOSITORY

RELEASE = "21b2ab8"


def check_out(name, folder):
    """Puts the release's folder `name` into `folder`, and returns it."""
    archive = subprocess.run(["git", "archive", RELEASE, name], cwd=REPOSITORY, capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder / name
