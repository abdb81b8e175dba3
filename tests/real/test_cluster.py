"""The test cluster does what the other tests rely on."""

import json
import socket

import pytest

from tests.real.cluster.cluster import HOST, NODES
from tests.real.cluster.pods import plain_pod

DIAL = "import socket, sys; socket.create_connection((sys.argv[1], sys.argv[2]), 2)"
DENY_ALL = {
    "apiVersion": "networking.k8s.io/v1",
    "kind": "NetworkPolicy",
    "spec": {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]},
}


@pytest.mark.parametrize("enforcing", [True, False])
def test_a_policy_holds_only_in_a_namespace_that_enforces_it(cluster, enforcing):
    with cluster.namespace(enforcing=enforcing) as namespace, socket.create_server((HOST, 0)) as server:
        cluster.apply(DENY_ALL | {"metadata": {"name": "deny", "namespace": namespace}})
        serving = ["python3", "-m", "http.server", "8000"]
        cluster.apply(*(plain_pod(name, namespace, serving, nodeName=NODES[0]) for name in ("a", "b")))
        cluster.kubectl("wait", "--namespace", namespace, "--for=condition=Ready", "pods", "--all")
        other = json.loads(cluster.kubectl("get", "--namespace", namespace, "pod/b", "--output=json"))["status"]
        targets = [server.getsockname(), ("10.96.0.1", 443), (other["hostIP"], 10250), (other["podIP"], 8000)]

        def reaches(host, port):
            command = ("kubectl", "exec", "--namespace", namespace, "a", "--", "python3", "-c", DIAL, host, str(port))
            done = cluster.run(*command, capture_output=True, text=True)
            assert done.returncode == 0 or "timed out" in done.stderr
            return done.returncode == 0

        assert [reaches(*target) for target in targets] == [not enforcing] * 4
