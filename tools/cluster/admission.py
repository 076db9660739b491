"""Stand-ins for the webhooks of Kueue and of a service mesh, which the real API server calls."""

import base64
import json
import ssl
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tools.cluster.control_plane import ControlPlane, Json

LABEL = "webhooks"
"""A namespace is sent to them if it has this label. With the value `mesh`, its Pods get a sidecar."""
SIDECAR = "istio-proxy"


def serve_webhooks(control: ControlPlane) -> ThreadingHTTPServer:
    server, tls = ThreadingHTTPServer(("127.0.0.1", 0), _Handler), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(control.certificate, control.key)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    trust = base64.b64encode(control.certificate.read_bytes()).decode()
    kinds = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["pods", "pytorchjobs", "tfjobs", "trainjobs"]}
    webhooks = [
        {
            "name": f"{name}.example.com",
            "clientConfig": {"url": f"https://127.0.0.1:{server.server_port}/{name}", "caBundle": trust},
            "namespaceSelector": {"matchLabels": {LABEL: name}},
            "rules": [kinds | {"operations": ["CREATE"]}],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
        }
        for name in ("kueue", "mesh")
    ]
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    control.create(kind | {"metadata": {"name": "stand-ins"}, "webhooks": webhooks})
    return server


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        changes = (_inject if self.path.startswith("/mesh") else _hold_back)(request["object"])
        patch = json.dumps([{"op": "add", "path": path, "value": value} for path, value in changes]).encode()
        response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch"}
        body = json.dumps(review | {"response": response | {"patch": base64.b64encode(patch).decode()}}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def _hold_back(made: Json) -> Iterator[tuple[str, object]]:
    if "kueue.x-k8s.io/queue-name" not in made["metadata"].get("labels", {}):
        return
    if made["kind"] == "Pod":
        yield "/spec/schedulingGates", [{"name": "kueue.x-k8s.io/admission"}]
    else:
        yield "/spec/suspend" if made["kind"] == "TrainJob" else "/spec/runPolicy/suspend", True


def _inject(made: Json) -> Iterator[tuple[str, object]]:
    """As an Istio without native sidecars does: before our container, and never to end."""
    if made["kind"] == "Pod":
        yield "/spec/containers/0", {"name": SIDECAR, "image": "proxy"}
