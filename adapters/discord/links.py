"""Links to other messages. One is read only if its sender may read it, and quoting it shows it to nobody new."""

import re
from dataclasses import dataclass
from typing import Any

import discord

_LINK = re.compile(r"https://(?:\w+\.)?discord(?:app)?\.com/channels/(?:\d+|@me)/(\d{15,20})/(\d{15,20})\b")
_TO_READ = discord.Permissions(view_channel=True, read_message_history=True).value


@dataclass(frozen=True, slots=True)
class Link:
    channel: int
    message: int


def links_in(text: str) -> list[Link]:
    return list(dict.fromkeys(Link(int(channel), int(message)) for channel, message in _LINK.findall(text)))


def may_read(source: Any, member: discord.Member | None) -> bool:
    """Of a channel in a server. Who is in a private thread is not known without a privileged intent."""
    is_private_thread = isinstance(source, discord.Thread) and source.is_private()
    return not is_private_thread and _is_let_in(source, member)


def _is_let_in(source: Any, member: discord.Member | None) -> bool:
    if member is None or _with_permissions(source) is None:
        return False
    return bool(_with_permissions(source).permissions_for(member).value & _TO_READ == _TO_READ)


def may_all_read(source: Any, *, here: Any, sender: discord.Member | None) -> bool:
    """`sender` is as a member of the source's server."""
    if isinstance(source, discord.DMChannel):
        return bool(source.id == here.id)
    if not _is_let_in(source, sender):
        return False
    if source.id == here.id:
        return True
    if isinstance(source, discord.Thread) and source.is_private():
        return False
    if isinstance(here, discord.DMChannel):
        return True
    if here.guild.id != source.guild.id or _with_permissions(here) is None:
        return False
    # Members cannot be listed without a privileged intent, so this goes by the rules that let them in.
    has_the_same_rules = _reading_rules(_with_permissions(source)) == _reading_rules(_with_permissions(here))
    return _is_open_to_all(source) or has_the_same_rules


def may_recall(source: Any, *, is_in_same_channel: bool) -> bool:
    if isinstance(source, discord.Thread) and source.is_private():
        return False
    is_in_a_server = not isinstance(source, discord.DMChannel) and _with_permissions(source) is not None
    return is_in_same_channel or (is_in_a_server and _is_open_to_all(source))


def _is_open_to_all(channel: Any) -> bool:
    shuts_nobody_out = not any(denied for _, denied in _reading_rules(_with_permissions(channel)).values())
    return bool(shuts_nobody_out and channel.guild.default_role.permissions.value & _TO_READ == _TO_READ)


def _with_permissions(channel: Any) -> Any:
    """A thread has those of its parent."""
    return channel.parent if isinstance(channel, discord.Thread) else channel


def _reading_rules(channel: discord.abc.GuildChannel) -> dict[int, tuple[int, int]]:
    """What each role or member is allowed and denied there."""
    pairs = {target.id: overwrite.pair() for target, overwrite in channel.overwrites.items()}
    rules = {id: (allowed.value & _TO_READ, denied.value & _TO_READ) for id, (allowed, denied) in pairs.items()}
    return {id: rule for id, rule in rules.items() if any(rule)}
