"""One seeded schedule of faults, and the guarantees that must hold through it.

`python -m tests.simulation.scene 10000` runs that many.
"""

import functools
import json
import logging
import os
import shutil
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import Pool
from pathlib import Path
from unittest.mock import patch

from nni_airflow.algorithms.catalogue import make_tuner
from nni_airflow.config.sweep import Sweep
from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.stored.batches import FencedError
from nni_airflow.engine.stored.plan import Plan
from nni_airflow.engine.stored.run import Run
from nni_airflow.platforms.base import Code, ServiceContext
from nni_airflow.transport.storage import Folder
from tests.simulation import actors
from tests.simulation.world import CurrentProcess, Process, World

TRIALS, LEASE, CALM_AFTER, DEADLINE = 5, 8, 40, 400
_KEEPS_TIME = ("runner.runner", "runner.mailbox", "engine.fleet.member", "environments.base")


@functools.cache
def sweep_with(concurrency, reuse):
    keys = {"trialCommand": "trial", "trialConcurrency": concurrency, "maxTrialNumber": TRIALS, "maxTrialLosses": 1000}
    keys |= {"searchSpace": {"x": {"_type": "uniform", "_value": [0, 1]}}, "orphanTimeout": LEASE, "stopGracePeriod": 1}
    return Sweep.model_validate(keys | {"trialReuse": reuse, "tuner": {"name": "Random", "classArgs": {"seed": 1}}})


class Scene:
    def __init__(self, seed, folder):
        self.world, self._root = World(seed), folder / "run"
        luck = self.world.luck
        self.peril, self.machine_peril = luck.choice([0.005, 0.02, 0.05]), luck.choice([0, 0, 0.02, 0.05])
        self._sweep = sweep_with(luck.randint(1, 3), luck.choice(["environment", "process"]))
        self._longest_gap = luck.choice([0.5, 0.5, 2 * LEASE])
        self.machines, self.dispatchers, self.records, self._started = {}, [], [], set()
        self._is_over = self._is_replacement_due = False

    def play(self, *, is_abandoned=False):
        """Returns the records, as they were committed."""
        world, airflow = self.world, Process(self.world)
        airflow.spawn(lambda: self._keep_dispatching(airflow))
        world.run(world.luck.uniform(1, 3) if is_abandoned else CALM_AFTER, lambda: self._is_over)
        world.is_calm = True
        if is_abandoned:
            for process in (airflow, *self.dispatchers):
                process.kill()
        else:
            world.run(DEADLINE, lambda: self._is_over)
            self._check_the_results()
        world.run(world.now + 6 * LEASE)
        assert not any(machine.is_alive for machine in self.machines.values()), "5: a runner outlives its lease"
        return self.records

    def suspend(self, dispatcher):
        """It goes on later, although Airflow may have given it up and started another."""
        dispatcher.freeze(self.world.luck.uniform(0, 2 * self._longest_gap))
        self._is_replacement_due = True

    def note_batch(self, data):
        self.records += json.loads(data)["records"]

    def note_start(self, start):
        assert start.job not in self._started, f"1: the job {start.job} runs twice"
        assert any(record.get("job") == start.job for record in self.records), f"2: {start.job} was never committed"
        self._started.add(start.job)

    def _keep_dispatching(self, airflow):
        while not self._is_over:
            if self._is_replacement_due or not self.dispatchers or not self.dispatchers[-1].is_alive:
                airflow.pass_time(self.world.luck.uniform(0, self._longest_gap) * bool(self.dispatchers))
                self._is_replacement_due = False
                if not self._is_over:
                    self.dispatchers.append(process := Process(self.world))
                    process.spawn(functools.partial(self._dispatch, process))
            airflow.pass_time(0.2)

    def _dispatch(self, process):
        with suppress(OSError, FencedError):
            Dispatcher(self._open(actors.FaultyFolder(self._root, self, process)), None, process).dispatch()
            self._is_over = True
        process.kill()

    def _open(self, storage):
        code, config = Code("code.zip", []), self._sweep.model_dump(mode="json")
        run = Run(
            storage, Plan("run", "id", 0, "", 0, config, {".": code}, {}, {"search": ""}, {}, 0, {}, False, False)
        )
        assignment = ServiceContext(run.sweep, run.sweep.services[0], "id", code, storage, "", [run.last])
        run.services = {"local": actors.Service(assignment, self)}
        return run

    def _check_the_results(self):
        assert self._is_over, "7: the sweep never ends"
        state = self._open(Folder(self._root)).read_state()
        assert not (ends := [r["reason"] for r in self.records if r["type"] == "Concluded" and r["reason"]]), (
            f"4: {ends}"
        )
        results = sorted(
            (record["number"], record["values"]) for record in self.records if record["type"] == "Finished"
        )
        tuner = make_tuner(self._sweep, 0, None, "")
        assert results == [(n, [tuner.ask(n).parameters["x"]]) for n in range(TRIALS)], "1, 3: not an unbroken run's"
        trials = state.stages["search"].trials
        assert [(trial.number, trial.values) for trial in trials] == results, "1: a committed result has changed"
        assert all(trial.current.intermediates == [1, 2] for trial in trials), "1: a metric is lost or counts twice"
        if not self.machine_peril and self._longest_gap < 1 and self.peril < 0.05:
            assert {trial.attempts for trial in trials} == {1}, "2: a running trial was not adopted"


@contextmanager
def _simulating(scene):
    replacements = {f"nni_airflow.{module}.time": CurrentProcess() for module in _KEEPS_TIME} | {
        "nni_airflow.runner.runner.WakeupSocket": actors.Bell,
        "nni_airflow.runner.runner.install_standin": lambda variables, folder: variables,
        "nni_airflow.runner.channel.file_channel.read_if_present": actors.read_late,
        "nni_airflow.engine.dispatch.placement._BRIEF_SECONDS": 2,
        "nni_airflow.engine.dispatch.placement._TRIALS_TO_JUDGE_BY": 1,
        "secrets.token_hex": lambda size: scene.world.luck.randbytes(size).hex(),
        "os.fsync": lambda descriptor: None,
    }
    with ExitStack() as stack:
        for name, replacement in replacements.items():
            stack.enter_context(patch(name, replacement))
        logging.disable(logging.WARNING)
        stack.callback(logging.disable, logging.NOTSET)
        yield


def play(seed):
    """One in ten is abandoned by Airflow for good."""
    folder = Path(tempfile.mkdtemp(dir="/dev/shm" if os.path.isdir("/dev/shm") else None))
    try:
        with _simulating(scene := Scene(seed, folder)):
            return scene.play(is_abandoned=seed % 10 == 9)
    except Exception as error:
        error.add_note(f"The seed is {seed}.")
        raise
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    with Pool(maxtasksperchild=5) as pool:
        played = sum(1 for _ in pool.imap_unordered(play, range(int(sys.argv[1])), 20))
    print(f"The guarantees held through {played:,} schedules.")
