"""The limits: two processes that only spawn, fork or call a workload. Prints their trials a second."""

import multiprocessing
import os
import subprocess
import sys
import time

from benchmarks import workloads

name, how = sys.argv[1:]
work = getattr(workloads, name)


def spawn() -> None:
    subprocess.run([sys.executable, "-c", f"from benchmarks.workloads import {name}; {name}(0.5)"], check=True)


def fork() -> None:
    if child := os.fork():
        os.waitpid(child, 0)
    else:
        call()
        os._exit(0)


def call() -> None:
    work(0.5)


def loop(_: int) -> float:
    step, seconds = {"spawn": (spawn, 30), "fork": (fork, 3), "call": (call, 3)}[how]
    count, began = 0, time.monotonic()
    while (elapsed := time.monotonic() - began) < seconds:
        step()
        count += 1
    return count / elapsed


call()
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(sum(pool.map(loop, range(2))))
