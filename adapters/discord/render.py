"""Posts as Discord messages. Only `Post.mentions` can ping, and a page that fits `LIMITS` fits Discord."""

import re
from collections.abc import Sequence
from typing import Any

import discord

from adapters.discord.app import INTERACTIONS_FIX
from adapters.discord.ids import is_snowflake
from bot.chat.adapter import Limits, Rate
from bot.core.posts import Block, Button, Post

MAX_CONTENT = 2000
# One is left unused: discord.py sleeps to the window's end before it returns from the request that takes the last.
_FIVE_IN_FIVE_SECONDS = Rate(per_second=1, burst=4, shared_by="thread", quota=4, window=5.1)
LIMITS = Limits(
    max_size=MAX_CONTENT - 200,  # the rest is for mentions
    rates={
        "send": _FIVE_IN_FIVE_SECONDS,
        "edit": _FIVE_IN_FIVE_SECONDS,
        "delete": _FIVE_IN_FIVE_SECONDS,
        "react": Rate(per_second=3.5, burst=1, shared_by="thread"),
        "read": Rate(per_second=10, burst=5),  # each may take three requests
        "reactions": Rate(per_second=10, burst=20),
        "whisper": Rate(per_second=1, burst=4),
        "status": Rate(per_second=5, burst=10),  # of the 50 a second that all requests share
    },
    card_interval=2,
    tables=False,
    stop_hint="Reply stop or use /stop to stop.",
    deaf_hint="Give the bot's role View Channels there, and stop any other program that uses the same token.",
    click_hint=INTERACTIONS_FIX,
    max_files=10,
    has_indicator=True,
    activity_seconds=8,  # Discord shows typing for 10
    sees_gaps=True,
    has_private_threads=True,
)

_STYLES = {
    "default": discord.ButtonStyle.secondary,
    "primary": discord.ButtonStyle.primary,
    "danger": discord.ButtonStyle.danger,
}
_MARKUP = re.compile(
    r"(?P<url>https?://[^\s<]+[^\s<.,:;\"')\]])"
    r"|^(?P<before_marker>[ \t]*\d+(?=\. )|[ \t]*(?=[#>+-]))"  # of a list item, a heading or a quote
    r"|[\\*_~`|\[<]",
    re.M,
)
_FENCED = re.compile(
    r"^(?P<indent>[ \t]*+(?:(?:[-*+]|\d+[.)]) +)?)(?P<fence>`{3,}+|~{3,}+)(?P<info>[^\n`]*)\n"
    r"(?P<code>.*?)(?:^[ \t]*(?P=fence)[`~]*[ \t\r]*$|\Z)",
    re.M | re.S,
)
# Markdown that Discord does not render, apart from the first line, which skips escapes and code spans.
_UNSUPPORTED = re.compile(
    r"(?P<keep>\\.|(?P<ticks>`++)[^\n]+?(?<!`)(?P=ticks)(?!`))"
    r"|(?P<stray>`+)"
    r"|^#{4,6} +(?P<heading>[^\n`]+)$"
    r"|!\[(?P<alt>[^\[\]\n]*)\](?=\()"
    r"|^(?P<rule>-{3,}|\*{3,}|_{3,})$"
    r"|(?<=[-*] )\[(?P<task>[ xX])\](?= )",
    re.M,
)
_LANGUAGE = re.compile(r"[\w+.-]+", re.ASCII)


def size(block: Block) -> int:
    return _length(_text(block)) + len("\n")


def message(post: Post, guilds: Sequence[discord.Guild]) -> dict[str, Any]:
    """The arguments that sending and editing share."""
    content = "\n".join(map(_text, post.blocks))
    users: list[discord.Object] = []
    roles: list[discord.Object] = []
    pings = ""
    for target_id in filter(is_snowflake, dict.fromkeys(post.mentions)):
        role = _find_role(int(target_id), guilds)
        ping = f"<@&{target_id}> " if role else f"<@{target_id}> "
        is_everyone = role is not None and role.is_default()
        if is_everyone or _length(pings + ping + content) > MAX_CONTENT:
            continue
        pings += ping
        allowed = roles if role else users
        allowed.append(discord.Object(target_id))
    return {
        "content": f"{pings.strip()}\n{content}".strip(),
        "allowed_mentions": discord.AllowedMentions(everyone=False, users=users, roles=roles, replied_user=False),
        "view": _view(post.buttons),
    }


def _find_role(role_id: int, guilds: Sequence[discord.Guild]) -> discord.Role | None:
    for guild in guilds:
        if role := guild.get_role(role_id):
            return role
    return None


def _view(buttons: Sequence[Button]) -> discord.ui.View:
    view = discord.ui.View(timeout=None)
    for button in buttons:
        view.add_item(discord.ui.Button(label=button.label, custom_id=button.action, style=_STYLES[button.style]))
    view.stop()  # so that discord.py does not keep it: clicks are matched by custom_id, which outlives the process
    return view


def _length(text: str) -> int:
    """In UTF-16 units, the larger of the two ways to count."""
    return len(text.encode("utf-16-le", "replace")) // 2


def _text(block: Block) -> str:
    if block.style in ("plain", "linked"):  # Discord links any URL
        return _MARKUP.sub(_escape, block.text)
    if block.style == "verbatim":
        return _fence(block.text)
    return _markdown(block.text)


def _escape(markup: re.Match[str]) -> str:
    if markup["url"]:  # Discord reads a URL whole, so a backslash inside one would show
        return markup[0]
    if markup["before_marker"] is not None:
        return markup[0] + "\\"
    return "\\" + markup[0]


def _markdown(source: str) -> str:
    text = ""
    position = 0
    for fenced in _FENCED.finditer(source):
        prose = source[position : fenced.start()]
        code = fenced["code"].removesuffix("\n")
        language = _LANGUAGE.match(fenced["info"].lstrip())
        text += _UNSUPPORTED.sub(_readable, prose)
        text += fenced["indent"] + _fence(code, language[0] if language else "")
        position = fenced.end()
    text += _UNSUPPORTED.sub(_readable, source[position:])
    return text.rstrip()


def _fence(code: str, language: str = "") -> str:
    # Any three backticks end a code block here, and nothing escapes them, so a zero-width space parts them.
    parted = re.sub("`(?=``)", "`\u200b", code)
    return f"```{language}\n{parted}\n```"


def _readable(found: re.Match[str]) -> str:
    match found.lastgroup:
        case "stray":  # would pair with a later block's fence
            return "\\`" * len(found[0])
        case "heading":
            return f"**{found['heading'].replace('**', '').strip()}**"
        case "alt":
            return f"[{found['alt'] or 'image'}]"
        case "rule":
            return "─" * 12
        case "task":
            return "☐" if found["task"] == " " else "☑"
    return found[0]
