"""Files that change beside the code without being data: logs, notes, keys, and what trials or our commands write."""

import hashlib
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from nni_airflow.engine.planning.mentions import Mentions
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import State
from nni_airflow.platforms.base import folder_of
from nni_airflow.runner.messages import STATUS
from nni_airflow.runner.secrecy import is_secret_variable

SAMPLE_BYTES = 2**16
_BEAT_SECONDS = 2.0
_HOUSEKEEPING = re.compile(
    r"(^|/)((readme|licen[cs]e|changelog)(\.md|\.rst|\.txt)?|\.git\w+|\.nniignore|\.ds_store|nohup\.out|\.nfs\w+)$"
    r"|(~|\.sw[op])$"
    r"|(^|/)\.(idea|vscode|github|ipynb_checkpoints|\w+_cache)/",
    re.I,
)
_NOTES_AND_LOGS = re.compile(r"^[^/]*\.(md|rst|log|out|err)$", re.I)
_VARIABLES = re.compile(r"(^|/)\.env(\.\w+)?$|\.env$")
_OUR_OUTPUT = re.compile(
    rb"\Astage,number,state,value,environment,"  # trials, in each of its formats
    rb"|\A.*: [A-Z]+\s+trial +state +value"
    rb'|\A\[\s+\{\s+"stage": .*\s+"number": '
    rb'|^    "trialJobId": '
    rb'|^\{\s+"status": "[A-Z]+",\s+"reason": '  # run
    rb"|^Trials: (none|\d+ [a-z ]+(, \d+ [a-z ]+)*)\.$"
    rb"|^(Trial \d+( of \S+)? (succeeded|failed)|Environment \S+-[0-9a-f]{8} is ready\.)"
    rb'|\A<!doctype html><html lang="en"><head><meta charset="utf-8">(?s:.*)<title>Sweep</title>',  # report
    re.M,
)
_LIKE_AN_OUTPUT = re.compile(
    r"(\b|_)(ckpt|checkpoint|model|log|out|output|result|cache|run|metric|pth?|db|sqlite|safetensor|keras)s?(\b|_)",
    re.I,
)


def is_no_data(name: str, mentions: Mentions) -> bool:
    """Judged by its name. Notes and logs beside the scripts are data only to code that leads to them."""
    if _HOUSEKEEPING.search(name):
        return not mentions.names(name)
    return bool(_NOTES_AND_LOGS.search(name)) and not mentions.leads_to(name)


def is_a_document(name: str) -> bool:
    """Whether it is like the search spaces and summaries that users give to our commands, or get from them."""
    return "/" not in name and name.lower().endswith((".json", ".yml", ".yaml"))


def is_our_output(path: Path, start: bytes) -> bool:
    """Whether one of our commands has been redirected to it, or this process is."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return True
    return bool(_OUR_OUTPUT.search(start))


def public_part(name: str, content: bytes) -> str:
    """A digest of what is no secret in a file of credentials. Only a `.env` has settings beside its secrets."""
    lines = content.decode(errors="replace").splitlines() if _VARIABLES.search(name) else []
    pairs = ((line, *line.strip().removeprefix("export ").partition("=")[::2]) for line in lines)
    public = (line for line, key, value in pairs if not is_secret_variable(key, value.strip(" \"'")))
    return hashlib.sha256("\n".join(public).encode()).hexdigest()[:12]


def looks_like_an_output(name: str) -> bool:
    return bool(_LIKE_AN_OUTPUT.search(name))


def local_lifetimes(run: Run, state: State) -> Iterator[tuple[float, float]]:
    """From when to when the run's own trials or set-up could write through the links to the code's folder."""
    for id, environment in (state.environments | state.closed_environments).items():
        if environment.service.partition("_")[0] == "local":
            end = time.time() if id in state.environments else state.heard_at
            with suppress(OSError, ValueError, KeyError):
                status = json.loads(run.storage.read(f"{folder_of(id)}/{STATUS}") or "")
                end = status["time"] + _BEAT_SECONDS * (status["state"] in ("starting", "ready"))
            yield environment.opened_at, end
