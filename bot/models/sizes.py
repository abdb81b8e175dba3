"""Guesses how many tokens a request holds. Counting them would take as long as the rest of a step."""

from collections.abc import Iterable

from bot.core.text import text_of
from bot.models.base import Json

CHARS_PER_TOKEN = 3  # on the safe side, for code
_IMAGE_TOKENS = 1_600


def tokens_in(messages: Iterable[Json]) -> int:
    chars = 0
    images = 0
    for message in messages:
        chars += len(text_of(message))
        for call in message.get("tool_calls", ()):
            chars += len(call["function"]["arguments"])
        if isinstance(message["content"], list):  # one text part, and images after it
            images += len(message["content"]) - 1
    return chars // CHARS_PER_TOKEN + images * _IMAGE_TOKENS
