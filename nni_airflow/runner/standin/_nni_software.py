"""Writes down which Python runs a trial, and with which packages. Only that Python knows: a script may activate any."""

import os
import sys

VARIABLE = "NNI_AIRFLOW_SOFTWARE"


def write_down() -> None:
    """The file is in the format of `pip freeze`, with Python on its first line.

    A trial may start several Pythons. The last one that runs the user's code counts, and not a tool such as conda.
    """
    path = os.environ.get(VARIABLE)
    if not path:
        return
    try:
        if _runs_the_users_code():
            del os.environ[VARIABLE]  # what it starts in turn is a worker or a tool
        elif os.path.exists(path):
            return
        lines = [f"python=={sys.version.split()[0]}", *map("==".join, sorted(_packages().items()))]
        with open(draft := f"{path}.{os.getpid()}", "w", encoding="utf-8") as file:
            file.write("\n".join(lines) + "\n")
        os.replace(draft, path)
    except OSError:  # as in a container that the trial has started, which does not see the folder
        pass


def _runs_the_users_code() -> bool:
    script, folder = getattr(sys, "argv", [""])[0], os.environ.get("NNI_CODE_DIR", "")
    if script == "-m":  # Python has not looked for the module yet, and names it only from 3.10 on
        words = getattr(sys, "orig_argv", [])
        script = words[len(words) - len(sys.argv)].partition(".")[0] if words else "nni"
        return script == "nni" or os.path.exists(script) or os.path.exists(f"{script}.py")
    return script.endswith(".py") and (not os.path.isabs(script) or script.startswith(folder))


def _packages() -> "dict[str, str]":
    """From the names of the folders that describe them, since importlib.metadata would cost a trial half a second."""
    found = {}
    for folder in filter(os.path.isdir, reversed(sys.path)):
        for stem, suffix in map(os.path.splitext, os.listdir(folder)):
            if suffix in (".dist-info", ".egg-info") and "-" in stem:
                name, version = stem.split("-")[:2]
                found[name.lower().replace("_", "-")] = version
    return found
