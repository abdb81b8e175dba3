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
_CODE_OR_MARKUP = re.compile(r"`[^`\n]*`|<|(?<!\w)!\[")
_TOKEN_START = re.compile(r"<(?=[@#!]|[a-zA-Z]{1,20}:[^:])")
_BROADCAST = re.compile(r"(?<![\w/])@(?=here|channel|everyone)", re.IGNORECASE)
_MAYBE_LINK = re.compile(r"://|\w\.[^\W\d]{2}|\]\(")


def size(block: Block) -> int:
    """An upper bound that needs no parsing, since a long answer is measured many times as it is split."""
    text = block.text
    length = len(text.encode("utf-16-le", "replace")) // 2
    if block.style != "markdown":
        return length + _BLOCK_COST
    fences = text.count("```") + text.count("~~~") if "<" in text else 0
    return length + 3 * text.count("<") + text.count("@") + _BLOCK_COST * (1 + fences)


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
    """Lifts out fenced code that holds a `<`, which Markdown could carry only as an entity."""
    if block.style != "markdown" or "<" not in block.text:
        yield block
        return
    lines, done = re.split(r"\r\n?|\n", block.text), 0
    for token in _MARKDOWN.parse(block.text):
        if token.type == "fence" and token.map and "<" in token.content:
            yield Block("markdown", "\n".join(lines[done : token.map[0]]))
            yield Block("verbatim", token.content.removesuffix("\n"))
            done = token.map[1]
    yield Block("markdown", "\n".join(lines[done:]))


def _block(block: Block) -> Json:
    if block.style == "markdown":
        return {"type": "markdown", "text": _quiet(_CODE_OR_MARKUP.sub(_disarm, block.text))}
    return _rich_text("section" if block.style == "plain" else "preformatted", [{"type": "text", "text": block.text}])


def _disarm(match: re.Match[str]) -> str:
    """`&` stays, as escaping it breaks URLs; `>` stays, as it marks quotes and closes nothing once `<` is gone."""
    return {"<": "&lt;", "![": "["}.get(match[0]) or _TOKEN_START.sub("&lt;", match[0])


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
