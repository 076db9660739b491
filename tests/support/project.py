"""A user's project on disk, driven through the real command line."""

import json
import signal
import textwrap
from contextlib import suppress

import psutil
import yaml

from nni_airflow.config.loading import load_sweep
from nni_airflow.engine.planning.planner import plan_run
from nni_airflow.engine.reading.results import describe_trials
from nni_airflow.engine.stored.journal import Journal
from nni_airflow.engine.stored.run import Run
from nni_airflow.testing import TRIAL_PRELUDE, eventually
from nni_airflow.transport import open_storage
from tests.support.launching import launch


def uniform(low=0, high=1):
    return {"_type": "uniform", "_value": [low, high]}


def choice(*options):
    return {"_type": "choice", "_value": list(options)}


class Project:
    """Trial scripts get `parameters`, `number`, and `note` and `wait_for` to talk to the test."""

    def __init__(self, folder, root, notes):
        self.folder, self.root, self.notes_folder = folder, root, notes
        self.file = folder / "config.yml"
        self.name = "test"
        self.variables = {}
        self.environments = set()
        """Those that no journal knows."""
        self._started = []
        folder.mkdir(parents=True)
        notes.mkdir(parents=True)

    def write(self, script="nni.report_final_result(parameters['x'])", **keys):
        config = {
            "experimentName": self.name,
            "trialCommand": "python trial.py",
            "searchSpace": {"x": uniform()},
            "trialConcurrency": 1,
            "maxTrialNumber": 3,
            "tuner": {"name": "Random", "classArgs": {"optimize_mode": "maximize"}},
            "stopGracePeriod": 1,
            **keys,
            "env": {"NOTES": str(self.notes_folder), **keys.get("env", {})},
        }
        self.add("trial.py", TRIAL_PRELUDE + textwrap.dedent(script))
        self.add(self.file.name, yaml.safe_dump(config, sort_keys=False))
        return self

    def add(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def start(self, *flags, command="run", run_id="one", program=None):
        location = ["--root", str(self.root), *(["--run-id", run_id] if run_id else [])]
        arguments = [command, str(self.file), *(location if command not in ("validate", "render") else []), *flags]
        output = self.notes_folder / f"process-{len(self._started)}"
        process = launch(program, arguments, self.variables, output.with_suffix(".out"), output.with_suffix(".err"))
        process.output, process.errors = output.with_suffix(".out").read_text, output.with_suffix(".err").read_text
        process.json = lambda: json.loads(process.output())
        self._started.append(process)
        return process

    def cli(self, *flags, code=0, **options):
        process = self.start(*flags, **options)
        assert process.wait(300) == code, process.errors()
        assert code != 2 or "Traceback" not in process.errors()
        return process

    def run(self, *flags, **options):
        """Runs the sweep to its end, and returns the summary."""
        return self.cli("--json", *flags, **options).json()

    def refusal(self, *flags, **options):
        return self.cli(*flags, code=2, **options).errors()

    def plan(self, run_id="one"):
        return plan_run(load_sweep(self.file), str(self.root), run_id)

    def open(self, run_id="one"):
        return Run.open(f"{self.root}/{self.name}/{run_id}")

    def trials(self, run_id="one"):
        if not open_storage(f"{self.root}/{self.name}/{run_id}").read("plan.json"):
            return []
        run = self.open(run_id)
        return describe_trials(run.read_state(), run)

    def states(self, run_id="one"):
        return [trial["state"] for trial in self.trials(run_id)]

    def log(self, number=0, run_id="one", stage="search"):
        return self.open(run_id).storage.read(f"trials/{stage}/{number}/trial.log").decode()

    def notes(self, name):
        path = self.notes_folder / name
        return path.read_text().splitlines() if path.exists() else []

    def await_notes(self, name, count=1):
        return eventually(lambda: len(self.notes(name)) >= count and self.notes(name))

    def signal(self, name):
        (self.notes_folder / name).touch()

    def processes(self):
        """All that belongs to this project's environments: runners, guardians, trials and their children."""
        environments, runs = set(self.environments), open_storage(f"{self.root}/{self.name}")
        for storage in (open_storage(runs.address(name)) for name in runs.names("")):
            state = Journal(storage).refresh()
            environments |= {*state.environments, *state.closed_environments}
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("NNI_AIRFLOW_OWNER", "").partition("/")[0] in environments:
                    found.append(process)
        return found

    def runner(self):
        """The one live runner, which is the child of its supervisor."""
        pair = [process for process in self.processes() if process.cmdline()[-1].endswith("runner.zip")]
        (runner,) = [process for process in pair if process.parent() in pair]
        return runner

    def clean_up(self):
        for process in self._started:
            process.kill()
            process.wait()
        for process in self.processes():
            with suppress(psutil.Error):
                process.send_signal(signal.SIGKILL)
