"""Turns a post into Block Kit. Only `Post.mentions` can ping, and no link is previewed."""

import re
from collections.abc import Iterator
from xml.sax.saxutils import escape

from markdown_it import MarkdownIt

from adapters.slack.api import Json
from bot.core.posts import Block, Button, Post

# Slack allows 12,000 characters of Markdown and about 13,200 in all; the rest is for button labels and mentions.
MAX_SIZE = 11_000
_BLOCK_COST = MAX_SIZE // 47  # so that whatever fits has at most 50 blocks, with the mentions and buttons
_NOTIFICATION_LENGTH = 200

_MARKDOWN = MarkdownIt("commonmark").disable("inline")
_SLACK_ID = re.compile(r"[UWS][A-Z0-9]{2,}")
_CODE_OR_BRACKET = re.compile(r"`[^`\n]*`|<")
_TOKEN_START = re.compile(r"<(?=[@#!]|[a-zA-Z]{1,20}:[^:])")
_BROADCAST = re.compile(r"(?<![\w/])@(?=(here|channel|everyone)\b)", re.IGNORECASE)
# Slack may turn each heading, rule and table into a block, and what follows it into another.
_OWN_BLOCK = re.compile(r"^ {0,3}(?:#{1,6} |[|:][|: ]*-[-|: ]*$|[-*_=][-*_=|: ]{2,}$)", re.MULTILINE)
_MAYBE_LINK = re.compile(r"://|\w\.[^\W\d]{2}|\]\(")


def size(block: Block) -> int:
    if len(block.text) > MAX_SIZE:  # too long however it is framed, so not worth parsing
        return len(block.text)
    length = count = 0
    for piece in _pieces(block):
        markdown = piece.style == "markdown"
        length += len((_disarmed(piece.text) if markdown else piece.text).encode("utf-16-le", "replace")) // 2
        count += 1 + (2 * len(_OWN_BLOCK.findall(piece.text)) if markdown else 0)
    return max(length, count * _BLOCK_COST)


def render(post: Post, *, editing: bool = False) -> Json:
    """The arguments that give a message its content."""
    mentions = [who for who in dict.fromkeys(post.mentions) if _SLACK_ID.fullmatch(who)]
    blocks = [_rich_text("section", [part for who in mentions for part in _mention(who)])] if mentions else []
    for block in post.blocks:
        if editing and block.style == "markdown" and _MAYBE_LINK.search(block.text):
            block = Block("plain", block.text)  # chat.update has no way to turn previews off
        blocks += [_block(piece) for piece in _pieces(block) if piece.text.strip()]
    if post.buttons:
        blocks.append({"type": "actions", "elements": [_button(*pair) for pair in enumerate(post.buttons)]})
    words = " ".join(block.text for block in post.blocks)[:_NOTIFICATION_LENGTH].split()
    summary = _quiet(escape(" ".join("(link)" if "://" in word or "www." in word else word for word in words)))
    pings = [f"<!subteam^{who}>" if who.startswith("S") else f"<@{who}>" for who in mentions]
    return {"text": " ".join([*pings, summary or "…"]), "blocks": blocks, "parse": "none"}


def _pieces(block: Block) -> Iterator[Block]:
    """Lifts out code blocks that escaping would alter, since Slack may show the escapes in them."""
    if block.style != "markdown" or _disarmed(block.text) == block.text:
        yield block
        return
    lines, done = re.split(r"\r\n?|\n", block.text), 0
    for token in _MARKDOWN.parse(block.text):
        if token.type in ("fence", "code_block") and token.map and _disarmed(token.content) != token.content:
            yield Block("markdown", "\n".join(lines[done : token.map[0]]))
            yield Block("verbatim", token.content.removesuffix("\n"))
            done = token.map[1]
    yield Block("markdown", "\n".join(lines[done:]))


def _block(block: Block) -> Json:
    if block.style == "markdown":
        return {"type": "markdown", "text": _disarmed(block.text)}
    return _rich_text("section" if block.style == "plain" else "preformatted", [{"type": "text", "text": block.text}])


def _disarmed(markdown: str) -> str:
    """`&` stays, as escaping it breaks URLs; `>` stays, as it marks quotes and closes nothing once `<` is gone."""
    return _quiet(_CODE_OR_BRACKET.sub(lambda m: "&lt;" if m[0] == "<" else _TOKEN_START.sub("&lt;", m[0]), markdown))


def _quiet(text: str) -> str:
    return _BROADCAST.sub("@\u2060", text)


def _rich_text(kind: str, elements: list[Json]) -> Json:
    return {"type": "rich_text", "elements": [{"type": f"rich_text_{kind}", "elements": elements}]}


def _mention(who: str) -> list[Json]:
    kind = "usergroup" if who.startswith("S") else "user"
    return [{"type": kind, f"{kind}_id": who}, {"type": "text", "text": " "}]


def _button(index: int, button: Button) -> Json:
    return {
        "type": "button",
        "action_id": f"button{index}",
        "text": {"type": "plain_text", "text": button.label, "emoji": False},
        "value": button.action,
        **({} if button.style == "default" else {"style": button.style}),
    }
