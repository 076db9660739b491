"""A real Slurm of two nodes, in a network namespace of its own. For the tests and the benchmarks. It needs root."""

import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

CLIENTS = ("sbatch", "squeue", "scancel", "scontrol", "sinfo")
_MUNGE_FILES = {"key-file": "key", "socket": "sock", "pid-file": "pid", "seed-file": "seed"}
_SETTINGS = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
{more}
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port=26818 CPUs={cpus} RealMemory=4000 Features=fast
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port=26819 CPUs={cpus} RealMemory=4000
PartitionName=main Nodes=n1,n2 Default=YES MaxTime=2:00:00
PartitionName=urgent Nodes=n1,n2 PriorityTier=2 PreemptMode=OFF
"""


class LocalSlurm:
    """Put `bin` on PATH. Its programs enter the namespace, call Slurm's own, and note each call in `calls`."""

    def __init__(self, cpus: int = 4, settings: str = "") -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="slurm-"))  # a socket's path must be short
        self.bin, self.calls = self.folder / "bin", self.folder / "calls"
        self._processes: list[subprocess.Popen[bytes]] = []
        host = socket.gethostname().partition(".")[0]
        text = _SETTINGS.format(host=host, folder=self.folder, cpus=cpus, more=settings)
        (self.folder / "slurm.conf").write_text(text)
        # Slurm 22.05 has no setting for no cgroups, so it is shown an empty folder.
        cgroups = f"CgroupPlugin=cgroup/v1\nCgroupAutomount=no\nCgroupMountpoint={self.folder}/empty\n"
        (self.folder / "cgroup.conf").write_text(cgroups)
        for name in ("bin", "state", "empty"):
            (self.folder / name).mkdir()

    def __enter__(self) -> Self:
        folder = self.folder
        subprocess.run([_find("mungekey"), "-c", "-k", folder / "munge.key"], check=True)
        munge = [f"--{name}={folder}/munge.{end}" for name, end in _MUNGE_FILES.items()]
        # Without a second address, the daemons cannot look their own host up.
        set_up = f'{_find("ip")} link set lo up && {_find("ip")} addr add 127.0.0.2/8 dev lo && exec "$@"'
        first = self._spawn("unshare", "--net", "sh", "-c", set_up, "-", _find("munged"), "-F", "-f", *munge)
        self._await(lambda: (folder / "munge.sock").exists())
        enter = ["nsenter", f"--net=/proc/{first.pid}/ns/net", "env", f"SLURM_CONF={folder}/slurm.conf"]
        for name in CLIENTS:
            call = shlex.join([_find("nsenter"), *enter[1:], _find(name)])
            (self.bin / name).write_text(f'#!/bin/sh\necho {name} >> {self.calls}\nexec {call} "$@"\n')
            (self.bin / name).chmod(0o755)
        self._spawn(*enter, _find("slurmctld"), "-D")
        for node in ("n1", "n2"):
            self._spawn(*enter, _find("slurmd"), "-D", "-N", node)
        self._await(lambda: self.call("sinfo", "-h", "-p", "main", "-o", "%t %D") == "idle 2")
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()
        for process in reversed(self._processes):
            process.kill()
            process.wait()
        shutil.rmtree(self.folder)

    def call(self, program: str, *arguments: str) -> str:
        done = subprocess.run([self.bin / program, *arguments], cwd=self.folder, capture_output=True, text=True)
        return done.stdout.strip()

    def jobs(self) -> list[str]:
        """The ids of those that wait or run."""
        return self.call("squeue", "-h", "-o", "%i").split()

    def clear(self) -> None:
        if jobs := self.jobs():
            self.call("scancel", "--full", "--signal=KILL", *jobs)
            self.call("scancel", *jobs)
            self._await(lambda: not self.jobs())

    def _spawn(self, *command: str) -> subprocess.Popen[bytes]:
        with (self.folder / "log").open("ab") as log:
            self._processes.append(subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder))
        return self._processes[-1]

    def _await(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + 120
        while not condition():
            if time.monotonic() > deadline or any(process.poll() is not None for process in self._processes):
                raise RuntimeError(f"Slurm does not answer: {(self.folder / 'log').read_text()[-2000:]}")
            time.sleep(0.1)


def _find(program: str) -> str:
    return shutil.which(program, path="/usr/sbin:/usr/bin:/sbin:/bin") or program
