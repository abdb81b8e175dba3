"""The Slack app that this adapter expects. `manifests/slack*.json` are copies of it."""

import json
from typing import Any, Literal
from urllib.parse import quote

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
AGENT_SCOPES = {"assistant:write": "show Slack's own agent status"}
ADD_SCOPES = "Add them under OAuth & Permissions > Bot Token Scopes, then reinstall the app."
EVENTS_PATH = "/slack/events"
_DESCRIPTION = "An AI agent that you can steer, approve and stop while it runs"


def manifest(variant: Literal["socket", "agent", "http"] = "socket") -> dict[str, Any]:
    scopes = list(SCOPES)
    events = ["message.channels", "message.groups", "message.im", "reaction_added"]
    commands = [
        {"command": "/stop", "description": "Stop your run in this channel"},
        {"command": "/steerbot", "description": "Run a steerbot command", "usage_hint": "help"},
    ]
    features = {
        "bot_user": {"display_name": "steerbot", "always_online": True},
        "app_home": {"messages_tab_enabled": True, "messages_tab_read_only_enabled": False},
        "slash_commands": commands,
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
