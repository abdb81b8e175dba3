"""Events and histories hold an image as a reference to a stored value, which is its data URL."""

from collections.abc import Iterable
from typing import Any

_SCHEME = "stored:"


def reference_to(key: str) -> str:
    return _SCHEME + key


def key_in(reference: str) -> str:
    return reference.removeprefix(_SCHEME)


def with_images(text: str, references: Iterable[str]) -> list[dict[str, Any]]:
    """The content of a message."""
    images = [{"type": "image_url", "image_url": {"url": reference}} for reference in references]
    return [{"type": "text", "text": text}, *images]
