"""Converts NNI's v1 config to v2."""

from typing import Any

from nni_airflow.config.fields import lookup, respell
from nni_airflow.errors import InputError, brief, suggest

Document = dict[str, Any]

_TOP = {
    "maxExecDuration": "maxExperimentDuration",
    "maxTrialNum": "maxTrialNumber",
    "searchSpacePath": "searchSpaceFile",
    "logDir": "experimentWorkingDirectory",
}
_TRIAL = {"command": "trialCommand", "codeDir": "trialCodeDirectory", "gpuNum": "trialGpuNumber"}
_SERVICE = {
    "reuse": "reuseMode",
    "maxTrialNumPerGpu": "maxTrialNumberPerGpu",
    "image": "dockerImage",
    "userName": "username",
    "gpuNum": "trialGpuNumber",
    "cpuNum": "trialCpuNumber",
    "memoryMB": "trialMemorySize",
    "nniManagerNFSMountPath": "localStorageMountPoint",
    "containerNFSMountPath": "containerStorageMountPoint",
    "paiStorageConfigName": "storageConfigName",
    "paiConfigPath": "openpaiConfigFile",
}
_MACHINE = {
    "ip": "host",
    "username": "user",
    "passwd": "password",
    "sshKeyPath": "sshKeyFile",
    "passphrase": "sshPassphrase",
    "maxTrialNumPerGpu": "maxTrialNumberPerGpu",
}
_ROLE = {
    "gpuNum": "gpuNumber",
    "cpuNum": "cpuNumber",
    "memoryMB": "memorySize",
    "image": "dockerImage",
    "taskNum": "taskNumber",
}
_ALGORITHM = {
    "builtinTunerName": "name",
    "builtinAssessorName": "name",
    "builtinAdvisorName": "name",
    "codeDir": "codeDirectory",
}
_DROPPED = (
    "authorName",
    "description",
    "multiThread",
    "versionCheck",
    "logCollection",
    "uploadRetryCount",
    "privateRegistryAuthPath",
    "nasMode",
    "shmMB",
    "authFile",
)
_PLATFORMS = ("local", "remote", "pai", "aml", "kubeflow", "frameworkcontroller")


def is_legacy(document: Document) -> bool:
    return bool(lookup(document, "trainingServicePlatform"))


def convert(document: Document, notes: list[str]) -> Document:
    """The v2 form of `document`. Keys that v1 does not have pass through, so ours work here too."""
    return _Converter(notes).convert(document)


class _Converter:
    def __init__(self, notes: list[str]) -> None:
        self._notes = notes

    def convert(self, document: Document) -> Document:
        blocks = [f"{platform}Config" for platform in _PLATFORMS]
        parts = ["trainingServicePlatform", "trial", "machineList", "tuner", "assessor", "advisor", *blocks]
        top = self._rename(document, "", _TOP, parts)
        written = top.pop("trainingServicePlatform")
        if (platform := str(written).lower()) not in _PLATFORMS:
            raise InputError(
                f"trainingServicePlatform: {brief(written)} has no counterpart. {suggest(platform, _PLATFORMS)}"
            )
        trial = self._rename(top.pop("trial", {}), "trial", _TRIAL)
        top |= {key: trial.pop(key) for key in _TRIAL.values() if key in trial}
        own = self._rename(top.pop(f"{platform}Config", {}), f"{platform}Config", {})
        if platform in ("local", "remote"):
            self._drop(trial, list(trial))
        service = self._rename(trial | own, "trial", _SERVICE)
        if platform == "remote":
            machines = self._list(top.pop("machineList", []), "machineList")
            service["machineList"] = [self._rename(machine, "machineList", _MACHINE) for machine in machines]
        if platform in ("kubeflow", "frameworkcontroller"):
            self._convert_cluster(service, top)
        if platform in ("pai", "aml"):
            self._drop(service, ["useActiveGpu", *(["maxTrialNumberPerGpu"] if platform == "pai" else [])])
        self._drop(top, ["machineList", *blocks])
        for key in ("tuner", "assessor", "advisor"):
            if key in top:
                top[key] = self._convert_algorithm(top[key], key, top)
        return top | {"trainingService": {"platform": {"pai": "openpai"}.get(platform, platform), **service}}

    def _convert_algorithm(self, written: Any, where: str, top: Document) -> Document:
        others = ["classFileName", "className", "gpuIndices", "includeIntermediateResults"]
        block = self._rename(written, where, _ALGORITHM, others)
        if "name" in block:
            self._drop(block, ["codeDirectory", "classFileName", "className"])
        if file := block.pop("classFileName", None):
            block["className"] = f"{str(file).removesuffix('.py')}.{block.get('className', '')}"
        if "gpuIndices" in block:
            top["tunerGpuIndices"] = block.pop("gpuIndices")
        if block.get("includeIntermediateResults") is not None:
            del block["includeIntermediateResults"]
            self._notes.append("includeIntermediateResults is ignored: use objective.scoreLastIntermediate.")
        return block

    def _convert_cluster(self, service: Document, top: Document) -> None:
        nfs = self._rename(service.pop("nfs", {}), "nfs", {})
        share = self._rename(service.pop("azureStorage", {}), "azureStorage", {"accountName": "azureAccount"})
        vault = self._rename(
            service.pop("keyVault", {}), "keyVault", {"vaultName": "keyVaultName", "name": "keyVaultKey"}
        )
        kind = service.get("storage", "nfs" if nfs else "azureStorage")
        service["storage"] = {"storageType": kind, **nfs, **share, **vault}
        for name in ("worker", "ps", "master"):
            if name in service:
                role = self._rename(service[name], f"trial.{name}", _ROLE)
                service[name] = role | {"codeDirectory": top.get("trialCodeDirectory")}
        if roles := self._list(service.get("taskRoles", []), "trial.taskRoles"):
            service["taskRoles"] = [self._convert_task_role(role) for role in roles]
            top.setdefault("trialCommand", service["taskRoles"][0].get("command"))

    def _convert_task_role(self, role: Any) -> Document:
        key = "frameworkAttemptCompletionPolicy"
        converted = self._rename(role, "trial.taskRoles", _ROLE, [key])
        if key in converted:
            converted[key] = self._rename(converted[key], key, {"minSucceededTaskCount": "minSucceedTaskCount"})
        return converted

    def _rename(self, block: Any, where: str, names: dict[str, str], kept: Any = ()) -> Document:
        if not isinstance(block, dict):
            raise InputError(f"{where}: {brief(block)} should be a mapping of keys to values.")
        block = respell(block, [*names, *kept, *_DROPPED])
        self._drop(block, _DROPPED)
        return {names.get(key, key): value for key, value in block.items()}

    def _drop(self, block: Document, keys: Any) -> None:
        for key in keys:
            if block.pop(key, None) is not None:
                self._notes.append(f"{key} is ignored: it has no meaning here.")

    @staticmethod
    def _list(value: Any, where: str) -> list[Any]:
        if not isinstance(value, list):
            raise InputError(f"{where}: should be a list. Start each entry with a dash.")
        return value
