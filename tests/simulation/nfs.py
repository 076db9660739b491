"""An NFS client's memory of absent names, as nfs(5) describes it, under the system calls of `Folder`.

A name that was looked up in vain stays absent for a minute, whoever makes it elsewhere. The client forgets that when it
opens the name's folder, which makes it ask the server, or makes the name itself.
"""

import os
from collections import defaultdict

from greenlet import getcurrent

_REMEMBERED_FOR = 60  # acdirmax


class Client:
    def __init__(self, world):
        self._world, self._absent = world, defaultdict(dict)

    def call(self, operation, path, *arguments):
        if any(self._absent[folder].get(name, 0) > self._world.now for folder, name in _steps(path)):
            raise FileNotFoundError(path)
        try:
            return operation(path, *arguments)
        except FileNotFoundError:
            folder, name = next(step for step in _steps(path) if os.path.isdir(step[0]))
            self._absent[folder][name] = self._world.now + _REMEMBERED_FOR
            raise

    def open_folder(self, operation, path):
        result = self.call(operation, path)
        self._absent.pop(path, None)
        return result

    def note_made(self, path):
        for folder, name in _steps(path):
            self._absent[folder].pop(name, None)


def _steps(path):
    while (step := path.rpartition("/"))[0]:
        yield (path := step[0]), step[2]


def _client():
    return getattr(getattr(getcurrent(), "process", None), "nfs", None)


def open_(path, mode):
    return client.call(open, path, mode) if (client := _client()) else open(path, mode)


class _Os:
    def listdir(self, path):
        return client.open_folder(os.listdir, path) if (client := _client()) else os.listdir(path)

    def scandir(self, path):
        return client.open_folder(os.scandir, path) if (client := _client()) else os.scandir(path)

    def __getattr__(self, name):
        return getattr(os, name)


OS = _Os()
