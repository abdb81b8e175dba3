"""One platform of a server. On a shared database the server stands by for it, leads it, and stands by again."""

import asyncio
import logging
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from bot.app.guest_loops import GuestLoops
from bot.app.host import Host
from bot.chat.adapter import Adapter
from bot.chat.platform import Platform
from bot.core.errors import StoreError
from bot.engine.connection import Connection
from bot.store.journal import Candidacy

if TYPE_CHECKING:
    from bot.app.forwarding import Door

log = logging.getLogger(__name__)
_PAUSE_SECONDS = 0.25
_EVERY_ADDRESS = ("0.0.0.0", "::", "")


class ServedPlatform:
    def __init__(
        self, host: Host, platform: Platform, guest_loops: GuestLoops, on_connected: Callable[[], None]
    ) -> None:
        self.title = platform.title
        self.connection: Connection | None = None  # while this process has the platform
        self.is_standing_by = False
        self._host = host
        self._platform = platform
        self._guest_loops = guest_loops
        self._on_connected = on_connected
        self._is_last_turn = False

    @property
    def leads(self) -> bool:
        return self.connection is not None and self.connection.tenure.holds

    @property
    def is_online(self) -> bool:
        return self.connection is not None and self.leads and self.connection.is_online

    def take_no_further_turn(self) -> None:
        self._is_last_turn = True

    async def serve(self, webhook_port: int | None) -> None:
        while not self._is_last_turn:
            try:
                await self._take_turn(webhook_port)
            except StoreError as error:
                if not self._host.is_shared:
                    raise
                log.warning("%s Its runs stay in the journal.", error)
                await asyncio.sleep(_PAUSE_SECONDS)

    async def _take_turn(self, webhook_port: int | None) -> None:
        """Each turn has a new adapter and a new connection, so nothing that an earlier one knew is left."""
        host = self._host
        adapter = await host.adapter_of(self._platform)
        if not host.is_shared:  # a run with a stop to obey resumes as soon as it is attached
            await self._guest_loops.readmit()
        async with AsyncExitStack() as turn:
            turn.callback(setattr, self, "connection", None)
            async with AsyncExitStack() as waiting:
                candidacy = await self._stand_by(adapter, webhook_port, waiting) if host.is_shared else None
                connection = await turn.enter_async_context(host.attach(adapter, candidacy))
            self.connection = connection
            if host.is_shared:  # only now is it known what the last leader left
                await self._guest_loops.readmit()
            adapter_task = await turn.enter_async_context(host.running(connection, self._platform))
            await turn.enter_async_context(self._guest_loops.listening(connection.tenure))
            turn.callback(asyncio.create_task(self._announce(connection)).cancel)
            await asyncio.shield(adapter_task)

    async def _stand_by(self, adapter: Adapter, webhook_port: int | None, waiting: AsyncExitStack) -> Candidacy:
        from bot.app.forwarding import address_of, relaying

        doors: dict[Door, tuple[str, int]] = {}
        if webhook_port is not None:
            doors["webhooks"] = self._reachable(self._host.configuration.settings.webhook_host), webhook_port
        if endpoint := adapter.endpoint:
            doors["platform"] = self._reachable(endpoint.host), endpoint.port
            await waiting.enter_async_context(relaying(self._host.journal, adapter.name, endpoint))
        waiting.callback(setattr, self, "is_standing_by", False)
        return Candidacy(address_of(doors), self._note_standing_by)

    def _reachable(self, listening_on: str) -> str:
        by_default = socket.gethostname() if listening_on in _EVERY_ADDRESS else listening_on
        return self._host.configuration.settings.advertise_host or by_default

    def _note_standing_by(self, leader: str) -> None:
        self.is_standing_by = True
        log.info("Standing by for %s, which %s leads.", self.title, leader)

    async def _announce(self, connection: Connection) -> None:
        await connection.wait_until_ready()
        log.info("Connected to %s.", self.title)
        self._on_connected()
