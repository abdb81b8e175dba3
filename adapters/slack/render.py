"""Turns a post into Block Kit. Only `Post.mentions` can ping, and no link is previewed."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice, takewhile
from typing import TYPE_CHECKING
from xml.sax.saxutils import escape

from adapters.slack.api import Json
from bot.chat.markdown import may_have_table
from bot.core.posts import Block, Button, Post

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

# Slack allows 12,000 characters of Markdown and about 13,200 in all; the rest is for button labels and mentions.
MAX_SIZE = 11_000
_BLOCK_COST = MAX_SIZE // 47  # so that whatever fits has at most 50 blocks, with the mentions and buttons
_NOTIFICATION_LENGTH = 200
# A table may have 100 rows of 20 columns, and a message 10,000 characters in cells.
_ROW_COST = MAX_SIZE // 100 + 1
_MAX_COLUMNS = 20
_CELL_WEIGHT = MAX_SIZE / 10_000

_SLACK_ID = re.compile(r"[UWS][A-Z0-9]{2,}")
_CODE_OR_BRACKET = re.compile(r"`[^`\n]*`|<")
_TOKEN_START = re.compile(r"<(?=[@#]|!(?:here|channel|everyone|group|subteam|date)|[a-z]{1,20}:[^:])", re.IGNORECASE)
_BROADCAST = re.compile(r"(?<![\w/])@(?=(here|channel|everyone)\b)", re.IGNORECASE)
# Slack may turn each heading, rule and table into a block, and what follows it into another.
_OWN_BLOCK = re.compile(r"^ {0,3}(?:#{1,6} |[|:][|: ]*-[-|: ]*$|[-*_=][-*_=|: ]{2,}$)", re.MULTILINE)
_LINK_LINE = re.compile(r"^(https://\S+)$", re.MULTILINE)
_MAYBE_LINK = re.compile(r"://|\w\.[^\W\d]{2}|\]\(")


def size(block: Block) -> int:
    if len(block.text) > MAX_SIZE:  # too long however it is framed, so not worth parsing
        return len(block.text)
    length = 0
    slack_blocks = 0
    rows = 0
    for piece in _pieces(block):
        slack_blocks += 1
        if piece.style == "markdown":
            length += _utf16_length(_escape_markdown(piece.text))
            slack_blocks += 2 * len(_OWN_BLOCK.findall(piece.text))
            rows += _table_rows(piece.text)
        else:
            length += _utf16_length(piece.text)
    if rows:
        length = math.ceil(length * _CELL_WEIGHT)
    return max(length, slack_blocks * _BLOCK_COST, rows * _ROW_COST)


@cache
def _parser() -> "MarkdownIt":
    """Few posts need it, so a launch does not wait for it."""
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark").enable("table").disable("inline")


def _table_rows(markdown: str) -> int:
    return sum(token.type == "tr_open" for token in _parser().parse(markdown)) if may_have_table(markdown) else 0


def without_markup(text: str) -> str:
    """For a field that Slack may or may not parse."""
    return _without_broadcasts(_TOKEN_START.sub("<\u2060", text))


def render(post: Post, *, editing: bool = False) -> Json:
    """The arguments that give a message its content."""
    mentions = [who for who in dict.fromkeys(post.mentions) if _SLACK_ID.fullmatch(who)]
    blocks = [_mentions_block(mentions)] if mentions else []
    for block in post.blocks:
        if editing and block.style == "markdown" and _MAYBE_LINK.search(block.text):
            block = Block("plain", block.text)  # chat.update has no way to turn previews off
        blocks += [_block(piece) for piece in _pieces(block) if piece.text.strip()]
    if post.buttons:
        buttons = [_button(index, button) for index, button in enumerate(post.buttons)]
        blocks.append({"type": "actions", "elements": buttons})
    return {"text": _notification(post, mentions), "blocks": blocks, "parse": "none"}


def _notification(post: Post, mentions: Sequence[str]) -> str:
    """What a phone shows of the post: its pings and its opening words."""
    opening = " ".join(block.text for block in post.blocks)[:_NOTIFICATION_LENGTH]
    words = ["(link)" if "://" in word or "www." in word else word for word in opening.split()]
    summary = _without_broadcasts(escape(" ".join(words)))
    pings = [f"<!subteam^{who}>" if _is_group(who) else f"<@{who}>" for who in mentions]
    return " ".join([*pings, summary or "…"])


def _pieces(block: Block) -> Iterator[Block]:
    """Lifts out tables that are too wide for Slack, and code that escaping would alter: it may show the escapes."""
    if block.style != "markdown" or not (_needs_escaping(block.text) or may_have_table(block.text)):
        yield block
        return
    lines = re.split(r"\r\n?|\n", block.text)
    next_line = 0
    tokens = _parser().parse(block.text)
    for index, token in enumerate(tokens):
        if not token.map:
            continue
        start, end = token.map
        if token.type in ("fence", "code_block") and _needs_escaping(token.content):
            lifted = token.content.removesuffix("\n")
        elif token.type == "table_open" and _columns(tokens, index) > _MAX_COLUMNS:
            lifted = "\n".join(lines[start:end])
        else:
            continue
        yield Block("markdown", "\n".join(lines[next_line:start]))
        yield Block("verbatim", lifted)
        next_line = end
    yield Block("markdown", "\n".join(lines[next_line:]))


def _columns(tokens: Sequence["Token"], table: int) -> int:
    header = takewhile(lambda token: token.type != "thead_close", islice(tokens, table, None))
    return sum(token.type == "th_open" for token in header)


def _block(block: Block) -> Json:
    if block.style == "markdown":
        return {"type": "markdown", "text": _escape_markdown(block.text)}
    if block.style == "linked":
        pieces = filter(None, _LINK_LINE.split(block.text))
        return _rich_text("section", [_link_or_text(piece) for piece in pieces])
    kind = "section" if block.style == "plain" else "preformatted"
    return _rich_text(kind, [{"type": "text", "text": block.text}])


def _link_or_text(text: str) -> Json:
    return {"type": "link", "url": text} if _LINK_LINE.fullmatch(text) else {"type": "text", "text": text}


def _needs_escaping(markdown: str) -> bool:
    return _escape_markdown(markdown) != markdown


def _escape_markdown(markdown: str) -> str:
    """`&` stays, as escaping it breaks URLs; `>` stays, as it marks quotes and closes nothing once `<` is gone."""
    return _without_broadcasts(_CODE_OR_BRACKET.sub(_escape_brackets, markdown))


def _escape_brackets(found: re.Match[str]) -> str:
    if found[0] == "<":
        return "&lt;"
    # Slack may show an escape in a code span as it is, so there an invisible mark parts a mention or a link.
    return without_markup(found[0])


def _without_broadcasts(text: str) -> str:
    """An invisible word joiner after the @ keeps @here from pinging."""
    return _BROADCAST.sub("@\u2060", text)


def _utf16_length(text: str) -> int:
    return len(text.encode("utf-16-le", "replace")) // 2


def _rich_text(kind: str, elements: list[Json]) -> Json:
    return {"type": "rich_text", "elements": [{"type": f"rich_text_{kind}", "elements": elements}]}


def _is_group(who: str) -> bool:
    return who.startswith("S")


def _mentions_block(mentions: Sequence[str]) -> Json:
    elements = []
    for who in mentions:
        kind = "usergroup" if _is_group(who) else "user"
        elements.append({"type": kind, f"{kind}_id": who})
        elements.append({"type": "text", "text": " "})
    return _rich_text("section", elements)


def _button(index: int, button: Button) -> Json:
    element = {
        "type": "button",
        "action_id": f"button{index}",
        "text": {"type": "plain_text", "text": button.label, "emoji": False},
        "value": button.action,
    }
    if button.style != "default":
        element["style"] = button.style
    return element
