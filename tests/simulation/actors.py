"""The real dispatcher, journal, channel files and runner, with faults between them. Only trials are pretended."""

from greenlet import getcurrent

from nni_airflow.algorithms.simple import AnnealTuner
from nni_airflow.engine.searches.guard import reply_of
from nni_airflow.platforms.base import EnvironmentService, folder_of
from nni_airflow.runner import files, messages
from nni_airflow.runner.messages import Declared, Ended, Metrics, RunnerState, Started, Status, ValueQuestion
from nni_airflow.runner.runner import Runner, write_status
from nni_airflow.transport.channel import Channel, read_events
from nni_airflow.transport.storage import Folder
from tests.simulation.world import Process

TICK = 0.5


class FaultyFolder(Folder):
    """One dispatcher's view. It may crash, freeze or see an error around any write."""

    def __init__(self, root, scene, process):
        super().__init__(root)
        self._scene, self._process, self._world = scene, process, process.world

    def read(self, path, offset=0, limit=None):
        data = super().read(path, offset, limit)
        is_being_written = path.endswith(messages.EVENTS) and self._scene.is_running(path.split("/")[1])
        return late(self._world, data) if is_being_written else data

    def create(self, path, data):
        self._risk()
        super().create(path, data)
        self._note_made(path)
        self._scene.note_batch(data)
        self._risk()

    def append(self, path, offset, data):
        if self._world.chance(self._scene.peril):
            super().append(path, offset, data[: self._world.luck.randrange(len(data))])
        self._risk()
        super().append(path, offset, data)

    def write(self, path, data):
        super().write(path, data)
        self._note_made(path)

    def _note_made(self, path):
        if self._process.nfs:
            self._process.nfs.note_made(self.address(path))

    def _risk(self):
        world, peril = self._world, self._scene.peril
        if world.chance(peril):
            self._process.kill()
        elif world.chance(peril):
            self._scene.suspend(self._process)
        elif world.chance(peril):
            raise OSError("the share did not answer")
        elif world.chance(peril):
            self._process.skew += world.luck.uniform(-9000, 9000)
        self._process.pass_time(world.luck.uniform(0, 0.01))


def late(world, data):
    """A reader may see only the start of what has been written."""
    return data[: world.luck.randrange(len(data))] if data and world.chance(0.15) else data


def read_late(path, *arguments):
    data = files.read_if_present(path, *arguments)
    return data if path.name == messages.LEASE else late(getcurrent().process.world, data)


class Service(EnvironmentService):
    is_elastic = True
    shortest_poll = TICK

    def __init__(self, context, scene):
        super().__init__(context)
        self.site, self._scene = context.results, scene

    def start(self, environment, variables):
        if environment not in self._scene.machines:
            folder = self.site.root / folder_of(environment)
            folder.mkdir(parents=True, exist_ok=True)
            write_status(folder, Status(RunnerState.STARTING, "starting"))
            self._scene.machines[environment] = Machine(self._scene, folder, self.render(environment))

    def status(self, environments):
        if self._scene.world.chance(self._scene.peril):
            raise OSError("the platform did not answer")
        return {name: self._status(name) for name in environments if name in self._scene.machines}

    def stop(self, environment):
        if machine := self._scene.machines.get(environment):
            self.ask_to_stop(environment)
            machine.kill()
            machine.is_known_dead = True

    def connect(self, environment, status, epoch, offset, wake):
        self._scene.machines[environment].listeners.append(wake)
        return RepeatingChannel(self.site, environment, epoch, offset, self._scene)

    def _status(self, environment):
        status, machine = self.read_status(environment), self._scene.machines[environment]
        return Status(RunnerState.LOST, "it is gone") if machine.is_known_dead and not status.has_ended else status


class RepeatingChannel(Channel):
    def __init__(self, site, environment, epoch, offset, scene):
        self._site, self._folder, self.offset = site, folder_of(environment), offset
        self._path, self._world = f"{self._folder}/{messages.COMMANDS}/{epoch}.jsonl", scene.world
        self._machine, self._sent, self._said = scene.machines[environment], 0, []
        self._write([messages.Hello()])

    def send(self, commands):
        self._said += commands
        self._write([*commands, *([self._world.luck.choice(self._said)] * self._world.chance(0.2))])
        if not self._world.chance(0.2):  # a notification may be lost
            self._machine.wake()

    def receive(self):
        events, self.offset = read_events(self._site, self._folder, self.offset)
        return events

    def close(self):
        pass

    def _write(self, commands):
        self._site.append(self._path, self._sent, data := messages.encode(commands))
        self._sent += len(data)


