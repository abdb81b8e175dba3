"""Notices that Slack has stopped sending events. It does so after an hour of failed deliveries, and does not say."""

import asyncio
import time
from contextlib import suppress

from adapters.slack import reading
from adapters.slack.api import Api, SlackRefused
from bot.chat.adapter import Echo, Port
from bot.core.errors import SteerbotError

LOOK_SECONDS = 300.0
DELIVERY_SECONDS = 90.0  # an event may still be on its way, as a retry
_CHANNELS_A_LOOK = 10
_MESSAGES_A_LOOK = 20


class Hearing:
    def __init__(self, api: Api, port: Port) -> None:
        self._api = api
        self._port = port
        self._silent_since = time.time()
        self._next_channel = 0

    def connected(self) -> None:
        """What was written before this is the gap's, and no sign of deafness."""
        self._silent_since = time.time()

    def hear(self, echo: Echo | None) -> None:
        self._silent_since = time.time()
        self._port.heard(echo)

    async def watch(self) -> None:
        """A silence may only mean that nobody has written, so it asks whether anyone has."""
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            since = self._silent_since
            if time.time() - since < LOOK_SECONDS:
                continue
            with suppress(SteerbotError):
                if await self._has_anyone_written(since) and self._silent_since == since:
                    self._silent_since = time.time() - DELIVERY_SECONDS
                    self._port.deaf()

    async def _has_anyone_written(self, since: float) -> bool:
        channels = await reading.visible_channels(self._api)
        first = self._next_channel % max(len(channels), 1)
        self._next_channel = first + _CHANNELS_A_LOOK
        for channel in (channels[first:] + channels[:first])[:_CHANNELS_A_LOOK]:
            with suppress(SlackRefused):
                for raw in await reading.newest(self._api, channel, _MESSAGES_A_LOOK):
                    written = (float(raw["ts"]), float(raw.get("latest_reply", 0)))
                    # The margin after `since` allows for the two clocks.
                    if any(since + DELIVERY_SECONDS / 3 < at < time.time() - DELIVERY_SECONDS for at in written):
                        return True
        return False
