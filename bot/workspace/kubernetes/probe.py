"""Finds out, in real pods, whether a command would be confined. Many clusters accept a network policy and ignore it."""

import asyncio
import secrets
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from typing import TypeAlias
from urllib.parse import urlsplit

from bot.concurrency import uninterrupted
from bot.config.settings import Settings
from bot.workspace.base import Placement
from bot.workspace.hosts import exact_hosts, is_hosts_own
from bot.workspace.kubernetes import manifest
from bot.workspace.kubernetes.contract import Inspection
from bot.workspace.kubernetes.manifest import Shape
from bot.workspace.kubernetes.pod import Pod
from bot.workspace.kubernetes.site import Site
from bot.workspace.proxy import look_up

Address: TypeAlias = tuple[str, int]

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
    api_addresses: tuple[Address, ...]


async def probe(site: Site) -> Verdict:
    async with AsyncExitStack() as stack:
        pod, neighbour = [await _make(site, stack) for _ in range(2)]
        for each in (pod, neighbour):
            await each.connect_when_started(lambda activity: None)
        own, other = [await each.link.ask("inspect", Inspection) for each in (pod, neighbour)]
        api = await _resolved({"the API server": _address_in(site.cluster.url)})
        api["the API server's service"] = own.api_service
        targets = {
            **api,
            "their node": (own.node_address, _KUBELET_PORT),
            "another pod": (other.pod_address, await neighbour.link.ask("listen", int)),
            **await _resolved({"the name server": (own.name_server, 53), **_elsewhere(site.settings)}),
        }
        for _ in range(_TRIES):
            dials = (pod.link.ask("reaches", bool, *address, _DIAL_SECONDS) for address in targets.values())
            leaks = [name for name, is_open in zip(targets, await asyncio.gather(*dials), strict=True) if is_open]
            if not leaks:
                break
            await asyncio.sleep(_DIAL_SECONDS)
        return Verdict(leaks + own.rights, tuple(set(api.values())))


async def _make(site: Site, stack: AsyncExitStack) -> Pod:
    wanted = manifest.pod(site.settings, Shape(Placement(), roles=()), owner=OWNER, scope=secrets.token_hex(8))
    pod = Pod(site, await site.cluster.create(wanted), platform="")
    stack.push_async_callback(lambda: uninterrupted(pod.delete()))
    return pod


def _elsewhere(settings: Settings) -> dict[str, Address]:
    """Places that the operator has named, and that are likely to lie outside the cluster."""
    registry, slash, _ = settings.kubernetes_image.partition("/")
    hosts = [*exact_hosts(settings.allowed_hosts)[:1], *([registry] if slash and "." in registry else [])]
    return {host: _address_in(f"//{host}") for host in hosts}


def _address_in(url: str) -> Address:
    parts = urlsplit(url)
    return parts.hostname or "", parts.port or 443


async def _resolved(named: Mapping[str, Address]) -> dict[str, Address]:
    """By the bot, since a confined pod can look up no name. A pod's own loopback says nothing of its network."""
    found: dict[str, Address] = {}
    for name, (host, port) in named.items():
        with suppress(OSError, UnicodeError):
            addresses = await look_up(host, port) if host else []
            if addresses and not is_hosts_own(addresses[0]):
                found[name] = addresses[0], port
    return found