class Machine(Process):
    def __init__(self, scene, folder, settings):
        super().__init__(scene.world)
        self.scene, self.listeners, self.is_known_dead, self.is_busy = scene, [], False, False
        self.spawn(lambda: self._serve(folder, settings))

    def _serve(self, folder, settings):
        write_status(folder, SimulatedRunner(folder, settings, folder, None, {"env": {}, "secrets": []}, 0).serve(""))
        self.kill()

    def risk(self):
        world, peril = self.world, self.scene.machine_peril
        if world.chance(peril):
            self.kill()
            self.is_known_dead = world.luck.random() < 0.5  # or else it only falls silent
        elif world.chance(peril):
            self.freeze(world.luck.uniform(1, 15))
        self.pass_time(0)


class SimulatedRunner(Runner):
    def _prepare(self):
        self._node_group.make_job = lambda start: Trial(start, self._emit)
        self._status.state, self._next_beat = "ready", 0
        self._wakeup.interrupt()

    def _pause(self):
        return TICK

    def _spawn(self, work):
        self._threads.append(getcurrent().process.spawn(work))


class WakeupSocket:
    address = None

    def __init__(self, folder):
        self._machine = getcurrent().process
        self.wait, self.interrupt = self._machine.sleep, self._machine.wake

    def notify(self):
        for wake in self._machine.listeners if not self._machine.world.chance(0.2) else ():
            wake()


class AlgorithmThread:
    def __init__(self, process):
        self._process = process

    def begin(self, work):
        self._call = self._process.in_background(lambda: reply_of(work))

    def reply(self, seconds):
        deadline = self._process.monotonic() + seconds
        while not self._call.done() and self._process.monotonic() < deadline:
            self._process.pass_time(0.02)
        return self._call.result() if self._call.done() else None

    def stop(self):
        pass


class SlowAnneal(AnnealTuner):
    def ask(self, number):
        process = getcurrent().process
        process.pass_time(process.world.luck.choice([0, 0.5, 3]))
        return super().ask(number)


def range_of_trial(number):
    return {"type": "float", "low": 0.0, "high": 1.0 + number, "step": None, "log": False}


class Trial:
    awaits_parameters = False

    def __init__(self, start, emit):
        self.start, self._emit, self._cause, self._machine = start, emit, None, getcurrent().process
        self._values = dict(start.parameters)

    def give(self, answer):
        self._values |= answer.values

    def stop(self, cause):
        self._cause = self._cause or cause

    def run(self):
        job, machine = self.start.job, self._machine
        machine.scene.note_start(self.start)
        assert not machine.is_busy, "a machine with one slot runs two trials"
        machine.is_busy = True
        self._emit(Started(job, machine.time()))
        longest_step = machine.scene.scenario.longest_step * machine.world.luck.choice([0.3, 1])
        if self.start.call:
            machine.pass_time(machine.world.luck.uniform(0, longest_step))
            self._ask()
        for is_final, value in ((False, 1), (False, 2), (True, sum(self._values.values()))):
            machine.pass_time(machine.world.luck.uniform(0, longest_step))
            machine.risk()
            if self._cause:
                break
            self._emit(Metrics(job, is_final, [value]))
        machine.risk()
        machine.is_busy = False
        return Ended(job, machine.time(), self._cause or "exit", 0)

    def _ask(self):
        distribution, given = range_of_trial(self.start.number), self.start.call["given"]
        if given:
            self._values |= given
            self._emit(Declared(self.start.job, {"x": distribution | {"value": given["x"]}}))
            return
        self._emit(ValueQuestion(self.start.job, "x", distribution))
        self.awaits_parameters = True
        while not self._values and not self._cause:
            self._machine.pass_time(TICK)
        self.awaits_parameters = False

    def clean_up(self):
        pass
