"""Workspaces for tests that drive the runner's jobs directly."""

import shutil

from nni_airflow.runner.folders.workspace import Workspace


def workspace_of(code, environment, settings):
    """A real one, with a snapshot of the folder `code`."""
    archive = shutil.make_archive(environment.with_suffix(".code"), "zip", code)
    workspace = Workspace(environment, archive, settings, environment)
    workspace.create()
    return workspace


class OneFolder:
    """For tests that are not about files: every job works in `path`, where the test can talk to it."""

    has_large_files = False

    def __init__(self, path):
        self.path = self.code = path

    def take(self, use):
        return self

    def publish(self, output):
        return []

    def _nothing(self, *arguments, **options):
        pass

    give_back = begin = altered = keep_phase = begin_phase = end = _nothing
