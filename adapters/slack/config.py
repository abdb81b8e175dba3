"""Slack's settings. A `SlackConfig` exists only if each of them is well formed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from bot.core.errors import SetupError

TOKENS = {
    "SLACK_BOT_TOKEN": "the xoxb- token under OAuth & Permissions on your app's page at api.slack.com/apps",
    "SLACK_APP_TOKEN": "an xapp- token with connections:write, made under Basic Information > App-Level Tokens",
}


@dataclass(frozen=True, slots=True)
class _Rule:
    pattern: str
    expected: str  # continues "Set it to ..."
    default: str = ""


_RULES = {
    "SLACK_BOT_TOKEN": _Rule(r"xoxb-[!-~]+", TOKENS["SLACK_BOT_TOKEN"]),
    "SLACK_APP_TOKEN": _Rule(r"(xapp-[!-~]+)?", TOKENS["SLACK_APP_TOKEN"]),
    "SLACK_SIGNING_SECRET": _Rule(r"\S*", "the Signing Secret under Basic Information"),
    "SLACK_API_URL": _Rule(
        r"https?://[\w.-]+(:\d{1,5})?(/\S*)?", "an http or https URL", default="https://slack.com/api/"
    ),
    "SLACK_HTTP_HOST": _Rule(r"\S+", "an address to listen on", default="127.0.0.1"),
    "SLACK_HTTP_PORT": _Rule(r"[0-9]{1,5}", "a port number", default="3000"),
    "SLACK_STOP_COMMAND": _Rule(r"/?[\w-]{1,31}", "the name of the app's stop command, such as /stop", default="/stop"),
    "SLACK_AGENT_STATUS": _Rule(r"(?i)true|false|yes|no|on|off|1|0", "true or false", default="false"),
}
SETTINGS = tuple(_RULES)


@dataclass(frozen=True, slots=True)
class SlackConfig:
    bot_token: str = field(repr=False)
    app_token: str = field(repr=False)  # empty in HTTP mode
    signing_secret: str = field(repr=False)
    api_url: str
    host: str
    port: int
    stop_command: str
    agent_status: bool


def read_config(env: Mapping[str, str]) -> SlackConfig:
    values = {name: env.get(name, "").strip() or rule.default for name, rule in _RULES.items()}
    if values["SLACK_BOT_TOKEN"].startswith("xapp-") and values["SLACK_APP_TOKEN"].startswith("xoxb-"):
        raise SetupError("SLACK_BOT_TOKEN and SLACK_APP_TOKEN are swapped. The bot token is the one that starts xoxb-.")
    for name, rule in _RULES.items():
        if not re.fullmatch(rule.pattern, values[name]):
            problem = "malformed" if values[name] else "not set"
            raise SetupError(f"{name} is {problem}. Set it to {rule.expected}.")
    if not (values["SLACK_APP_TOKEN"] or values["SLACK_SIGNING_SECRET"]):
        raise SetupError(
            f"SLACK_APP_TOKEN is not set. Set it to {TOKENS['SLACK_APP_TOKEN']}; "
            "or, for HTTP mode, set SLACK_SIGNING_SECRET."
        )
    return SlackConfig(
        bot_token=values["SLACK_BOT_TOKEN"],
        app_token=values["SLACK_APP_TOKEN"],
        signing_secret=values["SLACK_SIGNING_SECRET"],
        api_url=values["SLACK_API_URL"].rstrip("/") + "/",
        host=values["SLACK_HTTP_HOST"],
        port=int(values["SLACK_HTTP_PORT"]),
        stop_command="/" + values["SLACK_STOP_COMMAND"].lstrip("/").lower(),
        agent_status=values["SLACK_AGENT_STATUS"].lower() in ("true", "yes", "on", "1"),
    )
