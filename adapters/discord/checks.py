"""Asks Discord whether the token, the application and its permissions are right."""

from collections.abc import Mapping

import discord

from adapters.discord.app import INTENT_FIX, INTERACTIONS_FIX, PERMISSIONS, PORTAL, invite_link
from adapters.discord.client import Client
from adapters.discord.config import read_config
from bot.chat.platform import Check
from bot.core.errors import SteerbotError


async def check(env: Mapping[str, str]) -> list[Check]:
    try:
        async with Client(read_config(env)) as client:
            await client.sign_in()
            memberships = await _own_memberships(client)
    except SteerbotError as error:
        return [Check("Discord token", "could not sign in", fix=str(error))]
    assert client.application
    link = invite_link(client.application.id)
    link_fix = "" if memberships else "The bot is in no server yet. Open the link to add it."
    return [
        Check("Discord token", f"signed in as {client.user}"),
        _check_intent(client.application),
        Check("Discord invite link", link, fix=link_fix),
        *_application_mistakes(client.application),
        *(_check_server(member, link) for member in memberships),
    ]


async def _own_memberships(client: Client) -> list[discord.Member]:
    """The bot as a member of each of its servers."""
    assert client.user
    async with client.calling():
        guild_ids = [guild.id async for guild in client.fetch_guilds(with_counts=False)]
    memberships = []
    for guild_id in guild_ids:
        async with client.calling():
            guild = await client.fetch_guild(guild_id, with_counts=False)  # the list leaves out each server's roles
            memberships.append(await guild.fetch_member(client.user.id))
    return memberships


def _check_intent(app: discord.AppInfo) -> Check:
    if app.flags.gateway_message_content or app.flags.gateway_message_content_limited:
        return Check("Discord Message Content Intent", "on")
    return Check("Discord Message Content Intent", "off", fix=INTENT_FIX)


def _application_mistakes(app: discord.AppInfo) -> list[Check]:
    checks = []
    if app.bot_public:
        fix = f"At {PORTAL} > your app, set Installation > Install Link to None, then turn off Bot > Public Bot."
        checks.append(Check("Discord Public Bot", "on: anyone can add it to a server and so become a member", fix))
    if app.interactions_endpoint_url:
        checks.append(Check("Discord interactions", "buttons and commands go to another address", INTERACTIONS_FIX))
    return checks


def _check_server(me: discord.Member, link: str) -> Check:
    subject = f"Discord server {me.guild.name}"
    granted = me.guild_permissions.value  # every bit, for an administrator
    missing = [name for name, bit in PERMISSIONS.items() if not granted & bit]
    if missing:
        return Check(subject, f"lacks {', '.join(missing)}", fix=f"Add the bot again with {link}")
    return Check(subject, "has every permission")
