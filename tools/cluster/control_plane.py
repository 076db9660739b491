"""Real etcd, kube-apiserver, kube-scheduler and kube-controller-manager. No kubelet runs."""

import json
import secrets
import ssl
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx

from tools.cluster.containers import PROGRAMS
from tools.local_airflow import free_port

Json = dict[str, Any]

# Each request that a test's user makes, so that a test can count them.
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}


def path_of(manifest: Json, *, named: bool = True) -> str:
    version, metadata = manifest["apiVersion"], manifest["metadata"]
    scope = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
    name = f"/{metadata['name']}" if named else ""
    return f"/{'apis' if '/' in version else 'api'}/{version}{scope}/{manifest['kind'].lower()}s{name}"


class ControlPlane:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.certificate, self.key = folder / "server.crt", folder / "server.key"
        self.url = f"https://127.0.0.1:{free_port()}"
        self._token = secrets.token_hex(16)
        self._processes: list[subprocess.Popen[bytes]] = []
        self._is_closed = False

    def start(self, definitions: list[Json]) -> None:
        folder, clients, peers = self.folder, f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
        make_certificate = (
            "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
        )
        subprocess.run([*make_certificate.split(), "-keyout", self.key, "-out", self.certificate], capture_output=True)
        (folder / "tokens.csv").write_text(f"{self._token},admin,1,system:masters\n")
        (folder / "audit.json").write_text(json.dumps(_AUDIT_POLICY))
        (folder / "admin.json").write_text(json.dumps(self.kubeconfig(self._token)))
        urls = f"--listen-client-urls={clients} --advertise-client-urls={clients} --listen-peer-urls={peers}"
        self._spawn("etcd", f"--data-dir=etcd {urls} --unsafe-no-fsync")
        self._spawn(
            "kube-apiserver",
            f"""--etcd-servers={clients} --bind-address=127.0.0.1 --secure-port={self.url.rpartition(":")[2]}
            --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24
            --tls-cert-file=server.crt --tls-private-key-file=server.key --token-auth-file=tokens.csv
            --authorization-mode=RBAC --service-account-issuer=https://localhost --service-account-key-file=server.key
            --service-account-signing-key-file=server.key --kubelet-preferred-address-types=InternalIP
            --disable-admission-plugins=ServiceAccount,TaintNodesByCondition
            --audit-policy-file=audit.json --audit-log-path=audit.log""",
        )
        headers = {"Authorization": f"Bearer {self._token}"}
        trust = ssl.create_default_context(cafile=self.certificate)
        self.client = httpx.Client(base_url=self.url, headers=headers, verify=trust, trust_env=False, timeout=120)
        self._await("/readyz")
        for definition in definitions:  # before the garbage collector looks for kinds, which it does twice a minute
            self.create(definition)
            spec = definition["spec"]
            self._await(f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}")
        common = "--kubeconfig=admin.json --secure-port=0 --leader-elect=false"
        self._spawn("kube-scheduler", common)
        self._spawn("kube-controller-manager", f"{common} --controllers=garbagecollector,resourcequota")

    def stop(self) -> None:
        self._is_closed = True
        for process in reversed(self._processes):
            process.kill()
            process.wait()

    def kubeconfig(self, token: str) -> Json:
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        return {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
        }

    def get(self, path: str) -> Json:
        return dict(self.client.get(path).raise_for_status().json())

    def create(self, manifest: Json, path: str | None = None) -> Json:
        path = path or path_of(manifest, named=False)
        response = self.client.post(httpx.URL(path).copy_add_param("fieldValidation", "Strict"), json=manifest)
        if response.is_error:
            raise ValueError(response.json()["message"])
        return dict(response.json())

    def patch(self, path: str, changes: Json) -> None:
        """Harmless for an object that is gone, or has been replaced by one with another uid."""
        response = self.client.patch(path, json=changes, headers={"Content-Type": "application/merge-patch+json"})
        if response.is_error and response.status_code not in (404, 409) and "metadata.uid" not in response.text:
            raise ValueError(response.json()["message"])

    def warn(self, subject: Json, reason: str, message: str) -> None:
        names = {key: subject["metadata"][key] for key in ("name", "namespace")}
        event = {"type": "Warning", "reason": reason, "message": message, "involvedObject": names}
        metadata = {"generateName": "event-", "namespace": names["namespace"]}
        self.create({"apiVersion": "v1", "kind": "Event", "metadata": metadata, **event})

    def watch(self, path: str, handle: Callable[[str, Json], None]) -> None:
        address = f"{path}?watch=1&resourceVersion=0&timeoutSeconds=86400"

        def follow() -> None:
            while not self._is_closed:
                with suppress(httpx.TransportError), self.client.stream("GET", address, timeout=None) as feed:
                    for event in map(json.loads, feed.iter_lines()):
                        handle(event["type"], event["object"])

        threading.Thread(target=follow, daemon=True).start()

    def _spawn(self, program: str, flags: str) -> None:
        with (self.folder / f"{program}.log").open("wb") as log:
            command = [str(PROGRAMS / program), *flags.split()]
            self._processes.append(subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log))

    def _await(self, path: str) -> None:
        deadline = time.monotonic() + 180
        while time.monotonic() < deadline and all(process.poll() is None for process in self._processes):
            with suppress(httpx.HTTPError):
                self.client.get(path).raise_for_status()
                return
            time.sleep(0.2)
        raise RuntimeError(f"The API server does not answer {path}. See the logs in {self.folder}.")
