"""One namespace of a cluster, through the Kubernetes provider's hook. Objects are plain JSON."""

import json
import ssl
import threading
from contextlib import AbstractContextManager, suppress
from typing import Any
from urllib.parse import quote, urlencode

import urllib3
from airflow.providers.cncf.kubernetes.hooks.kubernetes import KubernetesHook
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect
from websockets.typing import Subprotocol

from nni_airflow.compat import ask_airflow
from nni_airflow.platforms.kubernetes.manifests import POD, Kind, Manifest
from nni_airflow.transport.relay import QUIET
from nni_airflow.transport.retrying import retrying

_TIMEOUT = 30.0
_STDIN, _STDOUT = b"\0", b"\1"  # the first byte of each frame of an exec
_loading = threading.Lock()  # the hook passes each configuration through one global


class Namespace:
    """Safe to use from several threads. A refusal is an OSError in the cluster's words."""

    def __init__(self, conn_id: str | None, name: str | None) -> None:
        self._conn_id = conn_id
        self._name = name
        self._client: Any = None

    def create(self, kind: Kind, manifest: Manifest, **options: str) -> Manifest | None:
        """None if it exists already."""
        with suppress(FileExistsError):
            return self._call("POST", kind, body=manifest, fieldValidation="Strict", **options)
        return None

    def find(self, kind: Kind, **selectors: str) -> list[Manifest]:
        return list(self._call("GET", kind, **selectors)["items"])

    def delete(self, kind: Kind, name: str, **options: str) -> None:
        with suppress(FileNotFoundError):
            self._call("DELETE", kind, name, propagationPolicy="Background", **options)

    def execute(self, pod: str, container: str, command: list[str]) -> "Execution":
        query = [("container", container), ("stdin", "true"), ("stdout", "true"), *(("command", w) for w in command)]
        client, url, headers = self._prepare(POD, f"{pod}/exec", query)
        settings, tls = client.configuration, {}
        if url.startswith("https"):
            tls = {"ssl": _tls_context(settings), "server_hostname": settings.tls_server_name}
        try:
            return Execution(
                connect(
                    url.replace("http", "ws", 1),
                    subprotocols=[Subprotocol("v4.channel.k8s.io")],
                    additional_headers={
                        name: text for name, text in headers.items() if name.lower() == "authorization"
                    },
                    proxy=getattr(client.rest_client.pool_manager, "proxy", None) and settings.proxy,
                    compression=None,
                    open_timeout=_TIMEOUT,
                    close_timeout=1,
                    logger=QUIET,
                    **{name: value for name, value in tls.items() if value},
                )
            )
        except InvalidStatus as error:
            refusal = self._refusal(error.response.status_code, bytes(error.response.body), POD)
            raise refusal if isinstance(refusal, PermissionError) else ConnectionError(str(refusal)) from None
        except (OSError, WebSocketException) as error:
            raise ConnectionError(f"the Pod {pod} cannot be reached: {error}") from None

    def close(self) -> None:
        if self._client:
            self._client.rest_client.pool_manager.clear()

    @retrying
    def _call(self, method: str, kind: Kind, name: str = "", body: Manifest | None = None, **query: str) -> Manifest:
        client, url, headers = self._prepare(kind, name, list(query.items()))
        try:
            response = client.rest_client.pool_manager.request(
                method, url, headers=headers, json=body, timeout=_TIMEOUT, retries=False
            )
        except urllib3.exceptions.HTTPError as error:
            raise ConnectionError(f"the Kubernetes API at {client.configuration.host} failed: {error}") from None
        if response.status >= 300:
            raise self._refusal(response.status, response.data, kind)
        answer: Manifest = response.json()
        return answer

    def _prepare(self, kind: Kind, name: str, query: list[tuple[str, str]]) -> tuple[Any, str, dict[str, str]]:
        """The client, a request's URL, and its headers with a current token."""
        try:
            client = self._client or self._connect()
            path = f"{kind.prefix}/namespaces/{quote(str(self._name), safe='')}/{kind.plural}/{name}".rstrip("/")
            logins = {login["key"]: login["value"] for login in client.configuration.auth_settings().values()}
            return client, f"{client.configuration.host}{path}?{urlencode(query)}", client.default_headers | logins
        except Exception as error:  # each way to log in has its own family of exceptions
            source = self._conn_id or f"{KubernetesHook.default_conn_name}, or else the kubeconfig"
            raise ConnectionError(f"the Kubernetes connection ({source}) cannot be used: {error}") from None

    def _connect(self) -> Any:
        with _loading:
            if not self._client:
                hook = KubernetesHook(conn_id=self._conn_id)
                ask_airflow(lambda: hook.conn_extras)  # which the hook then keeps
                self._name = self._name or hook.get_namespace() or hook.DEFAULT_NAMESPACE
                self._client = hook.get_conn()
            return self._client

    def _refusal(self, status: int, body: bytes, kind: Kind) -> OSError:
        message = body.decode(errors="replace").strip()
        with suppress(ValueError, KeyError, TypeError):
            message = json.loads(message)["message"]
        message = message[:2000].rstrip(".")
        if status == 401:
            self._client = None  # the connection may have a new token by now
        is_contention = status == 409 and "already exists" not in message  # as between two charges to one quota
        if status in (401, 429) or status >= 500 or is_contention:
            return ConnectionError(f"the Kubernetes API answered {status}: {message}")
        if status == 403 and " cannot " in message:
            return PermissionError(f"{message}. Bind the Role in deploy/kubernetes/rbac.yaml to that user.")
        if 'violates PodSecurity "restricted' in message:
            return OSError(f"{message}. Write podSecurity: restricted under trainingService.")
        if status == 404 and "/" in kind.api_version and "namespace" not in message:
            return FileNotFoundError(f"the cluster has no {kind.name} of {kind.api_version}. Install its operator.")
        return {404: FileNotFoundError, 409: FileExistsError}.get(status, OSError)(message)


class Execution:
    """A process in a container. It is a `Pipe`."""

    def __init__(self, connection: AbstractContextManager[ClientConnection]) -> None:
        self._connection = connection.__enter__()

    def send(self, data: bytes) -> None:
        try:
            self._connection.send(_STDIN + data)
        except WebSocketException as error:
            raise ConnectionError(f"the link to the Pod dropped ({error})") from None

    def receive(self, *, without_timeout: bool = False) -> bytes:
        try:
            while True:
                frame = self._connection.recv(None if without_timeout else _TIMEOUT, decode=False)
                if frame[:1] == _STDOUT and frame[1:]:
                    return frame[1:]
        except (WebSocketException, TimeoutError) as error:
            raise ConnectionError(f"the link to the Pod dropped ({error})") from None

    def close(self) -> None:
        self._connection.close()


class _SpeakingFirst(ssl.SSLSocket):
    """websockets reads on one thread while it writes on another. A request is lost if a session ticket crosses it."""

    def do_handshake(self, block: bool = False) -> None:
        self._has_spoken = threading.Event()
        super().do_handshake(block)

    def sendall(self, *arguments: Any) -> None:
        try:
            super().sendall(*arguments)
        finally:
            self._has_spoken.set()

    def recv(self, *arguments: Any) -> bytes:
        self._has_spoken.wait(_TIMEOUT)
        return super().recv(*arguments)


def _tls_context(settings: Any) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=settings.ssl_ca_cert, cadata=getattr(settings, "ca_cert_data", None))
    context.sslsocket_class = _SpeakingFirst
    if not settings.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if settings.cert_file:
        context.load_cert_chain(settings.cert_file, settings.key_file)
    return context
