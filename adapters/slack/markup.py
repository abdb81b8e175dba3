"""Slack's escapes, mentions and links as plain text. Text is decoded exactly once."""

import re
from collections.abc import Mapping
from xml.sax.saxutils import unescape

USER_MENTION = re.compile(r"<@(\w+)")
_MARKUP = re.compile(r"<(?P<target>[^<>|]+)(?:\|(?P<label>[^<>]*))?>")  # a mention, a channel or a link


def decode(text: str, names: Mapping[str, str]) -> str:
    readable = _MARKUP.sub(lambda markup: _readable(markup["target"], markup["label"], names), text)
    return unescape(readable)


def _readable(target: str, label: str | None, names: Mapping[str, str]) -> str:
    sigil = target[0]
    rest = target[1:]
    if sigil == "@":
        return "@" + names.get(rest, label or rest)
    if sigil == "#":
        return "#" + (label or rest)
    if sigil == "!":  # !here, or with an argument: !subteam^ID, !date^...
        has_argument = "^" in rest
        return label if label and has_argument else "@" + rest.rpartition("^")[2]
    if label and target in (f"http://{label}", f"mailto:{label}", f"tel:{label}"):
        return label  # Slack linked what was typed, which may be a file name such as setup.py
    if label and label not in target:
        return f"{label} ({target})"
    return target
