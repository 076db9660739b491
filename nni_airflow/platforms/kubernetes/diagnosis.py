"""Reads an environment's state out of its Pods, in the cluster's own words."""

import re
from collections.abc import Callable

from nni_airflow.platforms.kubernetes.manifests import Manifest
from nni_airflow.runner.messages import RunnerState, Status

_LAST_WORDS = re.compile(r"^(stopped|failed|lost): (.*)", re.S | re.M)  # the runner's, or the boot script's
_NO_SUCH_IMAGE = re.compile(r"not found|manifest unknown|denied|unauthorized|does not exist", re.I)
_ENDED_FROM_OUTSIDE = (128 + 9, 128 + 15, 255)  # the last is what a node says after it has rebooted


def diagnose(pods: list[Manifest], container: str) -> Status:
    """`ready` if all run. A wait without a reason is one that only the Pod's events can explain."""
    # One Pod's end brings on the others', so each cause is looked for in all Pods before the next is.
    causes: list[Callable[[_Pod], Status | None]] = [_Pod.exhaustion, _Pod.disruption, _Pod.failure, _Pod.ending]
    read = [_Pod(pod, container) for pod in pods]
    found = (status for cause in (*causes, _Pod.wait) for pod in read if (status := cause(pod)))
    return next(found, Status(RunnerState.READY))


def from_account(account: str, subject: str) -> Status:
    """The end that an operator's account amounts to, when the Pods are no longer there to tell."""
    if "OOMKilled" in account:
        return Status(RunnerState.EXHAUSTED, f"a Pod of {subject} was OOMKilled")
    if spoken := _LAST_WORDS.search(account):
        return Status(RunnerState(spoken[1]), spoken[2].strip())
    return Status(RunnerState.LOST, f"{subject} has ended ({' '.join(account.split())})")


def gates_of(pod: Manifest) -> list[Manifest]:
    return list(pod["spec"].get("schedulingGates", ()))


def is_running(pod: Manifest, container: str) -> bool:
    return "running" in _Pod(pod, container).state


class _Pod:
    def __init__(self, pod: Manifest, container: str) -> None:
        self._pod, self._container = pod, container
        self._status = pod.get("status", {})
        self._name = f"the Pod {pod['metadata']['name']}"
        own = {entry["name"]: entry for entry in self._status.get("containerStatuses", ())}.get(container, {})
        self.state: Manifest = own.get("state", {})
        self._exit: Manifest = own.get("lastState", {}).get("terminated") or self.state.get("terminated", {})

    def exhaustion(self) -> Status | None:
        if self._exit.get("reason") != "OOMKilled":
            return None
        (own,) = (entry for entry in self._pod["spec"]["containers"] if entry["name"] == self._container)
        limit = own.get("resources", {}).get("limits", {}).get("memory")
        return Status(
            RunnerState.EXHAUSTED, f"{self._name} was OOMKilled" + (f" at its limit of {limit}" if limit else "")
        )

    def disruption(self) -> Status | None:
        if condition := self._condition("DisruptionTarget", "True") or self._condition("TerminationTarget", "True"):
            return Status(RunnerState.LOST, f"{self._name} was evicted ({_words(condition)})")
        if self._status.get("phase") == "Failed" and self._status.get("reason"):
            return Status(RunnerState.LOST, f"{self._name} was ended ({_words(self._status)})")
        if self._pod["metadata"].get("deletionTimestamp") and not self._exit:
            return Status(RunnerState.LOST, f"{self._name} was deleted")
        return None

    def failure(self) -> Status | None:
        for entry in self._status.get("initContainerStatuses", ()) if self._status.get("phase") == "Failed" else ():
            if (end := entry["state"].get("terminated", {})).get("exitCode") and not self._exit:
                return Status(
                    RunnerState.FAILED, f"the init container {entry['name']} of {self._name} failed ({_words(end)})"
                )
        status = self.ending()
        return status if status and status.state != RunnerState.STOPPED else None

    def ending(self) -> Status | None:
        if not self._exit:
            return None
        if spoken := _LAST_WORDS.search(self._exit.get("message", "")):
            return Status(RunnerState(spoken[1]), spoken[2].strip())
        code = self._exit.get("exitCode")
        state = RunnerState.LOST if code in _ENDED_FROM_OUTSIDE else RunnerState.FAILED
        return Status(state, f"{self._name} exited with code {code} ({_words(self._exit)})")

    def wait(self) -> Status | None:
        if "running" in self.state:
            return None
        if condition := self._condition("PodScheduled", "False"):
            return Status(RunnerState.STARTING, f"waiting for a node ({_words(condition)})")
        for entry in (*self._status.get("initContainerStatuses", ()), *self._status.get("containerStatuses", ())):
            waiting = entry["state"].get("waiting", {})
            if "Image" in (reason := waiting.get("reason", "")):
                is_final = reason in ("InvalidImageName", "ErrImageNeverPull")
                if is_final or _NO_SUCH_IMAGE.search(waiting.get("message", "")):
                    return Status(
                        RunnerState.FAILED, f"the image {entry['image']} cannot be pulled ({_words(waiting)})"
                    )
                return Status(RunnerState.STARTING, f"waiting for the image {entry['image']} ({_words(waiting)})")
            if waiting.get("message"):
                return Status(RunnerState.STARTING, f"waiting for its container ({_words(waiting)})")
        return Status(RunnerState.STARTING)

    def _condition(self, kind: str, value: str) -> Manifest | None:
        conditions = self._status.get("conditions", ())
        return next((entry for entry in conditions if (entry["type"], entry["status"]) == (kind, value)), None)


def _words(account: Manifest) -> str:
    return ": ".join(filter(None, [account.get("reason"), account.get("message", "").strip()]))


def latest_event(events: list[Manifest]) -> str:
    """The last that tells of trouble, if any does."""
    telling = [event for event in events if event.get("type") == "Warning" or event.get("reason") == "Preempted"]
    latest = max(telling, key=lambda event: event.get("lastTimestamp") or event.get("eventTime") or "", default=None)
    return f" ({_words(latest)})" if latest else ""
