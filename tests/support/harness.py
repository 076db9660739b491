"""Drives one environment service directly, without a dispatcher."""

import threading

from nni_airflow.engine.environments.provisioning import new_environment_id
from nni_airflow.platforms.base import Variables
from nni_airflow.runner.messages import Ended, Start
from tests.support.project import eventually


class Harness:
    def __init__(self, project, block):
        self.project, self.block = project, block
        self.id = new_environment_id("contract")
        project.environments.add(self.id)
        self.events = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if hasattr(self, "channel"):
            self.channel.close()
        self.service.stop(self.id)
        self.service.disconnect()

    def prepare(self, script="", **keys):
        run = self.project.write(script, trainingService=self.block, trialConcurrency=4, **keys).plan()
        (self.service,) = run.services.values()
        return self

    def start(self, environment=None):
        self.service.start(environment or self.id, Variables({"NOTES": str(self.project.notes_folder)}))
        return self

    def status(self):
        return self.service.status([self.id]).get(self.id)

    def await_state(self, state):
        status = eventually(lambda: ((status := self.status()).state == state or status.has_ended) and status)
        assert status.state == state, status.reason
        return status

    def connect(self, epoch=1, offset=0):
        self.woken = threading.Event()
        self.channel = self.service.connect(self.id, self.await_state("ready"), epoch, offset, self.woken.set)
        return self.channel

    def await_ends(self, count):
        def ends():
            self.events += self.channel.receive()
            return len(found := [event for event in self.events if isinstance(event, Ended)]) >= count and found

        return eventually(ends)


def job(number, **parameters):
    return Start(
        f"job-{number}",
        number,
        f"trials/search/{number}",
        {role: ["python trial.py"] for role in ("", "worker", "taskrole")},
        parameters or {"x": number},
    )
