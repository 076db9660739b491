"""The keys of the config, the search space and the inputs that differ between two runs."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from nni_airflow.config.fields import MASK
from nni_airflow.config.masking import masked
from nni_airflow.config.space import identity
from nni_airflow.engine.comparing.code import relative_to_sweep_file
from nni_airflow.engine.comparing.secrets import secrets_in_code
from nni_airflow.engine.planning.baseline import Baseline
from nni_airflow.engine.stored.amending import amended_stage, concurrency_of, space_of
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import State
from nni_airflow.runner.jobs.log import Masker
from nni_airflow.runner.secrecy import is_secret_input, leaves

_INPUTS = ("inputs", "resources")


def settings_of(run: Run, state: State) -> dict[str, Json]:
    """As steering has left them. Each of the three parts is flat, with keys like `tuner.name`."""
    config: Json = masked(run.sweep) | {"trialConcurrency": concurrency_of(run, state)}
    inputs: Json = {}
    space: Json = {}
    for name, stage in run.pipeline.items():
        block, prefix = (config["stages"][name], f"{name}.") if run.sweep.stages else (config, "")
        if not run.has_all_items:
            stage = amended_stage(stage, state, run.item)
        block |= stage.sweep.model_dump(mode="json", include={"max_trial_number", "max_experiment_duration", "tuner"})
        block.pop("searchSpace", None)
        entries = space_of(stage, state.searches[run.each_item()[0].search_of(name)]) or {}
        space |= _flat(entries, f"{prefix}searchSpace" if not isinstance(entries, dict) else prefix.rstrip("."), 1)
        inputs |= _flat({key: block.pop(key, None) for key in _INPUTS}, prefix.rstrip("."))
        inputs |= _files_outside_the_snapshot(run, name)
    inputs |= _flat({key: config.pop(key, None) for key in _INPUTS}) | run.plan.dates
    config.pop("forEach", None)
    inputs |= {f"item {key}": values for key, values in run.items.items()}
    inputs |= {f"content of resources.{name}": version for name, version in run.plan.resources.items()}
    parts = {"config": _flat(config), "searchSpace": space, "inputs": inputs}
    return {part: {key: _portable(run, key, value) for key, value in found.items()} for part, found in parts.items()}


def differences(a: Json, b: Json, *, with_code: bool) -> list[Json]:
    """A value is None where a run lacks the key. Commands are code too."""

    def shown(key: str, value: Any) -> Any:
        return MASK if value is not None and "command" in key.lower() and not with_code else _masked(key, value)

    changed = (key for key in a | b if identity(a.get(key)) != identity(b.get(key)))
    return [{"key": key, "values": [shown(key, a.get(key)), shown(key, b.get(key))]} for key in changed]


def _flat(value: Any, path: str = "", depth: int = 100) -> Json:
    def walk(value: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
        are_blocks = isinstance(value, list) and all(isinstance(one, dict) for one in value)
        if not depth or not (isinstance(value, dict) or are_blocks):
            yield path, value
        elif isinstance(value, list):  # the first keeps its name when a second is added
            for index, child in enumerate(value):
                yield from walk(child, f"{path}.{index}" if index else path, depth)
        else:
            for key, child in value.items():
                yield from walk(child, f"{path}.{key}" if path else str(key), depth - 1)

    return dict(walk(value, path, depth))


def _files_outside_the_snapshot(run: Run, stage: str) -> Json:
    if not (baseline := Baseline.read(run, stage)):
        return {}
    files = {f"module {name}": f"checksum {checksum}" for name, checksum in baseline.modules.items()}
    files |= {
        f"file {name}, without its secrets": f"checksum {digest[:12]}" for name, digest in baseline.withheld.items()
    }
    for name, mark in (baseline.linked | baseline.named).items():
        size, nanoseconds = map(int, mark.split())
        files[f"file {name}"] = f"{size:,} bytes, of {datetime.fromtimestamp(nanoseconds / 1e9, UTC):%F %T.%f} UTC"
    return files


def _portable(run: Run, key: str, value: Any) -> Any:
    """Paths that the loader has resolved are shown as from the sweep file. Any other text stays as it is."""
    is_a_path = key.endswith(("Directory", "File", "Path")) or key.startswith("resources.")
    is_near = is_a_path and str(value).startswith("/") and "../../" not in relative_to_sweep_file(run, str(value))
    return relative_to_sweep_file(run, value) if is_near else value


def _masked(key: str, value: Any) -> Any:
    """A plan of format 1 may hold secrets that would be refused today."""
    found = list(leaves(value, name=key.rpartition(".")[2]))
    if any(is_secret_input(name, text) for _, name, text in found):
        return MASK
    if not (secrets := [secret for *_, text in found for secret in secrets_in_code(text)]):
        return value
    return Masker(secrets).mask_text(value) if isinstance(value, str) else MASK
