"""The limits: two processes that only fork a workload, or only call it. Prints their trials a second."""

import multiprocessing
import os
import sys
import time

from benchmarks import workloads

SECONDS = 3
work, forks = getattr(workloads, sys.argv[1]), sys.argv[2] == "fork"


def loop(_: int) -> int:
    count, deadline = 0, time.monotonic() + SECONDS
    while time.monotonic() < deadline:
        if not forks:
            work(0.5)
        elif child := os.fork():
            os.waitpid(child, 0)
        else:
            work(0.5)
            os._exit(0)
        count += 1
    return count


work(0.5)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(sum(pool.map(loop, range(2))) / SECONDS)
