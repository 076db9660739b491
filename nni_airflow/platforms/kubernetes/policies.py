"""What a Pod needs on a cluster with queues, security standards or injected sidecars. A user's template always wins."""

from nni_airflow.platforms.kubernetes.config import UNPRIVILEGED_USER
from nni_airflow.platforms.kubernetes.manifests import Manifest

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
# A native sidecar is started before our container, and is ended with it. These do nothing without their injector.
_FOR_MESHES = {
    "sidecar.istio.io/nativeSidecar": "true",
    "proxy.istio.io/config": '{"holdApplicationUntilProxyStarts": true}',
    "config.alpha.linkerd.io/proxy-enable-native-sidecar": "true",
    "vault.hashicorp.com/agent-pre-populate-only": "true",
}


def let_sidecars_follow(pod: Manifest) -> None:
    own = {"kubectl.kubernetes.io/default-container": pod["spec"]["containers"][0]["name"]}
    pod["metadata"]["annotations"] = _FOR_MESHES | own | pod["metadata"].get("annotations", {})


def put_in_queue(pod: Manifest, queue: str, group: str, count: int) -> None:
    """The Pods of one environment are admitted together."""
    pod["metadata"]["labels"] |= {QUEUE_LABEL: queue}
    if count > 1:
        pod["metadata"]["labels"] |= {"kueue.x-k8s.io/pod-group-name": group}
        pod["metadata"]["annotations"] |= {
            "kueue.x-k8s.io/pod-group-total-count": str(count),
            "kueue.x-k8s.io/retriable-in-group": "false",  # or Kueue would keep the quota for a replacement
        }


def restrict(pod: Manifest) -> None:
    """Makes it meet the `restricted` Pod Security Standard."""
    spec = pod["spec"]
    defaults = {"runAsNonRoot": True, "runAsUser": UNPRIVILEGED_USER, "seccompProfile": {"type": "RuntimeDefault"}}
    spec["securityContext"] = defaults | spec.get("securityContext", {})
    for container in (*spec["containers"], *spec.get("initContainers", ())):
        own = container.get("securityContext", {})
        container["securityContext"] = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}} | own
    variables = spec["containers"][0]["env"]
    # The image knows no such user. Without these, pip has nowhere to install to, and `getpass.getuser` raises.
    for name, value in {"HOME": "/tmp", "USER": "trial"}.items():
        if spec["securityContext"]["runAsUser"] == UNPRIVILEGED_USER and all(one["name"] != name for one in variables):
            variables.append({"name": name, "value": value})
