import json
import subprocess
from pathlib import Path
from typing import Any

import yaml

from benchmarks.workloads import EMPTY
from nni_airflow.config.loading import load_sweep
from nni_airflow.engine.planning.planner import plan_run
from nni_airflow.engine.stored.run import Run

REPOSITORY = Path(__file__).resolve().parent.parent
NNI_PYTHON = REPOSITORY / ".peers" / "nni" / "bin" / "python"


def run_with_peer(peer: str, module: str, *arguments: object) -> Any:
    """Runs a module in the peer's Python, with only loopback since peers call out. Returns its last line, as JSON."""
    python = REPOSITORY / ".peers" / peer / "bin" / "python"
    command = [str(REPOSITORY / "tools" / "offline"), str(python), "-m", module, *map(str, arguments)]
    result = subprocess.run(command, cwd=REPOSITORY, stdout=subprocess.PIPE, check=True)
    return json.loads(result.stdout.splitlines()[-1])


def tuner_named(name: str) -> dict[str, Any]:
    return {"name": name, "classArgs": {"optimize_mode": "maximize"}}


def write_sweep(folder: Path, trials: int, script: str = EMPTY, **keys: Any) -> Path:
    """A config that both we and NNI run. Trials use the same interpreter either way."""
    config = {
        "trialCommand": f"{NNI_PYTHON} trial.py",
        "searchSpace": {"x": {"_type": "uniform", "_value": [0, 1]}},
        "trialConcurrency": 2,
        "maxTrialNumber": trials,
        "experimentWorkingDirectory": str(folder / "results"),
        "tuner": {"name": "Random"},
        "trainingService": {"platform": "local"},
    }
    (folder / "code").mkdir(parents=True)
    (folder / "code" / "trial.py").write_text(script)
    (folder / "code" / "config.yml").write_text(yaml.safe_dump(config | keys))
    return folder / "code" / "config.yml"


def plan(config: Path) -> Run:
    file = load_sweep(config)
    return plan_run(file, str(file.sweep.experiment_working_directory), "benchmark")


def no_secrets(reference: tuple[str, ...]) -> str:
    raise NotImplementedError(reference)


def report(text: str, is_met: bool) -> bool:
    print(f"{text}: {'met' if is_met else 'MISSED'}", flush=True)
    return is_met
