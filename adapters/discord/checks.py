"""Asks Discord whether the token, the application and its permissions are right."""

from collections.abc import Mapping

import discord

from adapters.discord.app import INTENT_FIX, PERMISSIONS, PORTAL, Access, invite_link
from adapters.discord.client import Client
from bot.chat.platform import Check
from bot.core.errors import SteerbotError


async def check(env: Mapping[str, str]) -> list[Check]:
    try:
        async with Client(Access.read(env)) as client:
            await client.sign_in()
            async with client.calling():
                guilds = await client.http.get_guilds(200)
            assert client.application
            granted = {guild["name"]: int(guild.get("permissions", 0)) for guild in guilds}
            return [Check("Discord token", f"signed in as {client.user}"), *_findings(client.application, granted)]
    except SteerbotError as error:
        return [Check("Discord token", "could not sign in", str(error))]


def _findings(app: discord.AppInfo, granted: dict[str, int]) -> list[Check]:
    link = invite_link(app.id)
    content = app.flags.gateway_message_content or app.flags.gateway_message_content_limited
    checks = [
        Check("Discord Message Content Intent", "on" if content else "off", "" if content else INTENT_FIX),
        Check("Discord invite link", link, "" if granted else "The bot is in no server yet. Open the link to add it."),
    ]
    if app.bot_public:
        fix = f"At {PORTAL} > your app, set Installation > Install Link to None, then turn off Bot > Public Bot."
        checks.append(Check("Discord Public Bot", "on: anyone can add it to a server and so become a member", fix))
    if app.interactions_endpoint_url:
        fix = f"Clear Interactions Endpoint URL at {PORTAL} > your app > General Information."
        checks.append(Check("Discord interactions", "buttons and commands go to another address", fix))
    for server, bits in granted.items():
        missing = ", ".join(name for name, bit in PERMISSIONS.items() if not bits & bit)
        if missing and not discord.Permissions(bits).administrator:
            checks.append(Check(f"Discord server {server}", f"lacks {missing}", f"Add the bot again with {link}"))
        else:
            checks.append(Check(f"Discord server {server}", "has every permission"))
    return checks
