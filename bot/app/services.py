"""Gives each channel its services. A set-up that has none loads nothing for them."""

import asyncio
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from bot.app.configuration import Configuration
from bot.config.file import Channel
from bot.config.settings import FOR_AGENT
from bot.core.inputs import TERMINAL
from bot.core.masking import Mask
from bot.services.channels import services_of
from bot.services.service import Service, service_at
from bot.services.tightening import Latest, unchanged
from bot.tools.base import Tool
from bot.workspace.gateway import GitLogin
from bot.workspace.project import TOKEN_NAMES

if TYPE_CHECKING:
    from bot.services.access import ChannelServices
    from bot.services.wire import Wire


class ServiceHub:
    def __init__(self) -> None:
        self._wire: Wire | None = None

    @staticmethod
    async def prepare(configuration: Configuration) -> None:
        """Imports what will be needed, off the event loop."""
        channels = map(configuration.channel, [*configuration.chat_channels(), TERMINAL])
        has_services = any(services_of(channel, configuration.file, configuration.env) for channel in channels)
        if has_services or any(name.startswith(FOR_AGENT) for name in configuration.env):
            await asyncio.to_thread(import_module, "bot.services.access")

    def open(self, services: Sequence[Service], mask: Mask, latest: Latest = unchanged) -> "ChannelServices":
        from bot.services.access import ChannelServices

        return ChannelServices(self.wire(), services, mask, latest)

    def wire(self) -> "Wire":
        from bot.services.wire import Wire

        self._wire = self._wire or Wire()
        return self._wire

    async def close(self) -> None:
        if self._wire:
            await self._wire.upstream.close()


def git_logins(services: Sequence[Service]) -> tuple[GitLogin, ...]:
    return tuple(
        GitLogin(each.name, each.addresses[0].url, each.username, each.token, each.headers, each.ca_file)
        for each in services
    )


def open_to_setup(channel: Channel, services: Sequence[Service], env: Mapping[str, str]) -> list[Service]:
    """Not the project's forge if set-up has another token for it, which the proxy would replace."""
    own = next((env[name].strip() for name in TOKEN_NAMES if name in channel.setup_credentials), "")
    forge = service_at(channel.project, services) if own else None
    return [each for each in services if not (each is forge and each.kind and each.token != own)]


def tools_for(channel: Channel, services: Sequence[Service]) -> list[Tool]:
    tools = []
    if any(service.kind for service in services):
        from bot.tools.pull_request import pull_request

        tools.append(pull_request)
    if others := [url for url in channel.projects if url != channel.project]:
        from bot.tools.projects import project_tool

        tools.append(project_tool(others))
    return tools
