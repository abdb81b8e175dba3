"""Keeps a thread's images, and reads those of a history back for one request."""

from collections.abc import Sequence
from typing import Any

from bot.core.images import key_in, reference_to
from bot.core.inputs import ThreadRef
from bot.core.trimming import Message
from bot.store.journal import Journal, ValueLost

MAX_REQUEST_BYTES = 32 * 2**20  # of images; providers refuse requests of about this size
_TOO_MANY = "[An image was here. Newer ones took its room in this request; its file is still in the workspace.]"
_LOST = "[An image was here, but the bot's stored copy is gone. Ask for it again if you need it.]"


class Images:
    def __init__(self, journal: Journal, thread: ThreadRef) -> None:
        self._journal = journal
        self._thread = thread

    async def save(self, data_url: str) -> str:
        """Returns the reference for an event. A mask finds no secret in base64, and could only damage the image."""
        return reference_to(await self._journal.save_value(self._thread, data_url.encode()))

    async def urls(self, references: Sequence[str]) -> tuple[str, ...]:
        """Raises `ValueLost`."""
        return tuple([(await self._journal.value(self._thread, key_in(each))).decode() for each in references])

    async def put_into(self, history: Sequence[Message]) -> list[Message]:
        """A copy with data URLs for the newest images that fit, and a note for each of the others."""
        room = MAX_REQUEST_BYTES
        messages = [_with_own_parts(message) for message in history]
        lists = [message["content"] for message in messages if isinstance(message["content"], list)]
        images = [part for parts in lists for part in parts if part["type"] == "image_url"]
        for part in reversed(images):
            reference = part.pop("image_url")["url"]
            try:
                data = await self._journal.value(self._thread, key_in(reference)) if room > 0 else b""
            except ValueLost:
                part.update(type="text", text=_LOST)
                continue
            room -= len(data)
            part.update({"image_url": {"url": data.decode()}} if room > 0 else {"type": "text", "text": _TOO_MANY})
        return messages


def _with_own_parts(message: Message) -> Message:
    content: Any = message["content"]
    return message | {"content": [dict(part) for part in content]} if isinstance(content, list) else message
