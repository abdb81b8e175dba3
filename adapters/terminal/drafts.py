"""Divides a reply that is being written into what can go into the scrollback, and the block that is still growing."""

import re

from bot.core.drafts import Delta
from bot.core.posts import Block

_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})")
_TAG = "<promise>"


class DraftPages:
    def __init__(self) -> None:
        self._kind = "text"
        self._lines: list[str] = []  # of the growing block
        self._line = ""  # that has not ended
        self._fence = ""  # of the code block that is open
        self._tool = ""
        self._text: list[str] = []
        self._last_text = ""

    @property
    def growing(self) -> list[str]:
        lines = [*self._lines, self._line] if self._lines or self._line else []
        return [*lines, f"Writing a call of {self._tool}…"] if self._tool else lines

    def add(self, delta: Delta) -> list[Block]:
        """The blocks that this completes."""
        blocks = self._finish_block(with_line=True) if delta.kind != self._kind else []
        self._kind = delta.kind
        self._tool = delta.text if delta.kind == "tool" else ""
        if delta.kind == "end":
            self._last_text, self._text = "".join(self._text), []
        elif delta.kind == "text":
            self._text.append(delta.text)
        if delta.kind in ("text", "reasoning"):
            *ended, self._line = (self._line + delta.text).split("\n")
            for line in ended:
                blocks += self._add_line(line)
        return blocks

    def has_shown(self, block: Block) -> bool:
        """Whether a post's block is the latest draft again. That is so at most once."""
        has_shown = block.style == "markdown" and self._last_text.partition(_TAG)[0].strip() == block.text.strip()
        if has_shown:
            self._last_text = ""
        return has_shown

    def _add_line(self, line: str) -> list[Block]:
        """A block ends where a line that is not indented follows an empty one, outside code."""
        begins_another = not self._fence and self._lines[-1:] == [""] and line[:1].strip()
        blocks = self._finish_block(with_line=False) if begins_another else []
        self._lines.append(line.rstrip())
        if fence := _FENCE.match(line):
            closes = self._fence and fence[1].startswith(self._fence) and not line[fence.end() :].strip()
            self._fence = "" if closes else self._fence or fence[1]
        return blocks

    def _finish_block(self, *, with_line: bool) -> list[Block]:
        text = "\n".join([*self._lines, self._line] if with_line else self._lines).strip("\n")
        self._lines, self._fence = [], ""
        if with_line:
            self._line = ""
        if self._kind == "text":
            text = text.partition(_TAG)[0]  # the question that a tag asks is posted
        return [Block("markdown" if self._kind == "text" else "plain", text)] if text.strip() else []
