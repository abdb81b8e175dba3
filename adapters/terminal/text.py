"""Posts as text that is safe to print, and the words that press their buttons."""

import re

from bot.core.posts import Block, Button, Post, plain

# Controls other than tab and newline, marks that reorder text, and halves of a character that cannot be encoded.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spells control characters out. Dropping them would hide part of an action from the person who approves it."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def buttons_by_word(post: Post) -> dict[str, Button]:
    """Options are left out because a number answers a question, and Stop because it is a command already."""
    words: dict[str, Button] = {}
    for button in post.buttons if post.kind != "question" else ():
        word = re.search(r"\w+", button.label.lower())
        if word and word[0] != "stop":
            words.setdefault(word[0], button)
    return words


def shown_blocks(post: Post) -> list[Block]:
    blocks = list(post.blocks)
    if post.file:
        blocks.append(plain(f"File {post.file.name}: {post.file.path}"))
    if words := buttons_by_word(post):
        blocks.append(plain("Type " + ", or ".join(f"/{word} for “{it.label}”" for word, it in words.items()) + "."))
    return [Block(block.style, printable(block.text)) for block in blocks]


def as_text(post: Post) -> str:
    return "\n".join(block.text for block in shown_blocks(post))
