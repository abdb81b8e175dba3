"""Gives NetworkPolicy objects their effect in the test cluster, with nftables on each node.

It runs in the cluster's folder. The policies of a namespace that has the label IGNORED have no effect, as on a cluster
whose network plugin enforces none. A pod's labels are read once, when it starts.
"""

import asyncio
import ssl
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from aiohttp import web

IGNORED = "steerbot.test/policies-ignored"

_POLICIES = "/apis/networking.k8s.io/v1/networkpolicies"
_NAMESPACES = "/api/v1/namespaces"
_TABLE = """\
table ip policies
delete table ip policies
table ip policies {{
  chain Egress {{ {Egress} }}
  chain Ingress {{ {Ingress} }}
  chain forward {{
    type filter hook forward priority 0; ct state established,related accept; jump Egress; jump Ingress;
  }}
  chain input {{ type filter hook input priority 0; ct state established,related accept; jump Egress; }}
}}
"""


@dataclass
class Pod:
    node: int
    address: str
    namespace: str
    labels: dict
    ports: dict


def selects(selector, labels):
    def holds(expression):
        key, operator = expression["key"], expression["operator"]
        found = labels.get(key) in expression["values"] if operator.endswith("In") else key in labels
        return found == (operator in ("In", "Exists"))

    has_labels = selector.get("matchLabels", {}).items() <= labels.items()
    return has_labels and all(map(holds, selector.get("matchExpressions", ())))


class Enforcer:
    def __init__(self, api):
        self._api = api
        self._pods = {}
        self._policies = []
        self._namespaces = {}
        self._lock = asyncio.Lock()

    async def pod_added(self, request):
        """The CNI's ADD."""
        network = await request.json()
        names = dict(pair.split("=") for pair in request.headers["Pod"].split(";"))
        namespace = names["K8S_POD_NAMESPACE"]
        pod = await self._get(f"{_NAMESPACES}/{namespace}/pods/{names['K8S_POD_NAME']}")
        ports = [port for container in pod["spec"]["containers"] for port in container.get("ports", ())]
        self._pods[request.match_info["sandbox"]] = Pod(
            node=network["node"],
            address=network["prevResult"]["ips"][0]["address"].split("/")[0],
            namespace=namespace,
            labels=pod["metadata"].get("labels", {}),
            ports={port.get("name"): port["containerPort"] for port in ports},
        )
        if not await self.apply():
            raise web.HTTPInternalServerError
        return web.json_response(network["prevResult"])

    async def pod_removed(self, request):
        self._pods.pop(request.match_info["sandbox"], None)
        return web.Response()

    async def follow(self, path):
        while True:
            async with self._api.get(path, params={"watch": "1"}) as changes:
                async for _ in changes.content.iter_any():
                    await self.apply()

    async def apply(self):
        """Says whether a node took the rules. One that is dead does not."""
        async with self._lock:
            policies, namespaces = await asyncio.gather(self._get(_POLICIES), self._get(_NAMESPACES))
            self._policies = policies["items"]
            self._namespaces = {item["metadata"]["name"]: item["metadata"]["labels"] for item in namespaces["items"]}
            return any(await asyncio.gather(*map(self._apply_on, {pod.node for pod in self._pods.values()})))

    async def _apply_on(self, node):
        pods = [pod for pod in self._pods.values() if pod.node == node]
        chains = {
            way: "".join(f"{r}; " for pod in pods for r in self._rules(pod, way)) for way in ("Egress", "Ingress")
        }
        pid = Path(f"node{node}/pid").read_text().strip()
        command = ("nsenter", "--target", pid, "--net", "nft", "--file", "-")
        nft = await asyncio.create_subprocess_exec(*command, stdin=asyncio.subprocess.PIPE)
        await nft.communicate(_TABLE.format(**chains).encode())
        return nft.returncode == 0

    def _rules(self, pod, way):
        specs = [policy["spec"] for policy in self._policies if policy["metadata"]["namespace"] == pod.namespace]
        specs = [spec for spec in specs if way in spec["policyTypes"] and selects(spec["podSelector"], pod.labels)]
        if not specs or IGNORED in self._namespaces.get(pod.namespace, ()):
            return
        own, other, peers = ("saddr", "daddr", "to") if way == "Egress" else ("daddr", "saddr", "from")
        for rule in (rule for spec in specs for rule in spec.get(way.lower(), ())):
            for peer in self._peers(rule.get(peers), pod, f"ip {other}"):
                for port in _ports(rule.get("ports"), pod):
                    yield f"ip {own} {pod.address} {peer} {port} return"
        yield f"ip {own} {pod.address} drop"

    def _peers(self, peers, pod, field):
        if not peers:
            yield ""
        for peer in peers or ():
            if block := peer.get("ipBlock"):
                if ":" not in block["cidr"]:
                    yield f"{field} {block['cidr']}" + "".join(
                        f" {field} != {cidr}" for cidr in block.get("except", ())
                    )
                continue
            namespaces = peer.get("namespaceSelector", {"matchLabels": {"kubernetes.io/metadata.name": pod.namespace}})
            for other in self._pods.values():
                is_near = selects(namespaces, self._namespaces.get(other.namespace, {}))
                if is_near and selects(peer.get("podSelector", {}), other.labels):
                    yield f"{field} {other.address}"

    async def _get(self, path):
        async with self._api.get(path) as reply:
            return await reply.json()


def _ports(ports, pod):
    if not ports:
        yield ""
    for port in ports or ():
        first = pod.ports.get(port["port"]) if isinstance(port.get("port"), str) else port.get("port", "0-65535")
        last = f"-{port['endPort']}" if "endPort" in port else ""
        if first is not None:
            yield f"{port['protocol'].lower()} dport {first}{last}"


async def main():
    async with aiohttp.ClientSession(
        "https://10.77.0.1",
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile="certs/apiserver.crt")),
        headers={"Authorization": "Bearer test"},
        timeout=aiohttp.ClientTimeout(),
        raise_for_status=True,
    ) as api:
        enforcer = Enforcer(api)
        app = web.Application()
        app.router.add_post("/ADD/{sandbox}", enforcer.pod_added)
        app.router.add_post("/DEL/{sandbox}", enforcer.pod_removed)
        runner = web.AppRunner(app)
        await runner.setup()
        await web.UnixSite(runner, "enforcer.sock").start()
        await asyncio.gather(enforcer.follow(_POLICIES), enforcer.follow(_NAMESPACES))


if __name__ == "__main__":
    asyncio.run(main())
