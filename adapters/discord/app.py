"""What the Discord application must be set up to do, and the words that tell an operator how."""

SCOPES = ("bot", "applications.commands")
INTENTS = ("guilds", "guild_messages", "guild_reactions", "dm_messages", "dm_reactions", "message_content")
PERMISSIONS = {
    "View Channels": 1 << 10,
    "Send Messages": 1 << 11,
    "Send Messages in Threads": 1 << 38,
    "Create Public Threads": 1 << 35,
    "Read Message History": 1 << 16,
    "Add Reactions": 1 << 6,
    "Attach Files": 1 << 15,
}

PORTAL = "https://discord.com/developers/applications"
TOKEN_HELP = f"{PORTAL} > your app > Bot > Reset Token"
TOKEN_FIX = f"Set DISCORD_BOT_TOKEN to a token from {TOKEN_HELP}."
INTENT_FIX = f"Turn on Message Content Intent at {PORTAL} > your app > Bot."
INTERACTIONS_FIX = f"Clear Interactions Endpoint URL at {PORTAL} > your app > General Information."
CREATE_APP_HELP = f"""\
1. Open {PORTAL} and choose New Application.
2. Under Installation, set Install Link to None.
3. Under Bot, turn off Public Bot, turn on Message Content Intent, and save.
4. On the same page, choose Reset Token and copy the token.
Once the token is checked, you get the link that adds the bot to your server."""


def invite_link(application_id: int) -> str:
    return (
        f"https://discord.com/oauth2/authorize?client_id={application_id}"
        f"&scope={'+'.join(SCOPES)}&permissions={sum(PERMISSIONS.values())}"
    )
