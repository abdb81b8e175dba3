"""The Slack app that this adapter expects. `manifests/slack*.json` are copies of it."""

import json
from typing import Any, Literal
from urllib.parse import quote

from bot.core.commands import SHORTCUT_NAME

REQUIRED_SCOPES = ("chat:write", "users:read")  # the bot does not start without these
SCOPES = {
    "chat:write": "post and edit messages",
    "users:read": "tell members from guests and outsiders",
    "channels:history": "read messages in public channels",
    "groups:history": "read messages in private channels",
    "im:history": "read DMs",
    "channels:read": "list its public channels to catch up",
    "groups:read": "list its private channels to catch up",
    "im:read": "list its DMs to catch up",
    "reactions:read": "see approvals",
    "reactions:write": "add receipts",
    "commands": "take slash commands",
    "files:read": "read attached files",
    "files:write": "send files",
    "usergroups:read": "match user groups in the allow and approver lists",
}
# The bot works without these, so `steerbot doctor` only suggests them.
OPTIONAL_SCOPES = {
    "app_mentions:read": "hear a mention in a thread from before it was invited",
    "mpim:history": "read group DMs",
    "mpim:read": "list its group DMs to catch up",
}
OPTIONAL_EVENTS = ("app_mention", "message.mpim", "channel_left", "group_left")
SHORTCUT = {
    "name": SHORTCUT_NAME,
    "type": "message",
    "callback_id": "ask",
    "description": "Start a run on this message",
}
AGENT_SCOPES = {"assistant:write": "show Slack's own agent status"}
ADD_SCOPES = "Add them under OAuth & Permissions > Bot Token Scopes, then reinstall the app."
ENABLE_EVENTS = (
    "Slack turns an app's events off after an hour of failed deliveries. On the app's page at api.slack.com/apps, turn "
    "on Event Subscriptions, check that it lists the events in manifests/slack.json, and save. "
    "Stop any other program that uses the same app token."
)
EVENTS_PATH = "/slack/events"
_DESCRIPTION = "An AI agent that you can steer, approve and stop while it runs"


def manifest(variant: Literal["socket", "agent", "http"] = "socket") -> dict[str, Any]:
    scopes = [*SCOPES, *OPTIONAL_SCOPES]
    events = ["message.channels", "message.groups", "message.im", "reaction_added", *OPTIONAL_EVENTS]
    commands = [
        {"command": "/stop", "description": "Stop your run in this channel"},
        {"command": "/steerbot", "description": "Run a steerbot command", "usage_hint": "help"},
    ]
    features = {
        "bot_user": {"display_name": "steerbot", "always_online": True},
        "app_home": {"messages_tab_enabled": True, "messages_tab_read_only_enabled": False},
        "slash_commands": commands,
        "shortcuts": [SHORTCUT],
    }
    request_url = {}
    if variant == "agent":
        scopes += AGENT_SCOPES
        events.append("agent_session_stopped")
        features["agent_view"] = {"agent_description": _DESCRIPTION}
    if variant == "http":
        url = f"https://steerbot.example.com{EVENTS_PATH}"
        request_url = {"request_url": url}
        for command in commands:
            command["url"] = url
    return {
        "display_information": {"name": "steerbot", "description": _DESCRIPTION},
        "features": features,
        "oauth_config": {"scopes": {"bot": sorted(scopes)}},
        "settings": {
            "event_subscriptions": {"bot_events": events, **request_url},
            "interactivity": {"is_enabled": True, **request_url},
            "socket_mode_enabled": variant != "http",
        },
    }


def creation_link() -> str:
    encoded = quote(json.dumps(manifest(), separators=(",", ":")), safe="")
    return f"https://api.slack.com/apps?new_app=1&manifest_json={encoded}"
