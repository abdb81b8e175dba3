"""Small shapes of text that people and models are both shown."""

import json
import unicodedata
from collections.abc import Sequence
from typing import Any

from bot.core.screen import without_decoration

_INVISIBLE = ("Cc", "Cf", "Cs", "Zl", "Zp")  # Unicode's categories


def brief(text: str, limit: int = 80) -> str:
    """One line of at most `limit` characters."""
    opening = text[: limit * 8]  # so that a huge text costs no more than a short one
    line = " ".join(opening.split())
    is_whole = len(line) <= limit and len(opening) == len(text)
    return line if is_whole else line[: limit - 1] + "…"


def head_and_tail(text: str, limit: int, gap: str = "", resume: str = "") -> str:
    """`resume` opens the tail, which begins in the middle of a line."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[… {len(text) - 2 * half:,} characters left out{gap} …]\n{resume}{text[-half:]}"


def last_line(output: str) -> str:
    """The last that says anything. Mask the output first."""
    lines = without_decoration(output[-4_000:]).strip().splitlines()
    return visible(brief(lines[-1], 100)) if lines else ""


def spelled_out(arguments: dict[str, Any]) -> str:
    """Text as it will be used, not JSON-escaped; a value's own lines are indented so that none passes for a key."""
    lines = []
    for name, value in arguments.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        lines.append(f"{name}: {text}".replace("\n", "\n    "))
    return "\n".join(lines) or "(no arguments)"


def text_of(message: dict[str, Any]) -> str:
    """Of a message in a history, where the text comes before any images."""
    content = message.get("content") or ""
    return content if isinstance(content, str) else str(content[0]["text"])


def quoted(text: str) -> str:
    """No line of the result can pass for a header of the engine's own."""
    return "\n".join(f"> {line}" for line in text.splitlines())


def visible(text: str) -> str:
    """Spells out characters that could hide or reorder part of what a person approves."""
    hidden = {char for char in set(text) if char not in "\n\t" and unicodedata.category(char) in _INVISIBLE}
    return text.translate({ord(char): char.encode("unicode_escape").decode() for char in hidden})


def in_a_line(names: Sequence[str], most: int | None = None) -> str:
    shown = names[:most]
    more = f" and {len(names) - len(shown)} more" if len(shown) < len(names) else ""
    return (", ".join(shown) or "none") + more


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{round(seconds / 3600, 1):g} h"


def dollars(cost: float, unpriced: bool = False) -> str:
    if unpriced and not cost:
        return "cost unknown"
    amount = f"${cost:.2f}" if cost >= 0.1 else f"${cost:.4f}"
    return f"{amount} and some unknown" if unpriced else amount
