"""One seeded schedule of faults, and the guarantees that must hold through it.

`python -m tests.simulation.scene 100000` runs that many, and `... 500 501` only the seed 500.
"""

import functools
import gc
import json
import logging
import os
import shutil
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from multiprocessing import Pool
from pathlib import Path
from unittest.mock import patch

from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.dispatch.watches import DecisionWatch
from nni_airflow.engine.stored.batches import FencedError
from nni_airflow.engine.stored.history import HISTORY, History
from nni_airflow.engine.stored.plan import PLAN, Plan
from nni_airflow.engine.stored.run import Run
from nni_airflow.errors import SweepError
from nni_airflow.platforms.base import Code
from nni_airflow.transport.storage import Folder
from tests.simulation import actors, nfs
from tests.simulation.scenarios import LEASE, SCENARIOS
from tests.simulation.world import CurrentProcess, Process, World

CALM_AFTER, DEADLINE = 40, 600
_KEEPS_TIME = (
    *("runner.runner", "runner.channel.file_channel", "platforms.base"),
    *("engine.environments.environment", "engine.dispatch.watches", "engine.steering.inbox"),
)


class Scene:
    def __init__(self, seed, scenario, folder):
        self.world, self.scenario, self._root = World(seed), scenario, folder / "run"
        luck = self.world.luck
        self.peril, self.machine_peril = luck.choice([0.005, 0.02, 0.05]), luck.choice([0, 0, 0.02, 0.05])
        sweep = scenario.sweep(luck.randint(1, 3), luck.choice(["environment", "process"]))
        code, stages = (
            {sweep.trial_code_directory: Code("code/code.zip", [])},
            dict.fromkeys(sweep.stages or ["search"], ""),
        )
        self._plan = Plan(
            "run", "id", 0, "/sweep.yml", 0, sweep.model_dump(mode="json"), code, {}, stages, {}, 0, {}, False, False
        )
        Folder(self._root).write(PLAN, self._plan.encode())
        Folder(self._root).write("code/code.zip", b"")
        self._longest_gap = luck.choice([0.5, 0.5, 2 * LEASE])
        self._workers = [nfs.Client(self.world), nfs.Client(self.world)] if luck.random() < 0.3 else [None]
        self.machines, self.dispatchers, self.records, self._started = {}, [], [], set()
        self._is_over = self._is_replacement_due = False

    def play(self, *, is_abandoned=False):
        """Returns the records, as they were committed."""
        world, airflow = self.world, Process(self.world)
        airflow.spawn(lambda: self._keep_dispatching(airflow))
        (other := Process(world)).spawn(lambda: self._interfere(other))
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

    def is_running(self, environment):
        return environment in self.machines and self.machines[environment].is_alive

    def note_batch(self, data):
        self.records += json.loads(data).get("records", [])  # the history's files have none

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

    def _interfere(self, process):
        process.pass_time(self.world.luck.uniform(0, 8))
        self.scenario.interfere(Run(Folder(self._root), self._plan))

    def _dispatch(self, process):
        """Once it has deferred, the process is its trigger. When that ends, Airflow starts a new dispatcher."""
        process.nfs = self.world.luck.choice(self._workers)
        with _ending_on_faults():
            run = Run(actors.FaultyFolder(self._root, self, process), self._plan)
            run._history_of_sweep = History(actors.FaultyFolder(self._root.with_name(HISTORY), self, process))
            dispatcher = Dispatcher(run, None, process)
            if dispatcher.dispatch(self.scenario.defer_after):
                # A dispatcher that was slow to return does not end a run that another has taken over since.
                self._is_over |= self.records[-1]["type"] == "Concluded"
            else:
                self._watch(process, run, dispatcher.watch_arguments())
        process.kill()

    def _watch(self, process, run, arguments):
        watch = DecisionWatch(run, **arguments)
        while watch.poll() is None:
            process.pass_time(1)
            if self.world.chance(self.peril):  # the triggerer is restarted
                watch = DecisionWatch(run, **arguments)
        if self.world.chance(0.3):
            process.pass_time(self.world.luck.uniform(0, self.scenario.longest_pause))

    def _check_the_results(self):
        assert self._is_over, "7: the sweep never ends"
        state = (run := Run(Folder(self._root), self._plan)).read_state()
        assert not (ends := [r["reason"] for r in self.records if r["type"] == "Concluded" and r["reason"]]), (
            f"4: {ends}"
        )
        trials = [trial for trial in state.all_trials() if trial.result]
        results = sorted(record["values"] for record in self.records if record["type"] == "Finished")
        assert sorted(trial.result.values for trial in trials) == results, "1: a committed result has changed"
        self.scenario.check(run, state)
        assert all(trial.current.intermediates == [1, 2] for trial in trials), "1: a metric is lost or counts twice"
        if not self.machine_peril and self._longest_gap < 1 and self.peril < 0.05:
            assert {trial.attempts for trial in trials} == {1}, "2: a running trial was not adopted"


