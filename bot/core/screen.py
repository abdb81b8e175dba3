"""What a terminal would show of a program's output: no colours, and only the last state of what it redrew."""

import re

_DECORATION = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@H-IL-~]"  # colours, modes, and moves to a place that only a screen of known size has
    r"|\x1b[\]P_][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # titles and links
    r"|\x1b(?![\[])[ -/]*[0-~]|\x07"
)
_MOVE = re.compile(r"\r(?!\n)|\x08|\x1b\[([0-9]{0,6})[0-9;?]*([A-GJK])")
_CONTROL = re.compile(r"[\r\x07\x08\x1b]")
_MAX_JUMP = 200  # columns, so that a few bytes cannot stand for a huge line
_FREE_BLANKS = 2**16  # beyond one for each character of the output


def without_decoration(output: str) -> str:
    return _DECORATION.sub("", output)


def as_shown(output: str) -> str:
    """The terminal is endlessly wide and long, and keeps what a program clears from the whole screen."""
    if not _CONTROL.search(output):
        return output
    output = without_decoration(output)
    screen = _Screen(blanks=len(output) + _FREE_BLANKS)
    position = 0
    for move in _MOVE.finditer(output):
        screen.write(output[position : move.start()])
        screen.move(move[2] or move[0], int(move[1] or 0))
        position = move.end()
    screen.write(output[position:])
    return screen.text()


class _Screen:
    def __init__(self, blanks: int) -> None:
        self._blanks = blanks  # that moves and erasing may still write, so that cost stays linear
        self._rows: list[str | list[str]] = [""]  # one becomes a list once the cursor works in it
        self._row = 0
        self._column = 0

    def text(self) -> str:
        return "\n".join(row if isinstance(row, str) else "".join(row).rstrip(" ") for row in self._rows)

    def write(self, text: str) -> None:
        first, *others = text.replace("\r\n", "\n").split("\n")
        self._put(first)
        for line in others:
            self._row += 1
            self._column = 0
            if self._row == len(self._rows):
                self._rows.append(line)
                self._column = len(line)
            else:
                self._put(line)

    def move(self, kind: str, number: int) -> None:
        steps = max(number, 1)
        if kind in "AF":
            self._row = max(0, self._row - steps)
        elif kind in "BE":
            self._row = min(len(self._rows) - 1, self._row + steps)
        if kind in "\rEF":
            self._column = 0
        elif kind in "\bD":
            self._column = max(0, self._column - steps)
        elif kind == "C":
            self._column += steps
        elif kind == "G":
            self._column = steps - 1
        elif kind == "K":
            self._erase_in_row(number)
        elif kind == "J" and number == 0:
            self._erase_in_row(0)
            del self._rows[self._row + 1 :]

    def _erase_in_row(self, which: int) -> None:
        """0 is from the cursor on, 1 is up to it, and 2 is all."""
        cells = self._cells()
        if which == 1 and self._column < len(cells) - 1:
            if self._can_afford(self._column + 1):
                cells[: self._column + 1] = " " * (self._column + 1)
        else:
            del cells[0 if which else self._column :]

    def _put(self, text: str) -> None:
        if text:
            cells = self._cells()
            if self._column > len(cells):
                gap = min(self._column - len(cells), _MAX_JUMP)
                cells += " " * (gap if self._can_afford(gap) else 1)
                self._column = len(cells)
            cells[self._column : self._column + len(text)] = text
            self._column += len(text)

    def _can_afford(self, blanks: int) -> bool:
        self._blanks -= blanks
        return self._blanks >= 0

    def _cells(self) -> list[str]:
        row = self._rows[self._row]
        if isinstance(row, str):
            row = self._rows[self._row] = list(row)
        return row
