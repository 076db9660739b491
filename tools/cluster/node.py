"""A stand-in for the kubelet. It runs each Pod's real command with its declared mounts, and reports as one does."""

import base64
import itertools
import re
import ssl
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import httpx
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import ServerConnection, serve
from websockets.typing import Subprotocol

from tools.cluster.admission import SIDECAR
from tools.cluster.containers import Container, search_path
from tools.cluster.control_plane import ControlPlane, Json, path_of

_CAPACITY = {"cpu": "64", "memory": "256Gi", "nvidia.com/gpu": "2", "pods": "500"}
_BARRIER_IMAGE = "frameworkcontroller/frameworkbarrier"


class NotYetError(Exception):
    pass


class Node:
    def __init__(self, control: ControlPlane) -> None:
        self.control = control
        self.start_delay = 0.0
        self.shares: dict[str, Path] = {}
        """By a claim's name, an NFS path or an Azure share's name."""
        self.everywhere: dict[str, Path] = {}
        """Mounted in every container, as if it were in the image."""
        self.azure_variables: dict[str, str] = {}
        """For containers that mount Azure Files."""
        self.pods: dict[tuple[str, str], RunningPod] = {}
        self._addresses = (f"127.1.{n // 250}.{n % 250 + 1}" for n in itertools.count())
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(control.certificate, control.key)
        self._server = serve(self._execute, "127.0.0.1", 0, ssl=tls, subprotocols=[Subprotocol("v4.channel.k8s.io")])
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        status = {
            "capacity": _CAPACITY,
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._server.socket.getsockname()[1]}},
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        control.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"}, "status": status})
        control.watch("/api/v1/pods", self._notice)

    def stop(self) -> None:
        for pod in list(self.pods.values()):
            pod.end(0)
        self._server.shutdown()

    def _notice(self, change: str, manifest: Json) -> None:
        metadata = manifest["metadata"]
        pod = self.pods.get(key := (metadata["namespace"], metadata["name"]))
        if change == "DELETED" or "deletionTimestamp" in metadata:
            if pod and pod.manifest["metadata"]["uid"] == metadata["uid"] and not pod.is_deleted:
                pod.is_deleted = True
                grace_period = metadata.get("deletionGracePeriodSeconds", 0)
                threading.Thread(target=pod.remove, args=(grace_period,), daemon=True).start()
        elif manifest["spec"].get("nodeName") and (not pod or pod.manifest["metadata"]["uid"] != metadata["uid"]):
            self.pods[key] = RunningPod(self, manifest, next(self._addresses))

    def _execute(self, connection: ServerConnection) -> None:
        assert connection.request
        url = urlsplit(connection.request.path)
        _, _, namespace, name, _ = url.path.split("/")
        container = self.pods[namespace, name].container
        assert container
        with container.execute(parse_qs(url.query)["command"]) as process:

            def feed() -> None:
                assert process.stdin
                with (
                    suppress(ConnectionClosed, OSError, ValueError),
                    open(process.stdin.fileno(), "wb", closefd=False) as stdin,
                ):
                    for frame in connection:
                        stdin.write(bytes(frame[1:]))  # type: ignore[arg-type]
                        stdin.flush()
                process.stdin.close()

            threading.Thread(target=feed, daemon=True).start()
            assert process.stdout
            with suppress(ConnectionClosed):
                connection.send(b"\1")  # a kubelet says so that the streams are open
                while chunk := process.stdout.read(2**16):
                    connection.send(b"\1" + chunk)


