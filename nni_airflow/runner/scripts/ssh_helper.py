"""What is done on an SSH host besides running trials. This file is piped to the host's Python, with a call added.

So no shell does more than start Python. It has to parse on any Python at all, in order to say which that is.
"""

import contextlib
import json
import os
import shutil
import stat
import subprocess
import sys
import time

ANSWER = "nni-airflow answers: "  # tells the answer from whatever the login shell prints


def launch(runner, owner_variable, given):  # type: (str, dict[str, str], object) -> str | None
    """Returns what went wrong, if anything."""
    deadline = time.time() + 5  # a network file system may take a moment to show a new file
    while not os.path.exists(runner):
        if time.time() > deadline:
            return "missing"
        time.sleep(0.2)
    variables = {name: value for name, value in os.environ.items() if not name.lstrip("_").startswith("AIRFLOW")}
    variables.update(owner_variable)
    command = [sys.executable, "-I", "-S", os.path.abspath(runner)]
    result = subprocess.run(command, input=json.dumps(given).encode(), env=variables, capture_output=True)
    return result.stderr.decode(errors="replace")[-1000:] or "it gave no reason" if result.returncode else None


def kill(runner, owner):  # type: (str, str) -> None
    sys.path.insert(0, runner)
    __import__("nni_runner.system.current").system.current.kill_owned(owner)


def remove(folder):  # type: (str) -> None
    """Removes a folder, and its parent if that is ours and now empty."""
    for parent, subfolders, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in subfolders + names):
            if not os.path.islink(path) and not os.access(path, os.W_OK):
                os.chmod(path, stat.S_IRWXU)
    for _ in range(20):  # on Windows, the files of a process that has just ended stay locked for a moment
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.exists(folder):
            break
        time.sleep(0.1)
    parent = os.path.dirname(folder)
    if os.path.basename(parent) == ".nni-airflow":
        with contextlib.suppress(OSError):
            os.rmdir(parent)


def answer(call):  # type: (str) -> None
    if sys.version_info[:2] < (3, 8):  # noqa: UP036
        sys.exit("this is Python " + sys.version.split()[0])
    name, arguments = json.loads(call)
    try:
        outcome = {"result": globals()[name](*arguments)}
    except Exception as error:
        outcome = {"error": repr(error)}
    sys.stdout.write("\n" + ANSWER + json.dumps(outcome) + "\n")
