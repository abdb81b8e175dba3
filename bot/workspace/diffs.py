"""The hunks of a unified diff, in bounded time. No I/O."""

from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

CONTEXT_LINES = 3
MAX_COMPARED_LINES = 5_000  # comparing is quadratic at worst, so a longer stretch is shown as replaced whole


class _Stretch(NamedTuple):
    kind: str
    old_start: int
    old_end: int
    new_start: int
    new_end: int


def hunks(old: list[str], new: list[str]) -> Iterator[str]:
    """Line by line. Lines keep their line ends, in the arguments too."""
    head = _skippable(old, new)
    tail = _skippable(reversed(old[head:]), reversed(new[head:]))
    old = old[head : len(old) - tail]
    new = new[head : len(new) - tail]
    for hunk in _compare(old, new):
        old_span = _span(head + hunk[0].old_start, head + hunk[-1].old_end)
        new_span = _span(head + hunk[0].new_start, head + hunk[-1].new_end)
        yield f"@@ -{old_span} +{new_span} @@\n"
        for stretch in hunk:
            old_lines = old[stretch.old_start : stretch.old_end]
            if stretch.kind == "equal":
                yield from _signed(" ", old_lines)
            else:
                yield from _signed("-", old_lines)
                yield from _signed("+", new[stretch.new_start : stretch.new_end])


def _skippable(old: Iterable[str], new: Iterable[str]) -> int:
    """How many lines at the start are the same in both, and not needed as context."""
    same = 0
    for old_line, new_line in zip(old, new, strict=False):
        if old_line != new_line:
            break
        same += 1
    return max(0, same - CONTEXT_LINES)


def _compare(old: list[str], new: list[str]) -> Iterator[Sequence[_Stretch]]:
    if len(old) * len(new) > MAX_COMPARED_LINES**2:
        yield [_Stretch("replace", old_start=0, old_end=len(old), new_start=0, new_end=len(new))]
        return
    for group in SequenceMatcher(None, old, new).get_grouped_opcodes(CONTEXT_LINES):
        yield [_Stretch(*opcode) for opcode in group]


def _signed(sign: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        ending = "" if line.endswith("\n") else "\n\\ No newline at end of file\n"
        yield sign + line + ending


def _span(start: int, end: int) -> str:
    """As a hunk's header gives it: lines count from 1, and an empty span is placed by the line before it."""
    first_line = start + 1 if end > start else start
    return f"{first_line},{end - start}"
