"""Simulated time and processes. Each thread is a greenlet, and one seeded generator decides all luck."""

import heapq
import itertools
import random
from concurrent.futures import Future

from greenlet import getcurrent, greenlet


class World:
    def __init__(self, seed):
        self.luck = random.Random(seed)
        self.now = 0.0
        self.is_calm = False
        """Once true, nothing more goes wrong."""
        self._agenda = []
        self._order = itertools.count()

    def chance(self, probability):
        return not self.is_calm and self.luck.random() < probability

    def schedule(self, thread, delay):
        thread.turn = next(self._order)
        heapq.heappush(self._agenda, (self.now + delay, thread.turn, thread))

    def run(self, until, is_done=lambda: False):
        while self._agenda and self._agenda[0][0] <= until and not is_done():
            self.now, turn, thread = heapq.heappop(self._agenda)
            if turn == thread.turn and thread.process.is_alive and not thread.dead:
                if (frozen := thread.process.thaws_at - self.now) > 0:
                    self.schedule(thread, frozen)
                else:
                    thread.switch()


class Process:
    """Also its own `time` module, and the dispatcher's `Clock`."""

    def __init__(self, world):
        self.world = world
        self.is_alive = True
        self.thaws_at = 0.0
        self.skew = world.luck.choice([0, 3600, -3600])
        self.threads = []
        self.nfs = None
        """Its machine's client, if it has the run's folder over NFS."""
        self._sleeper, self._was_woken = None, False

    def spawn(self, work):
        self.threads.append(Thread(self, work))
        return self.threads[-1]

    def kill(self):
        self.is_alive = False

    def freeze(self, seconds):
        self.thaws_at = self.world.now + seconds

    def pass_time(self, seconds):
        self.world.schedule(getcurrent(), seconds)
        getcurrent().parent.switch()

    def time(self):
        return 1.8e9 + self.world.now + self.skew

    def time_ns(self):
        return int(self.time() * 1e9)

    def monotonic(self):
        return 1000 + self.world.now

    def sleep(self, seconds):
        self._sleeper = getcurrent()
        self.pass_time(0.001 if self._was_woken else seconds + 0.001)
        self._sleeper, self._was_woken = None, False

    def wake(self):
        if self._sleeper and not self._was_woken:
            self.world.schedule(self._sleeper, 0.001)
        self._was_woken = True

    def in_background(self, work):
        future = _Future()

        def run():
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)
            self.wake()

        self.spawn(run)
        return future


class _Future(Future):
    def result(self):
        while not self.done():
            getcurrent().process.pass_time(0.01)
        return super().result()


class Thread(greenlet):
    def __init__(self, process, work):
        current = getcurrent()
        super().__init__(work, current.parent if isinstance(current, Thread) else current)
        self.process = process
        process.world.schedule(self, process.world.luck.uniform(0, 0.02))

    def is_alive(self):
        return not self.dead

    def join(self, seconds):
        self.process.pass_time(seconds)


class CurrentProcess:
    """Stands in for the `time` module."""

    def __getattr__(self, name):
        return getattr(getcurrent().process, name)
