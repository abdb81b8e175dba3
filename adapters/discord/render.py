"""Posts as Discord messages. Only `Post.mentions` can ping, and a page that fits `LIMITS` fits Discord."""

import re
from collections.abc import Sequence
from typing import Any

import discord

from bot.chat.adapter import Limits, Rate
from bot.core.posts import Block, Button, Post

MAX_CONTENT = 2000
LIMITS = Limits(
    max_size=MAX_CONTENT - 200,
    rates={
        "send": Rate(1, 4, "thread"),
        "edit": Rate(1, 4, "thread"),
        "delete": Rate(1, 4, "thread"),
        "react": Rate(4, 1, "thread"),
        "read": Rate(10, 20),
        "reactions": Rate(10, 20),
        "whisper": Rate(1, 4),
    },
    card_interval=2,
    tables=False,
    stop_hint="Reply stop or use /stop to stop.",
)

_STYLES = {
    "default": discord.ButtonStyle.secondary,
    "primary": discord.ButtonStyle.primary,
    "danger": discord.ButtonStyle.danger,
}
# Discord reads a URL whole, so a backslash inside one would show.
_MARKUP = re.compile(r"(https?://[^\s<]+[^\s<.,:;\"')\]])|^([ \t]*\d+(?=\. )|[ \t]*(?=[#>+-]))|[\\*_~`|\[<]", re.M)
_FENCED = re.compile(
    r"^(?P<indent>[ \t]*+(?:(?:[-*+]|\d+[.)]) +)?)(?P<fence>`{3,}+|~{3,}+)(?P<info>[^\n`]*)\n"
    r"(?P<code>.*?)(?:^[ \t]*(?P=fence)[`~]*[ \t\r]*$|\Z)",
    re.M | re.S,
)
_UNSUPPORTED = re.compile(
    r"(?P<keep>\\.|(?P<ticks>`++)[^\n]+?(?<!`)(?P=ticks)(?!`))|(?P<stray>`+)|^#{4,6} +(?P<heading>[^\n`]+)$"
    r"|!\[(?P<alt>[^\[\]\n]*)\](?=\()|^(?P<rule>-{3,}|\*{3,}|_{3,})$|(?<=[-*] )\[(?P<task>[ xX])\](?= )",
    re.M,
)


def size(block: Block) -> int:
    return _length(_text(block)) + 1


def message(post: Post, guilds: Sequence[discord.Guild]) -> dict[str, Any]:
    """The arguments that sending and editing share."""
    content = "\n".join(map(_text, post.blocks))
    users, roles, line = list[discord.Object](), list[discord.Object](), ""
    for target in [discord.Object(id) for id in dict.fromkeys(post.mentions) if re.fullmatch(r"[0-9]{15,20}", id)]:
        role = next(filter(None, (guild.get_role(target.id) for guild in guilds)), None)
        mention = f"<@&{target.id}> " if role else f"<@{target.id}> "
        if not (role and role.is_default()) and _length(line + mention + content) <= MAX_CONTENT:
            (roles if role else users).append(target)
            line += mention
    return {
        "content": f"{line.strip()}\n{content}".strip(),
        "allowed_mentions": discord.AllowedMentions(everyone=False, users=users, roles=roles, replied_user=False),
        "view": _view(post.buttons),
    }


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
    if block.style == "plain":
        return _MARKUP.sub(lambda m: m[1] or (f"\\{m[0]}" if m[2] is None else f"{m[2]}\\"), block.text)
    if block.style == "verbatim":
        return _fence(block.text)
    text, done = "", 0
    for match in _FENCED.finditer(block.text):
        language = re.match(r"\s*([\w+.-]*)", match["info"], re.ASCII)
        text += _UNSUPPORTED.sub(_readable, block.text[done : match.start()]) + match["indent"]
        text += _fence(match["code"].removesuffix("\n"), language[1] if language else "")
        done = match.end()
    return (text + _UNSUPPORTED.sub(_readable, block.text[done:])).rstrip()


def _fence(code: str, language: str = "") -> str:
    # Any three backticks end a code block here, and nothing escapes them, so a zero-width space parts them.
    return f"```{language}\n" + re.sub("`(?=``)", "`\u200b", code) + "\n```"


def _readable(match: re.Match[str]) -> str:
    match match.lastgroup:
        case "stray":  # would pair with a later block's fence
            return "\\`" * len(match[0])
        case "heading":
            return f"**{match['heading'].replace('**', '').strip()}**"
        case "alt":
            return f"[{match['alt'] or 'image'}]"
        case "rule":
            return "─" * 12
        case "task":
            return "☐" if match["task"] == " " else "☑"
    return match[0]
