"""Looks up channels and people, asking Discord only for what no recent event has said."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import discord

from adapters.discord.client import Client
from bot.chat.adapter import Unreachable
from bot.chat.cache import Cache
from bot.core.inputs import Person, ThreadRef

MEMBER_SECONDS = 60  # how long a lost role can still count where an event does not carry roles


@dataclass(frozen=True, slots=True)
class _Membership:
    member: discord.Member | None  # None for someone who is not in the server
    seen_at: float


class Directory:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._channels = Cache[int, Any]()
        self._memberships = Cache[tuple[int, int], _Membership]()  # by server and user

    async def channel(self, channel_id: int) -> Any:
        """Any kind of channel. discord.py's cache lacks DMs and archived threads."""
        channel = self._client.get_channel(channel_id) or self._channels.get(channel_id)
        if channel is None:
            async with self._client.calling():
                channel = await self._client.fetch_channel(channel_id)
            self._channels[channel_id] = channel
        return channel

    async def person(self, user: discord.User | discord.Member, guild: discord.Guild | None) -> Person:
        """With no `guild`, as in a DM, the person counts as what they are in all of the bot's servers."""
        if user.bot:
            return Person(id=str(user.id), name=user.display_name, member=False, bot=True)
        if isinstance(user, discord.Member):
            self._memberships[user.guild.id, user.id] = _Membership(member=user, seen_at=time.monotonic())
        guilds = [guild] if guild else self._client.guilds
        members = await self._full_memberships(user.id, guilds)
        name = members[0].display_name if members else user.display_name
        return Person(id=str(user.id), name=name, groups=_role_ids(members), member=bool(members))

    async def current(self, person: Person, thread: ThreadRef) -> Person:
        guilds = self._client.guilds
        if not thread.direct:
            channel = await self.channel(int(thread.channel))
            guilds = [guild for guild in guilds if guild.id == channel.guild.id]
        # discord.py drops every role that it does not know, and it knows none of a server that has yet to arrive.
        if any(guild.unavailable for guild in guilds):
            raise Unreachable("A Discord server is unavailable, so its roles are not known.")
        members = await self._full_memberships(int(person.id), guilds)
        return replace(person, groups=_role_ids(members), member=bool(members))

    async def _full_memberships(self, user_id: int, guilds: Sequence[discord.Guild]) -> list[discord.Member]:
        """Leaves out servers where the person is a guest, or has yet to accept the rules."""
        members = [await self.member(guild, user_id) for guild in guilds]
        return [member for member in members if member and not member.pending and not member.flags.guest]

    async def member(self, guild: discord.Guild, user_id: int) -> discord.Member | None:
        known = self._memberships.get((guild.id, user_id))
        if known and time.monotonic() - known.seen_at <= MEMBER_SECONDS:
            return known.member
        member = None
        async with self._client.calling():
            with suppress(discord.NotFound):
                member = await guild.fetch_member(user_id)
        self._memberships[guild.id, user_id] = _Membership(member=member, seen_at=time.monotonic())
        return member


def _role_ids(members: Sequence[discord.Member]) -> tuple[str, ...]:
    return tuple(str(role.id) for member in members for role in member.roles if not role.is_default())
