"""Pods for tests to start by hand."""

from tests.real.cluster.images import PLAIN

_RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 65534,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def plain_pod(name, namespace, command, **spec):
    container = {"name": "main", "image": PLAIN, "command": command, "securityContext": _RESTRICTED}
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container], **spec}}
