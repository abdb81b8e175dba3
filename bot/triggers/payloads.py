"""Reads a webhook's body, which may be anything."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote_to_bytes

from bot.core.firings import Report
from bot.core.masking import Mask, masked
from bot.core.text import brief, visible
from bot.triggers.events import Event
from bot.triggers.signatures import delivery_id
from bot.triggers.trigger import digest

# Where well-known senders say what happened, for the line that people see.
_HEADLINE_FIELDS = ("status", "action", "title", "commonLabels.alertname", "pull_request.title", "issue.title")


def event_in(name: str, key: str, headers: Mapping[str, str], body: bytes, mask: Mask) -> Event:
    """`key` is the path of the field that names its subject."""
    text = text_of(body)
    payload = parsed(text)
    if payload is not None:  # without the escapes that would hide a secret from the mask
        text = json.dumps(payload, ensure_ascii=False)
    subject = masked(field(payload, key), mask) if key else ""
    said = " ".join(filter(None, (field(payload, path) for path in _HEADLINE_FIELDS))) or subject or text
    headline = f"🔔 {name}: {visible(brief(masked(said, mask), 150)) or 'an empty webhook'}"
    report = Report(f"the webhook {name}", headline, masked(text, mask) or "(empty)")
    id = delivery_id(headers)
    return Event(digest(id) if id else hashlib.sha256(body).hexdigest()[:32], report, bool(id), subject)


def text_of(body: bytes) -> str:
    if body.startswith(b"payload=%7B"):  # GitHub's default, which wraps the JSON in a form
        body = unquote_to_bytes(body.removeprefix(b"payload=").replace(b"+", b" "))
    return body.decode("utf-8-sig", errors="replace")


def parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def field(payload: Any, path: str) -> str:
    """At a path such as `alerts.0.fingerprint`; "" if there is nothing."""
    value = payload
    for step in (
        [path] if isinstance(payload, dict) and path in payload else path.removeprefix("$").strip(".").split(".")
    ):
        if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        elif isinstance(value, dict):
            value = value.get(step)
        else:
            return ""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)


def repository_in(body: bytes) -> str:
    """Of a forge's webhook."""
    payload = parsed(text_of(body))
    return field(payload, "repository.full_name") or field(payload, "project.path_with_namespace")
