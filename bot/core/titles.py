"""A short name for a thread, made from the message that opens it."""

import re

from bot.core.commands import parse_command
from bot.core.inputs import Message

_MAX_CHARS = 60
_CODE_BLOCK = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_URL = re.compile(r"https?://(?:[^\s/@]*@)?(?:www\.)?([^\s/?#)]+)[^\s)]*")
_MARKS = re.compile(r"^[#>*\- ]+|[`*~|]+")
_SENTENCE_END = re.compile(r"(?<![. ]\w)[.:]\s|(?<=[?!])\s|[。：]")  # but not after "e.g."
_SHORTEST_SENTENCE = 15  # a greeting is no title


def title_of(message: Message) -> str:
    command = parse_command(message.text)
    own_words = command.text if command and command.is_for_the_model else message.text
    files = [file for quote in message.as_quotes() for file in quote.files]
    names = ["Voice note" if file.is_speech else file.name for file in files]
    titles = map(title_from, (own_words, *(quote.text for quote in message.quotes), *names))
    return next(filter(None, titles), "Task")


def title_from(text: str) -> str:
    """Its first sentence, without code or markup, and with each link as its host."""
    prose = _URL.sub(r"\1", _CODE_BLOCK.sub("\n", text[:2_000]))
    lines = [_MARKS.sub("", line).strip() for line in prose.splitlines()]
    opening = " ".join(" ".join(lines).split())
    if end := _SENTENCE_END.search(opening, _SHORTEST_SENTENCE):
        opening = opening[: end.start()]
    if len(opening) <= _MAX_CHARS:
        return opening
    cut = opening[:_MAX_CHARS]
    last_space = cut.rfind(" ", _MAX_CHARS // 2)
    return (cut[:last_space] if last_space > 0 else cut).rstrip(",;:") + "…"
