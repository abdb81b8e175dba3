"""Which network a process gets, and how it finds the proxy and comes to trust it."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from bot.workspace import handover, open_network, project
from bot.workspace.base import WorkspaceError
from bot.workspace.hosts import expand_hosts
from bot.workspace.layout import Layout
from bot.workspace.proxy import Proxy, Reach
from bot.workspace.rights import Rights, Setup
from bot.workspace.sandbox import Mount, Sandbox

TRUSTED = "/etc/steerbot-trusted.pem"
# Each of these names the certificates that some family of programs trusts.
TRUST_VARIABLES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS"),
    *("CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "DENO_CERT"),
)


@dataclass(frozen=True, slots=True)
class Networking:
    sandbox: Sandbox
    layout: Layout
    project: str
    allowed_hosts: tuple[str, ...]

    async def add(self, setup: Setup, rights: Rights, stack: AsyncExitStack) -> None:
        if rights.hosts and not handover.is_available():
            raise WorkspaceError(
                f"A sandbox needs a Linux host to reach {', '.join(rights.hosts)}. Run the bot on one."
            )
        allowed = hosts_for(rights, self.project, self.allowed_hosts)
        if rights.network or not self.sandbox.confined:
            setup.network = "host"
            if rights.gateway:
                setup.proxy = Proxy(allowed, Reach.ALL, rights.gateway)
                await stack.enter_async_context(setup.proxy.serving_on_host())
        elif rights.outside and not self.sandbox.has_proxy:
            setup.network = "engine"
        elif allowed or rights.gateway or rights.outside:
            setup.proxy = Proxy(allowed, Reach.ALL_BUT_THE_HOST if rights.outside else Reach.LISTED, rights.gateway)
            handing = await stack.enter_async_context(setup.proxy.serving_inside(self.layout.proxy_sockets))
            setup.argv = handing.wrap(self.sandbox.python, setup.argv)
            setup.mounts.append(Mount(self.layout.proxy_sockets, target=handover.SOCKETS))
            if rights.outside:
                await self._add_name_lookup(setup)
        if setup.proxy:
            setup.env |= setup.proxy.variables
        if rights.gateway and setup.proxy:
            trusted = await self._add_file(setup, await rights.gateway.trusted(), TRUSTED)
            setup.env |= {**dict.fromkeys(TRUST_VARIABLES, trusted), **rights.gateway.variables}

    async def _add_name_lookup(self, setup: Setup) -> None:
        settings = await asyncio.to_thread(open_network.resolver_settings)
        await self._add_file(setup, settings.encode(), "/etc/resolv.conf")
        setup.mounts += self.sandbox.network_mounts

    async def _add_file(self, setup: Setup, data: bytes, place: str) -> str:
        """Returns where the process finds it."""
        file = self.layout.base / Path(place).name  # the same each time, or a warm container could not be kept
        await asyncio.to_thread(put, file, data)
        setup.mounts.append(Mount(file, target=place))
        return place if self.sandbox.confined else str(file)


def hosts_for(rights: Rights, project_url: str, allowed_hosts: tuple[str, ...]) -> tuple[str, ...]:
    allowed = expand_hosts((*allowed_hosts, *rights.hosts))
    if rights.outside and (host := project.web_host(project_url)):
        allowed += (f"{host[0]}:{host[1]}",)  # the operator has listed it, as the project
    return allowed


def put(file: Path, data: bytes) -> None:
    """In place, since a mount holds on to the file, and only if it differs, since a process may be reading it."""
    if not file.exists() or file.read_bytes() != data:
        file.write_bytes(data)
