"""Cutting a text without leaving part of a secret, which no later masking would recognise. No I/O."""

import codecs

from bot.config.secrets import MASK
from bot.core.masking import Mask

MAX_SECRET_BYTES = 2**15  # how far past a cut to look for the rest of a secret


def excerpt(text: str, mask: Mask, *, before: str = "", after: str = "") -> str:
    """`text` masked as it would be in its place, between `before` and `after`."""
    before = before[-MAX_SECRET_BYTES:]
    after = after[:MAX_SECRET_BYTES]
    whole = before + text + after
    masked = mask(whole)
    if masked == whole:
        return text
    # Masked alone, a neighbour agrees with the masked whole up to any secret that it shares with `text`.
    masked_before = mask(before)
    masked_after = mask(after)
    start = _common_prefix_length(masked, masked_before)
    end = len(masked) - _common_prefix_length(masked[::-1], masked_after[::-1])
    # A long line of a secret is masked even alone, so a neighbour can agree with the shared secret's mask too.
    if masked.endswith(MASK, 0, start) and masked != masked_before + mask(text + after):
        start -= len(MASK)
    if masked.startswith(MASK, end) and masked != mask(before + text) + masked_after:
        end += len(MASK)
    return masked[start:end]


def head(text: str, length: int, mask: Mask) -> str:
    return excerpt(text[:length], mask, after=text[length:])


def tail(text: str, length: int, mask: Mask) -> str:
    return excerpt(text[-length:], mask, before=text[:-length])


def decode_head(data: bytes, length: int, mask: Mask) -> str:
    """The first `length` bytes as text. If there is more, `data` must hold `MAX_SECRET_BYTES` of it, or all."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    text = decoder.decode(data[:length], final=len(data) <= length)
    return excerpt(text, mask, after=decoder.decode(data[length:]))


def mask_keeping_lines(text: str, mask: Mask, *, before: str = "", after: str = "") -> str:
    """Every line keeps its number, though `mask` puts one word in the place of a secret of several lines."""
    whole = before + text + after

    def masked_lines(start: int, end: int) -> str:
        earlier = whole[max(0, start - MAX_SECRET_BYTES) : start]
        later = whole[end : end + MAX_SECRET_BYTES]
        masked = excerpt(whole[start:end], mask, before=earlier, after=later)
        lost_lines = whole.count("\n", start, end) - masked.count("\n")
        middle = _middle_line_start(whole, start, end) if lost_lines else None
        if middle is None:
            return masked + "\n" * lost_lines
        return masked_lines(start, middle) + masked_lines(middle, end)

    return text if mask(whole) == whole else masked_lines(len(before), len(before) + len(text))


def _middle_line_start(text: str, start: int, end: int) -> int | None:
    """Where a line begins near the middle of the span, or None if the span is one line."""
    middle = (start + end) // 2
    line_end = text.find("\n", middle, end - 1)
    if line_end < 0:
        line_end = text.rfind("\n", start, middle)
    return line_end + 1 if line_end >= 0 else None


def _common_prefix_length(first: str, second: str) -> int:
    if first.startswith(second):
        return len(second)
    length = 0
    for one, other in zip(first, second, strict=False):
        if one != other:
            break
        length += 1
    return length