@contextmanager
def _ending_on_faults():
    """A dispatcher may end for a fault that was injected, or because another has taken over."""
    try:
        yield
    except FencedError:
        pass
    except (FileExistsError, SweepError) as error:
        raise AssertionError(f"2: a dispatcher cannot go on from the journal: {error}") from None
    except OSError:
        pass


@contextmanager
def _simulating(scene):
    replacements = {f"nni_airflow.{module}.time": CurrentProcess() for module in _KEEPS_TIME} | {
        "nni_airflow.runner.runner.WakeupSocket": actors.WakeupSocket,
        "nni_airflow.engine.environments.services.make_services": lambda contexts: {
            "local": actors.Service(*contexts, scene)
        },
        "nni_airflow.runner.runner.install_standin": lambda variables, folder: variables,
        "nni_airflow.runner.channel.file_channel.read_if_present": actors.read_late,
        "nni_airflow.engine.dispatch.sending_ahead._BRIEF_SECONDS": 2,
        "nni_airflow.engine.dispatch.sending_ahead._TRIALS_TO_JUDGE_BY": 1,
        "nni_airflow.engine.searches.guard.AlgorithmThread": actors.AlgorithmThread,
        "secrets.token_hex": lambda size: scene.world.luck.randbytes(size).hex(),
        "os.fsync": lambda descriptor: None,
    }
    with ExitStack() as stack:
        stack.enter_context(patch.multiple("nni_airflow.transport.storage", create=True, open=nfs.open_, os=nfs.OS))
        stack.enter_context(patch.dict("nni_airflow.algorithms.catalogue._SIMPLE", Anneal=actors.SlowAnneal))
        for name, replacement in replacements.items():
            stack.enter_context(patch(name, replacement))
        logging.disable(logging.WARNING)
        stack.callback(logging.disable, logging.NOTSET)
        yield


def play(seed, scenario=None):
    """By default the scenarios take turns. One schedule in eleven is abandoned by Airflow for good."""
    scenario = scenario or SCENARIOS[seed % len(SCENARIOS)]
    folder = Path(tempfile.mkdtemp(dir="/dev/shm" if os.path.isdir("/dev/shm") else None))
    try:
        with _simulating(scene := Scene(seed, scenario(), folder)):
            return scene.play(is_abandoned=seed % 11 == 10)
    except Exception as error:
        error.add_note(f"The seed is {seed}, in the scenario {scenario.__name__}.")
        raise
    finally:
        shutil.rmtree(folder)


def failure_of(seed):
    try:
        play(seed)
    except Exception as error:
        return f"Seed {seed}: {error!r}"
    return None


if __name__ == "__main__":
    seeds, failed = range(*map(int, sys.argv[1:])), 0
    list(map(play, range(len(SCENARIOS))))  # so that the workers inherit what these import
    gc.freeze()
    with Pool(maxtasksperchild=5) as pool:  # the greenlets of killed processes are never freed
        for played, failure in enumerate(pool.imap(failure_of, seeds, 50), 1):
            failed += bool(failure)
            if failure or played % 5000 == 0:
                print(failure or f"{played:,} schedules are done.", flush=True)
    print(f"The guarantees held through {len(seeds) - failed:,} of {len(seeds):,} schedules.")
    sys.exit(bool(failed))
