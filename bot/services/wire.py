"""What all of a process's runs share in reaching services: its certificates, and its connections."""

import asyncio
import ssl

from bot.concurrency import in_own_thread
from bot.services.authority import Authority
from bot.services.upstream import Upstream

_HANDSHAKE_SECONDS = 30


class Wire:
    def __init__(self) -> None:
        self.upstream = Upstream()
        self._authority: Authority | None = None
        self._founding = asyncio.Lock()
        self._contexts: dict[str, ssl.SSLContext] = {}

    async def trusted(self) -> bytes:
        return (await self._founded()).trusted

    async def start_tls(self, writer: asyncio.StreamWriter, host: str) -> None:
        """The connection must not have been read from since the client was told to go ahead."""
        if host not in self._contexts:
            authority = await self._founded()
            self._contexts[host] = await in_own_thread(lambda: authority.context_for(host))
        await writer.start_tls(self._contexts[host], ssl_handshake_timeout=_HANDSHAKE_SECONDS)

    async def _founded(self) -> Authority:
        async with self._founding:
            self._authority = self._authority or await in_own_thread(Authority)
            return self._authority
