"""The host's GPUs through NVML, and the locks that keep two sweeps off one GPU."""

from __future__ import annotations

import os
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable, Mapping, Sequence

from .messages import Gpu, Settings
from .system.current import LOCK_FOLDER, owned_by, try_lock, unlock

LOCK_FOLDER_VARIABLE = "NNI_AIRFLOW_GPU_LOCKS"
_MEGABYTE = 2**20


class GpuError(Exception):
    pass


class HostGpus:
    def __init__(self, settings: Settings, variables: Mapping[str, str]) -> None:
        import pynvml  # a quarter of a megabyte of source, which CPU sweeps never load

        self._nvml = pynvml
        self._settings = settings
        self._visible = variables.get("CUDA_VISIBLE_DEVICES")
        self._lock_folder = Path(variables.get(LOCK_FOLDER_VARIABLE, LOCK_FOLDER))
        self._uuids: dict[int, str] = {}
        self._free_when_idle: dict[int, int] = {}
        self._locks: dict[int, int] = {}
        self._trials: Counter[int] = Counter()
        self._mutex = threading.RLock()
        try:
            pynvml.nvmlInit()
            self._count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            self._count = 0
            if any(not count for count, _ in settings.gpu_needs):
                return  # it runs the stages that need none
            raise GpuError(
                f"trialGpuNumber is {settings.gpus_per_trial}, but NVML found no GPU driver (nvmlInit: {error}). "
                "Install the NVIDIA driver, or set trialGpuNumber: 0."
            ) from None

    def check_enough(self) -> None:
        """Refuses a request that no amount of waiting would meet."""
        if beyond := [index for index in self._settings.gpu_indices or () if index >= self._count]:
            raise GpuError(f"gpuIndices names GPU {beyond[0]}, but there are {self._count}, numbered from 0.")
        lacks = [self._lack(*need) for need in self._settings.gpu_needs]
        if lacks and all(lacks):
            raise GpuError(lacks[0])

    def _lack(self, needed: int, memory: float | None) -> str | None:
        gpus = self.query()
        if len(gpus) < needed:
            limits = " within gpuIndices and CUDA_VISIBLE_DEVICES" if len(gpus) < self._count else ""
            return f"trialGpuNumber is {needed}, but there are {len(gpus)} GPUs{limits}. Ask for fewer."
        sizes = sorted((gpu.memory_total or float("inf") for gpu in gpus), reverse=True)
        if needed and memory and sizes[needed - 1] < memory:
            return f"trialGpuMemory is {memory:g} MB, but the GPUs have {sizes} MB. Ask for less."
        return None

    def query(self) -> list[Gpu]:
        """The GPUs that trials may use. One that no longer answers is left out."""
        ours = set(owned_by(self._settings.environment))
        gpus = (self._optional(self._describe, index, ours) for index in range(self._count))
        return [gpu for gpu in gpus if gpu]

    def acquire(self, indices: Sequence[int]) -> bool:
        with self._mutex:
            for position, index in enumerate(indices):
                if index not in self._locks:
                    lock = _lock_gpu(
                        self._lock_folder / f"nni-airflow-{self._uuids[index]}.lock", self._settings.gpu_holder
                    )
                    if lock is None:
                        self.release(indices[:position])
                        return False
                    self._locks[index] = lock
                self._trials[index] += 1
            return True

    def release(self, indices: Sequence[int]) -> None:
        with self._mutex:
            for index in indices:
                self._trials[index] -= 1
                if not self._trials[index]:
                    os.close(self._locks.pop(index))

    def _describe(self, index: int, ours: set[int]) -> Gpu | None:
        nvml = self._nvml
        handle = nvml.nvmlDeviceGetHandleByIndex(index)
        uuid = self._uuids[index] = nvml.nvmlDeviceGetUUID(handle)
        if not self._is_allowed(index, uuid):
            return None
        memory = self._optional(nvml.nvmlDeviceGetMemoryInfo, handle)
        rates = self._optional(nvml.nvmlDeviceGetUtilizationRates, handle)
        queries = (nvml.nvmlDeviceGetComputeRunningProcesses, nvml.nvmlDeviceGetGraphicsRunningProcesses)
        processes = {process.pid: process for query in queries for process in self._optional(query, handle) or ()}
        if memory and not self._trials[index]:
            self._free_when_idle[index] = memory.free // _MEGABYTE
        is_free = self.acquire([index])
        if is_free:
            self.release([index])
        return Gpu(
            index=index,
            uuid=uuid,
            name=self._optional(nvml.nvmlDeviceGetName, handle) or "unknown",
            memory_total=memory and memory.total // _MEGABYTE,
            memory_used=memory and memory.used // _MEGABYTE,
            memory_free=memory and memory.free // _MEGABYTE,
            memory_free_when_idle=self._free_when_idle.get(index),
            utilization=rates and rates.gpu,
            foreign=[self._name(process) for pid, process in sorted(processes.items()) if pid not in ours],
            locked=not is_free,
        )

    def _name(self, process: Any) -> str:
        name = os.path.basename(self._optional(self._nvml.nvmlSystemGetProcessName, process.pid) or "")
        return f"process {process.pid} ({name[:40]})" if name else f"process {process.pid}"

    def _is_allowed(self, index: int, uuid: str) -> bool:
        if self._settings.gpu_indices is not None and index not in self._settings.gpu_indices:
            return False
        if self._visible is None:
            return True
        entries = [entry.strip() for entry in self._visible.split(",")]
        return any(entry == str(index) or (entry.startswith("GPU-") and uuid.startswith(entry)) for entry in entries)

    def _optional(self, query: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return query(*arguments)
        except self._nvml.NVMLError:
            return None


def _lock_gpu(path: Path, holder: str) -> int | None:
    """Runners of one `holder` share the lock. Its name is written only under an exclusive one."""
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL))
        os.chmod(path, 0o666)  # other users' sweeps need it too
    descriptor, name = os.open(path, os.O_RDWR | getattr(os, "O_NOFOLLOW", 0)), holder.encode().ljust(200)
    if try_lock(descriptor):
        os.write(descriptor, name)
        os.lseek(descriptor, 0, os.SEEK_SET)
        unlock(descriptor)
    if try_lock(descriptor, shared=True) and os.read(descriptor, len(name)) == name:
        return descriptor
    os.close(descriptor)
    return None


def stable_fields(gpus: Sequence[Gpu]) -> list[Any]:
    """What placement depends on. A report is sent when this changes, not at every flicker of utilisation."""
    return [(gpu.index, gpu.foreign, gpu.locked, (gpu.memory_free or 0) // 256) for gpu in gpus]
