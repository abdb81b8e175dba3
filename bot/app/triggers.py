"""Runs each platform's triggers as the configuration has them, and leads a webhook to its own."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cached_property, partial
from http import HTTPStatus

from bot.app.configuration import Configuration
from bot.app.forges import forge_of
from bot.app.services import ServiceHub
from bot.core.clock import Clock
from bot.core.errors import SteerbotError
from bot.core.events import Record
from bot.core.inputs import ThreadRef
from bot.core.state import Thread
from bot.engine.connection import Connection
from bot.engine.engine import Engine
from bot.engine.triggering import NoTriggers
from bot.store.journal import Journal
from bot.tools.base import Tool
from bot.triggers import payloads
from bot.triggers.hooks import Hook
from bot.triggers.platform import PlatformTriggers

log = logging.getLogger(__name__)
_READ_INLINE = 16_000  # bytes


class TriggerHub:
    def __init__(
        self, configuration: Configuration, engine: Engine, journal: Journal, services: ServiceHub, clock: Clock
    ) -> None:
        self.platforms: dict[str, PlatformTriggers] = {}
        self._configuration = configuration
        self._engine = engine
        self._journal = journal
        self._services = services
        self._clock = clock
        engine.add_listener(self._hear)

    async def start(self, connection: Connection) -> None:
        """Before its adapter runs, so that catch-up finds the alerts that were missed."""
        triggers = PlatformTriggers(
            engine=self._engine,
            connection=connection,
            journal=self._journal,
            forge_of=partial(forge_of, self._configuration, self._services),
            clock=self._clock,
        )
        await triggers.open()
        self.platforms[connection.platform] = triggers
        connection.triggers = triggers
        triggers.configure(self._configuration.file.triggers)

    async def stop(self, connection: Connection) -> None:
        connection.triggers = NoTriggers()
        if triggers := self.platforms.pop(connection.platform, None):
            await triggers.close()

    def reconfigure(self) -> None:
        for triggers in self.platforms.values():
            triggers.configure(self._configuration.file.triggers)
        self._warn_of_idle_triggers()

    def _warn_of_idle_triggers(self) -> None:
        configuration = self._configuration
        entries = configuration.file.triggers
        platforms = configuration.platforms() if entries else {}
        for name, entry in entries.items():
            if entry.platform not in platforms:
                log.error("The trigger %s cannot fire: no token is set for %s.", name, entry.platform)
            elif entry.secret and configuration.settings.webhook_port is None:
                log.error("The trigger %s cannot fire until STEERBOT_WEBHOOK_PORT is set.", name)

    def tools_for(self, ref: ThreadRef) -> list[Tool]:
        triggers = self.platforms.get(ref.platform)
        return [triggers.tool_for(ref)] if triggers else []

    def _hear(self, thread: Thread, records: Sequence[Record]) -> None:
        if triggers := self.platforms.get(thread.ref.platform):
            triggers.hear(thread, records)

    @asynccontextmanager
    async def taking_webhooks(self) -> AsyncIterator[int | None]:
        """Yields the port, if one is set."""
        settings = self._configuration.settings
        self._warn_of_idle_triggers()
        if settings.webhook_port is None:
            yield None
            return
        from bot.triggers.webhooks import listen

        async with listen(settings.webhook_host, settings.webhook_port, self._hook_named, self._clock) as port:
            yield port

    def _hook_named(self, name: str) -> Hook | None:
        entry = self._configuration.file.triggers.get(name)
        if entry and entry.secret:
            return Hook(entry.secret, partial(self._take, name, entry.platform, entry.key))
        service = self._configuration.file.services.get(name)
        return Hook(service.webhook_secret, partial(self._nudge, name)) if service and service.webhook_secret else None

    async def _nudge(self, service: str, headers: Mapping[str, str], body: bytes) -> str:
        """Nothing need be stored: a process that starts reads every pull request anyway."""
        repository = await asyncio.to_thread(payloads.repository_in, body)
        for triggers in self.platforms.values():
            triggers.pulls.nudge(service, repository)
        for platform in self._shared_platforms - self.platforms.keys():
            with suppress(SteerbotError):  # its leader polls too
                await self._pass_on(service, platform, headers, body)
        return "noted"

    @cached_property
    def _shared_platforms(self) -> set[str]:
        """Those that another process may lead. Finding them reads every installed package's metadata."""
        return set(self._configuration.platforms()) if self._configuration.settings.database_url else set()

    async def _pass_on(self, name: str, platform: str, headers: Mapping[str, str], body: bytes) -> str:
        if platform not in self._shared_platforms:
            raise SteerbotError(f"The bot is not running on {platform} now. If that lasts, see its log.")
        from bot.app.forwarding import forward

        answer = await forward(self._journal, platform, "webhooks", f"/hooks/{name}", headers, body)
        said = answer.body.decode(errors="replace").strip()
        if answer.status != HTTPStatus.ACCEPTED:
            raise SteerbotError(said)
        return said

    async def _take(self, name: str, platform: str, key: str, headers: Mapping[str, str], body: bytes) -> str:
        read = partial(payloads.event_in, name, key, headers, body, self._configuration.mask)
        event = read() if len(body) < _READ_INLINE else await asyncio.to_thread(read)
        if platform not in self.platforms:
            return await self._pass_on(name, platform, headers, body)
        taken = await self.platforms[platform].take(name, event)
        if taken == "paused":
            raise SteerbotError(f"{name} is paused. Resume it with !schedules in its channel.")
        return taken
