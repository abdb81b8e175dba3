"""The words in Block Kit and in attachments, written in the markup of a message's own text."""

from typing import Any
from xml.sax.saxutils import escape

from adapters.slack.api import Json
from adapters.slack.files import attachment_of, is_on_slack
from bot.chat.payloads import Handler, Walk, nothing
from bot.core.inputs import Attachment
from bot.core.text import brief

_NOT_SHOWN = frozenset(
    {"style", "metadata", "confirm", "options", "option_groups", "icon", "preview", "files"}
    | {"list", "list_schema", "list_view", "schema"}  # how a list is laid out, as opposed to its records
)
_NO_PREVIEW = "[no preview available]"


def new_walk() -> Walk:
    return Walk(_HANDLERS, skipped=_NOT_SHOWN)


def objects(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def attachment_words(walk: Walk, attachment: Json) -> str:
    """Of an old-style attachment, an unfurl or a forwarded message."""
    blocks = objects(attachment.get("blocks"))
    for each in objects(attachment.get("message_blocks")):
        blocks += objects((each.get("message") or {}).get("blocks"))
    rest = {name: value for name, value in attachment.items() if name not in ("blocks", "message_blocks")}
    if is_message(attachment):
        rest.pop("footer", None)  # "Posted in #general"
    elif rest.get("image_url") and not rest.get("from_url"):  # an alert's graph, and not a page's illustration
        blocks.append({"type": "image", "block_id": "", "image_url": rest["image_url"], "alt_text": rest.get("title")})
    text = walk.fields(rest)
    words = "\n".join(filter(None, [text, *not_repeated(text, [walk.block(block) for block in blocks])]))
    fallback = str(attachment.get("fallback") or "")
    return words or fallback.replace(_NO_PREVIEW, "")


def is_message(attachment: Json) -> bool:
    return bool(attachment.get("is_share") or attachment.get("is_msg_unfurl"))


def not_repeated(text: str, parts: list[str]) -> list[str]:
    """Apps often give the same words twice, with different formatting."""
    said = _letters(text)
    return [part for part in dict.fromkeys(parts) if part and (not said or _letters(part) not in said)]


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text))


def _raw_text(walk: Walk, node: Json) -> str:
    """Unlike the rest of a payload, this is not escaped."""
    return escape(str(node.get("text") or node.get("value", "")))


def _inline(walk: Walk, node: Json) -> str:
    return walk.words(node.get("elements"), separator="")


def _code(walk: Walk, node: Json) -> str:
    return f"```\n{_inline(walk, node)}\n```"


def _list(walk: Walk, node: Json) -> str:
    items = [walk.words(item) for item in objects(node.get("elements"))]
    is_ordered = node.get("style") == "ordered"
    return "\n".join(f"{number}. {item}" if is_ordered else f"- {item}" for number, item in enumerate(items, 1))


def _link(walk: Walk, node: Json) -> str:
    label = walk.words(node.get("text")) or _raw_text(walk, {"text": node.get("text")})
    url = escape(str(node.get("url") or "")).replace("|", "%7C")
    return f"<{url}|{label}>" if url else label


def _button(walk: Walk, node: Json) -> str:
    return _link(walk, node) if node.get("url") else ""


def _table(walk: Walk, node: Json) -> str:
    rows = node.get("rows")
    if not isinstance(rows, list) or not all(isinstance(row, list) for row in rows):
        return walk.fields(node)
    lines = [str(node.get("caption") or "")]
    for row in rows:
        cells = [" ".join(walk.words(cell).split()) for cell in row]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(filter(None, lines))


def _image(walk: Walk, node: Json) -> str:
    description = str(node.get("alt_text") or "")
    hosted = node.get("slack_file") or {}
    url = str(hosted.get("url") or node.get("image_url") or "")
    if hosted.get("id") or is_on_slack(url):
        walk.files.append(Attachment(name=description or "image", url=url, size=0, id=hosted.get("id", "")))
    elif "block_id" in node:  # a picture in its own right, and not an icon beside a text
        walk.unreadable.append(f"the picture “{brief(description, 60)}”, which is not stored in Slack")
    return f"(picture: {escape(description)} <{escape(url)}>)" if "block_id" in node and url else ""


def _video(walk: Walk, node: Json) -> str:
    walk.unreadable.append("a video, apart from its title and description")
    return walk.fields(node)


def _file(walk: Walk, node: Json) -> str:
    file = node.get("file") or {"id": node.get("file_id"), "name": node.get("external_id")}
    add_files(walk, [file])
    return ""


def add_files(walk: Walk, files: Any) -> None:
    for file in objects(files):
        name = brief(str(file.get("name") or file.get("title") or "a file"), 60)
        if file.get("mode") in ("tombstone", "hidden_by_limit"):
            walk.unreadable.append("a file that was deleted, or that the workspace's plan hides")
        elif file.get("is_external") or not file.get("id"):
            url = file.get("external_url") or file.get("url_private")
            walk.unreadable.append(f"{name}, which is not stored in Slack" + (f" but at {url}" if url else ""))
        else:
            walk.files.append(attachment_of(file))


_HANDLERS: dict[str, Handler] = {
    "text": _raw_text,
    "raw_text": _raw_text,
    "raw_number": _raw_text,
    "markdown": _raw_text,
    "rich_text": lambda walk, node: walk.words(node.get("elements")),
    "rich_text_section": _inline,
    "rich_text_quote": lambda walk, node: f"&gt; {_inline(walk, node)}",
    "rich_text_preformatted": _code,
    "rich_text_list": _list,
    "link": _link,
    "user": lambda walk, node: f"<@{node.get('user_id')}>",
    "usergroup": lambda walk, node: f"<!subteam^{node.get('usergroup_id')}>",
    "channel": lambda walk, node: f"<#{node.get('channel_id')}>",
    "broadcast": lambda walk, node: f"<!{node.get('range')}>",
    "emoji": lambda walk, node: f":{node.get('name')}:",
    "date": lambda walk, node: escape(str(node.get("fallback") or node.get("timestamp", ""))),
    "table": _table,
    "data_table": _table,
    "image": _image,
    "video": _video,
    "file": _file,
    "button": _button,
    "actions": lambda walk, node: walk.words(node.get("elements")),
    "context": lambda walk, node: walk.words(node.get("elements"), separator=" "),
    "context_actions": nothing,
    "divider": nothing,
}
