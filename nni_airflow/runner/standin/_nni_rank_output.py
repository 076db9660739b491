"""In a trial with an `objective.pattern`, gives ranks other than 0 their own output files as their Python starts.

All ranks write to one pipe, which cannot tell who wrote a line. The other side is the runner's `rank_outputs.py`.
"""

from __future__ import annotations

import os


def _own_rank(inherited: dict[str, str]) -> int:
    texts = (os.environ.get(name, "") for name, before in inherited.items() if os.environ.get(name, "") != before)
    return max((int(text) for text in texts if text.isdecimal()), default=0)


def _target(process: str, descriptor: int | str) -> str:
    try:
        return os.readlink(f"/proc/{process}/fd/{descriptor}")
    except OSError:
        return ""


def _leads_to_the_log(pipe: str, runner: str) -> bool:
    """Directly or through `tee`. Whatever else reads a rank's output may need it as data."""
    if not pipe.startswith("pipe:"):
        return False
    if any(_target(runner, descriptor) == pipe for descriptor in os.listdir(f"/proc/{runner}/fd")):
        return True
    readers = (pid for pid in os.listdir("/proc") if pid.isdigit() and _target(pid, 0) == pipe)
    tees = (pid for pid in readers if os.path.basename(os.readlink(f"/proc/{pid}/exe")) == "tee")
    return any(_leads_to_the_log(_target(pid, 1), runner) for pid in tees)


def redirect() -> None:
    runner, *pairs = os.environ["NNI_AIRFLOW_RANKS"].split(" ")
    if not (rank := _own_rank(dict(pair.split("=", 1) for pair in pairs))):
        return
    try:
        folder = os.path.join(os.environ["NNI_SYS_DIR"], "ranks")
        for descriptor in [number for number in (1, 2) if _leads_to_the_log(_target("self", number), runner)]:
            os.makedirs(folder, exist_ok=True)
            with open(os.path.join(folder, str(rank)), "ab") as file:
                os.dup2(file.fileno(), descriptor)
    except (OSError, KeyError):  # there is no /proc, or this is not the trial's machine
        pass
