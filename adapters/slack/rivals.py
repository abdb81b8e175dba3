"""Slack gives each event to one of the app's sockets, and a frozen leader's stays open until Slack notices."""

import asyncio
from collections.abc import Callable

from adapters.slack.api import Json
from bot.chat.adapter import Port

LOOK_AFTER_SECONDS = (3.0, 5.0, 7.0, 15.0, 30.0)


class Rival:
    """While another socket may be taking events, the threads are read as after a gap."""

    def __init__(self, port: Port, bot_user: str) -> None:
        self._port = port
        self._bot_user = bot_user
        self._may_be_open = False

    async def outlast(self, is_connected: Callable[[], object]) -> None:
        self._may_be_open = True
        for seconds in LOOK_AFTER_SECONDS:
            await asyncio.sleep(seconds)
            if is_connected():
                self._port.connected()
        self._may_be_open = False

    def before(self, envelope: Json) -> None:
        """An approval must not overtake an objection that went to the other socket."""
        if not self._may_be_open:
            return
        event = (envelope.get("payload") or {}).get("event") or {}
        is_reaction = event.get("type") == "reaction_added" and event.get("user") != self._bot_user
        if is_reaction or envelope.get("type") == "interactive":
            self._port.connected()
