"""Finds out, in real pods, whether a command would be confined. Many clusters accept a network policy and ignore it."""

import asyncio
import secrets
from contextlib import AsyncExitStack
from dataclasses import dataclass
from urllib.parse import urlsplit

from bot.concurrency import uninterrupted
from bot.workspace.base import Placement
from bot.workspace.kubernetes import manifest
from bot.workspace.kubernetes.contract import Inspection
from bot.workspace.kubernetes.manifest import Shape
from bot.workspace.kubernetes.pod import Pod
from bot.workspace.kubernetes.site import Site

OWNER = "probe"
REMEDY = (
    "Give threads' pods a network policy that denies all traffic, as the Helm chart does, "
    "and use a network plugin that enforces it."
)
_KUBELET_PORT = 10250
_DIAL_SECONDS = 1.0
_TRIES = 5  # some networks apply a policy to a new pod late


@dataclass(frozen=True, slots=True)
class Verdict:
    leaks: list[str]  # what a command could reach
    api_addresses: tuple[tuple[str, int], ...]


async def probe(site: Site) -> Verdict:
    async with AsyncExitStack() as stack:
        pod, neighbour = [await _make(site, stack) for _ in range(2)]
        for each in (pod, neighbour):
            await each.connect_when_started(lambda activity: None)
        own, other = [await each.link.ask("inspect", Inspection) for each in (pod, neighbour)]
        api_server = _address_of(site.cluster.url)
        targets = {
            "the API server": api_server,
            "the API server's service": own.api_service,
            "their node": (own.node_address, _KUBELET_PORT),
            "another pod": (other.pod_address, await neighbour.link.ask("listen", int)),
        }
        for _ in range(_TRIES):
            dials = (pod.link.ask("reaches", bool, *address, _DIAL_SECONDS) for address in targets.values())
            leaks = [name for name, is_open in zip(targets, await asyncio.gather(*dials), strict=True) if is_open]
            if not leaks:
                break
            await asyncio.sleep(_DIAL_SECONDS)
        return Verdict(leaks + own.rights, tuple({api_server, own.api_service}))


async def _make(site: Site, stack: AsyncExitStack) -> Pod:
    wanted = manifest.pod(site.settings, Shape(Placement(), roles=()), owner=OWNER, scope=secrets.token_hex(8))
    pod = Pod(site, await site.cluster.create(wanted), platform="")
    stack.push_async_callback(lambda: uninterrupted(pod.delete()))
    return pod


def _address_of(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    return parts.hostname or "", parts.port or 443