class RunningPod:
    def __init__(self, node: Node, manifest: Json, address: str) -> None:
        self.manifest, self.address = manifest, address
        self.container: Container | None = None
        self.is_deleted = False
        self._node, self._control = node, node.control
        self._spec: Json = next(one for one in manifest["spec"]["containers"] if one["name"] != SIDECAR)
        self._folder = Path(tempfile.mkdtemp(dir=node.control.folder))
        self._is_ending = threading.Event()
        self._account: Json = {}
        self._exit_reason = "Error"
        self._thread = threading.Thread(target=self._live, daemon=True)
        self._thread.start()

    def end(self, grace_period: float) -> None:
        self._is_ending.set()
        while self._thread.is_alive():
            if self.container:
                self.container.stop(grace_period)
            self._thread.join(0.05)

    def remove(self, grace_period: float) -> None:
        self.end(grace_period)
        preconditions = {"uid": self.manifest["metadata"]["uid"]}
        options = {"gracePeriodSeconds": 0, "preconditions": preconditions}
        with suppress(Exception):  # the control plane may be gone
            self._control.client.request("DELETE", path_of(self.manifest), json=options)

    def run_out_of_memory(self) -> None:
        self._exit_reason = "OOMKilled"
        self.end(0)

    def evict_under_pressure(self) -> None:
        self._account = {"reason": "Evicted", "message": "The node was low on resource: ephemeral-storage."}
        self.end(0)

    def _live(self) -> None:
        self._report("Pending", {"waiting": {"reason": "ContainerCreating"}})
        pause, complaint = self._node.start_delay, None
        while not self._is_ending.wait(pause):
            try:
                return self._run()
            except NotYetError as error:
                if error.args != complaint:
                    self._complain(*error.args)
                pause, complaint = 0.1, error.args
            except httpx.HTTPError:  # its owner, or the control plane, is gone
                break
        return None

    def _complain(self, reason: str, message: str) -> None:
        if reason == "FailedMount":  # which shows only as an event
            self._control.warn(self.manifest, reason, message)
        else:
            self._report("Pending", {"waiting": {"reason": reason, "message": message}})

    def _run(self) -> None:
        volumes = {volume["name"]: volume for volume in self.manifest["spec"].get("volumes", ())}
        mounted = {mount["mountPath"]: volumes[mount["name"]] for mount in self._spec.get("volumeMounts", ())}
        mounts = self._node.everywhere | {path: self._source(volume) for path, volume in mounted.items()}
        image = self._spec["image"]
        if not search_path(image):
            cause = "i/o timeout" if image.startswith("slow") else "not found"
            raise NotYetError("ImagePullBackOff", f'Back-off pulling image "{image}": ErrImagePull: {cause}')
        variables = self._variables()
        for init in self.manifest["spec"].get("initContainers", ()):
            assert init["image"].startswith(_BARRIER_IMAGE), "no other init container is run"
            self._pass_barrier(mounts[init["volumeMounts"][0]["mountPath"]])
        if any("azureFile" in volume for volume in mounted.values()):
            variables |= self._node.azure_variables
        message = mounts["/dev/termination-log"] = self._folder / "termination-log"
        message.touch()
        message.chmod(0o666)
        command = [_expand(word, variables) for word in (*self._spec["command"], *self._spec.get("args", ()))]
        user = self.manifest["spec"]["securityContext"].get("runAsUser")
        self.container = Container(image, command, variables, mounts, user)
        self._report("Running", {"running": {}})
        code = self.container.wait()
        fallback = code and self._spec["terminationMessagePolicy"] == "FallbackToLogsOnError"
        words = message.read_text(errors="replace") or (self.container.output()[-2048:] if fallback else "")
        end = {"exitCode": code, "reason": self._exit_reason if code else "Completed", "message": words}
        with suppress(Exception):  # the control plane may be gone
            self._report("Failed" if code else "Succeeded", {"terminated": end})

    def _source(self, volume: Json) -> Path:
        if "emptyDir" in volume:
            (folder := self._folder / volume["name"]).mkdir(exist_ok=True)
            folder.chmod(0o777)
            return Path(folder)
        if azure := volume.get("azureFile"):
            self._secret(azure["secretName"], "azurestorageaccountkey", "FailedMount")
        source = azure or volume.get("nfs") or volume["persistentVolumeClaim"]
        name = source.get("shareName") or source.get("path") or source["claimName"]
        if name not in self._node.shares:
            raise NotYetError("FailedMount", f'MountVolume.SetUp failed for volume "{volume["name"]}": no {name}')
        return self._node.shares[name]

    def _variables(self) -> dict[str, str]:
        variables: dict[str, str] = {}
        for entry in self._spec.get("env", ()):
            source = entry.get("valueFrom", {})
            if secret := source.get("secretKeyRef"):
                variables[entry["name"]] = self._secret(secret["name"], secret["key"], "CreateContainerConfigError")
            elif field := source.get("fieldRef"):
                keyed = re.fullmatch(r"metadata\.(\w+)\['(.+)'\]", field["fieldPath"])
                assert keyed or field["fieldPath"] == "status.podIP"
                variables[entry["name"]] = self.manifest["metadata"][keyed[1]][keyed[2]] if keyed else self.address
            else:
                variables[entry["name"]] = _expand(entry.get("value", ""), variables)
        return variables

    def _secret(self, name: str, key: str, reason: str) -> str:
        found = self._control.client.get(f"/api/v1/namespaces/{self.manifest['metadata']['namespace']}/secrets/{name}")
        if key not in found.json().get("data", ()):
            raise NotYetError(reason, f'secret "{name}" not found')
        return base64.b64decode(found.json()["data"][key]).decode()

    def _pass_barrier(self, folder: Path) -> None:
        """Does what frameworkbarrier does: waits for all tasks, and writes their addresses into a script."""
        namespace, name = (
            self.manifest["metadata"]["namespace"],
            self.manifest["metadata"]["ownerReferences"][0]["name"],
        )
        framework = self._control.get(
            f"/apis/frameworkcontroller.microsoft.com/v1/namespaces/{namespace}/frameworks/{name}"
        )
        lines = []
        for role in framework["spec"]["taskRoles"]:
            peers = [self._node.pods.get((namespace, f"{name}-{role['name']}-{n}")) for n in range(role["taskNumber"])]
            if not all(peers):
                raise NotYetError("PodInitializing", "")
            lines.append(f"export FB_{role['name'].upper()}_IPS={','.join(peer.address for peer in peers if peer)}\n")
        (folder / "injector.sh").write_text("".join(lines))

    def _report(self, phase: str, state: Json) -> None:
        entry = {"name": self._spec["name"], "image": self._spec["image"], "state": state}
        entry |= {"imageID": "", "ready": phase == "Running", "restartCount": 0}
        status = {"phase": phase, "podIP": self.address, "containerStatuses": [entry], **self._account}
        if self.manifest["spec"]["containers"][0]["name"] == SIDECAR:
            status |= {
                "phase": "Running",
                "containerStatuses": [entry | {"name": SIDECAR, "state": {"running": {}}}, entry],
            }
        self._control.patch(
            f"{path_of(self.manifest)}/status",
            {"metadata": {"uid": self.manifest["metadata"]["uid"]}, "status": status},
        )


def _expand(text: str, variables: dict[str, str]) -> str:
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[1] is None else variables.get(m[1], m[0]), text)
