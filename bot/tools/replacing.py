"""Applies a call's edits to a file's bytes, all of them or none, and keeps the file's form. No I/O."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from bot.tools.base import ToolError
from bot.workspace.encodings import Form, declared_in, form_of, is_binary

MAX_FILE_BYTES = 64 * 2**20
_MATCHES_TRACKED = 20  # of one edit


@dataclass(frozen=True, slots=True)
class Replacement:
    old: str
    new: str
    everywhere: bool = False


@dataclass(frozen=True, slots=True)
class Edited:
    data: bytes
    text: str
    matches: int
    spans: list[tuple[int, int]]  # of the new text, in order


class NoMatch(Exception):
    """Finding the nearest text takes time, which is not spent while the file is held."""

    def __init__(self, index: int, text: str) -> None:
        self.index = index
        self.text = text  # as the earlier edits left it


def apply_edits(data: bytes, edits: Sequence[Replacement], path: str) -> Edited:
    form = form_of(data)
    text = _decoded(data, form, path)
    matches = 0
    spans: list[tuple[int, int]] = []
    for index, edit in enumerate(edits):
        edit = _with_the_files_line_ends(edit, text)
        found = text.count(edit.old)
        if not found:
            raise NoMatch(index, text)
        starts = [match.start() for match in islice(re.finditer(re.escape(edit.old), text), _MATCHES_TRACKED)]
        if found == 1 and not edit.everywhere and (overlapping := text.find(edit.old, starts[0] + 1)) >= 0:
            found, starts = 2, [*starts, overlapping]
        if found > 1 and not edit.everywhere:
            lines = ", ".join(str(text.count("\n", 0, start) + 1) for start in starts[:10])
            raise ToolError(
                f"{which(index, len(edits))} is in {path} {found} times, at lines {lines}. Nothing was changed. "
                "Add lines around it, or set replace_all."
            )
        if len(text) + found * (len(edit.new) - len(edit.old)) > MAX_FILE_BYTES:
            raise ToolError(f"That would make {path} larger than {MAX_FILE_BYTES >> 20} MiB.")
        _require_fit(edit.new, form, path)
        text = text.replace(edit.old, edit.new)
        matches += found
        spans = _spans_after(spans, starts, edit)
    return Edited(_encoded(text, form, path), text, matches, spans)


def in_the_form_of(old: bytes, content: str, path: str) -> bytes:
    """The bytes of a file that replaces `old`, which is empty if there is none."""
    plain = content.encode(errors="replace")
    if is_binary(old):
        return plain
    before = form_of(old)
    if _has_only_crlf(before.show(old)) and not content.startswith("#!"):
        content = _with_crlf(content)
    form = Form() if before.is_declared else before
    declared = declared_in(plain)
    if declared and not before.mark and (before.is_declared or declared != declared_in(old)):
        form = Form(declared)
    _require_fit(content, form, path)
    return form.encode(content.removeprefix("\ufeff") if form.mark else content)


def which(index: int, count: int) -> str:
    return "`old`" if count == 1 else f"`old` of edit {index + 1}"


def _decoded(data: bytes, form: Form, path: str) -> str:
    try:
        text = form.decode(data)
        if not is_binary(data) and form.encode(text) == data:
            return text
    except UnicodeError:
        pass
    raise ToolError(f"{path} is not text that can be edited without damage. Change it with a program, in the shell.")


def _encoded(text: str, form: Form, path: str) -> bytes:
    """An edit may change the encoding that the text declares, and the bytes must then follow."""
    if form.is_declared:
        form = Form(declared_in(text[:1024].encode(errors="replace")) or "utf-8")
        _require_fit(text, form, path)
    return form.encode(text)


def _require_fit(new: str, form: Form, path: str) -> None:
    try:
        new.encode(form.encoding if form.is_known else "ascii")
    except UnicodeEncodeError as error:
        problem = f"in {form.encoding}, which has no" if form.is_known else "in an unknown encoding, so it cannot take"
        raise ToolError(
            f"Nothing was changed: {path} is {problem} {new[error.start]!a}. "
            "Use an escape or another character, or first convert the whole file with iconv."
        ) from None


def _with_the_files_line_ends(edit: Replacement, text: str) -> Replacement:
    """Models write bare line feeds whatever the file has."""
    if "\r\n" in text and (_has_only_crlf(text) or edit.old not in text):
        return replace(edit, old=_with_crlf(edit.old), new=_with_crlf(edit.new))
    return edit


def _has_only_crlf(text: str) -> bool:
    return 0 < text.count("\r\n") == text.count("\n")


def _with_crlf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\n", "\r\n")


def _spans_after(earlier: list[tuple[int, int]], starts: list[int], edit: Replacement) -> list[tuple[int, int]]:
    growth = len(edit.new) - len(edit.old)

    def moved(position: int) -> int:
        return max(0, position + growth * sum(start < position for start in starts))

    added = [(moved(start), moved(start) + len(edit.new)) for start in starts]
    return sorted([*((moved(start), moved(end)) for start, end in earlier), *added])
