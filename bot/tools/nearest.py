"""For an edit that matched nothing: the lines that are most like it, and how they differ. No I/O."""

import re
import unicodedata
from collections import Counter
from difflib import SequenceMatcher
from itertools import islice

_MAX_SEARCHED_CHARS = 2_000_000
_MAX_COMPARED_CHARS = 1_500  # comparing takes the square of this
_CANDIDATES = 5
_LEAST_LIKENESS = 0.5
_DIFFERENCES_SHOWN = 3
_WORD = re.compile(r"\w+|[^\w\s]")


def nearest_lines(lines: list[str], old: str) -> range | None:
    """Their indexes."""
    wanted = Counter(_WORD.findall(old.casefold()))
    height = old.strip("\r\n").count("\n") + 1
    window: Counter[str] = Counter()
    words_by_line: list[list[str]] = []
    scores: list[tuple[float, int]] = []
    shared = size = searched = 0
    for index, line in enumerate(lines):
        words_by_line.append(_WORD.findall(line[:_MAX_COMPARED_CHARS].casefold()))
        for word in words_by_line[index]:
            window[word] += 1
            shared += window[word] <= wanted.get(word, 0)
            size += 1
        for word in words_by_line[index - height] if index >= height else ():
            shared -= window[word] <= wanted.get(word, 0)
            window[word] -= 1
            size -= 1
        scores.append((-shared / (size + wanted.total() + 1), max(0, index - height + 1)))
        if (searched := searched + len(line) + 1) > _MAX_SEARCHED_CHARS:
            break
    windows = [range(first, min(first + height, len(lines))) for _, first in sorted(scores)[:_CANDIDATES]]
    likeness = {each: _likeness(old, "\n".join(lines[each.start : each.stop])) for each in windows}
    return next((each for each in windows if likeness[each] == max(_LEAST_LIKENESS, *likeness.values())), None)


def differences(old: str, found: str) -> list[str]:
    """`old` may begin and end in the middle of the lines that were `found`."""
    old = old.replace("\r\n", "\n").strip("\n")
    if [line.strip() for line in old.split("\n")] == [line.strip() for line in found.split("\n")]:
        return ["It differs only in the spaces or tabs at the start or end of lines."]
    opcodes = _matcher(old, found).get_opcodes()
    changed = (
        f"After {old[max(0, start - 15) : start]!r} you wrote {_spelled(old[start:end])}, "
        f"and the file has {_spelled(found[its_start:its_end])}."
        for kind, start, end, its_start, its_end in opcodes
        if kind != "equal" and not (kind == "insert" and start in (0, len(old)))
    )
    return list(islice(changed, _DIFFERENCES_SHOWN))


def _matcher(old: str, found: str) -> SequenceMatcher[str]:
    return SequenceMatcher(None, old[:_MAX_COMPARED_CHARS], found[:_MAX_COMPARED_CHARS], autojunk=False)


def _likeness(old: str, found: str) -> float:
    """The share of `old` that is there, whatever the spacing."""
    old, found = " ".join(old.split())[:_MAX_COMPARED_CHARS], " ".join(found.split())
    blocks = _matcher(old, found).get_matching_blocks()
    return sum(block.size for block in blocks if block.size > 1) / max(len(old), 1)


def _spelled(text: str) -> str:
    """With the names of characters that look like others."""
    if not text:
        return "nothing"
    unusual = islice((char for char in dict.fromkeys(text[:40]) if not char.isascii()), 3)
    names = ", ".join(f"U+{ord(char):04X} {unicodedata.name(char, '')}".strip() for char in unusual)
    return f"{text[:40]!r} ({names})" if names else repr(text[:40])
