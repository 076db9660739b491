"""NNI's trial API, over its file protocol."""

from __future__ import annotations

import os
import sys
import time

from ._json import dumps, loads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = [
    "get_current_parameter",
    "get_experiment_id",
    "get_next_parameter",
    "get_next_parameters",
    "get_sequence_id",
    "get_trial_id",
    "report_final_result",
    "report_intermediate_result",
]

_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", "WORLD_SIZE")

_is_hosted: bool
_folder: str
_experiment_id: str
_trial_id: str
_sequence_id: int
_params: dict[str, Any] | None  # the real package's NAS code reads this name
_phase: int
_intermediates: int


def _begin() -> None:
    """Also called for each trial of an interpreter that is reused."""
    global _is_hosted, _folder, _experiment_id, _trial_id, _sequence_id, _params, _phase, _intermediates
    _is_hosted = os.environ.get("NNI_PLATFORM") not in (None, "unittest")
    _folder = os.environ.get("NNI_SYS_DIR", "")
    _experiment_id = os.environ.get("NNI_EXP_ID", "STANDALONE")
    _trial_id = os.environ.get("NNI_TRIAL_JOB_ID", "STANDALONE")
    _sequence_id = int(os.environ.get("NNI_TRIAL_SEQ_ID", "0"))
    _params, _phase, _intermediates = None, 0, 0


_begin()


def get_next_parameter() -> Any:
    """This trial's parameters. After a final result, those of another trial; None if there is none."""
    global _params, _phase
    if not _is_hosted:
        import warnings

        warnings.warn("Running outside a sweep: the parameters are empty.", RuntimeWarning, stacklevel=2)
        _params = {"parameter_id": None, "parameters": {}}
        return {}
    path = os.path.join(_folder, f"parameter_{_phase}.cfg" if _phase else "parameter.cfg")
    if not os.path.exists(path):
        _send({"type": "REQUEST_PARAMETER", "sequence": 0, "parameter_index": _phase})
        while not os.path.exists(path):
            time.sleep(0.005)
    with open(path, "rb") as file:
        record = loads(file.read().decode())
    _phase += 1
    if record["parameters"] is not None:
        _params = record
    return record["parameters"]


get_next_parameters = get_next_parameter


def get_current_parameter(tag: str | None = None) -> Any:
    if _params is None:
        return None
    return _params["parameters"] if tag is None else _params["parameters"][tag]


def get_experiment_id() -> str:
    return _experiment_id


def get_trial_id() -> str:
    return _trial_id


def get_sequence_id() -> int:
    return _sequence_id


def report_intermediate_result(metric: Any) -> None:
    global _intermediates
    _report("PERIODICAL", _intermediates, metric)
    _intermediates += 1


def report_final_result(metric: Any) -> None:
    _report("FINAL", 0, metric)


def sys_dir() -> str:
    return _folder


def call() -> dict[str, Any]:
    """What the dispatcher says of how to call a `trialFunction`. It leaves the parameters for `get_next_parameter`."""
    with open(os.path.join(_folder, "parameter.cfg"), "rb") as file:
        return dict(loads(file.read().decode()).get("call", {}))


def send(kind: str, value: Any) -> None:
    """One of the records that NNI does not have."""
    _send({"type": kind, "value": dumps(value)})


def _report(kind: str, sequence: int, metric: Any) -> None:
    value = dumps(metric)
    if not _is_hosted:
        print(f"{'Final' if kind == 'FINAL' else 'Intermediate'} result: {value}")
        return
    _send(
        {
            "parameter_id": _params and _params["parameter_id"],
            "type": kind,
            "sequence": sequence,
            "value": value,
        }
    )


def _sender() -> dict[str, Any]:
    """What the runner's ranks.py tells ranks apart by. `torch.multiprocessing.spawn` sets no variables."""
    sender: dict[str, Any] = {name: os.environ[name] for name in _RANK_VARIABLES if name in os.environ}
    distributed = sys.modules.get("torch.distributed")
    if distributed and hasattr(distributed, "is_initialized") and distributed.is_initialized():
        sender["torch"] = distributed.get_rank()
    return sender


def _send(record: dict[str, Any]) -> None:
    data = dumps({"trial_job_id": _trial_id, "sender": _sender(), **record}).encode() + b"\n"
    if len(data) >= 1_000_000:
        raise ValueError(f"A metric of {len(data):,} bytes is too long. Save large values in NNI_OUTPUT_DIR.")
    with open(os.path.join(_folder, ".nni", "metrics"), "ab", buffering=0) as file:
        file.write(b"ME%06d%b" % (len(data), data))
