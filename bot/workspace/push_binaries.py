"""Looks into the pushed files that git takes for binary. One NUL would hide a script, or a secret, from the diff."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from bot.core.masking import Mask, masked_bytes
from bot.workspace.base import WorkspaceError

MAX_READ_BYTES = 2**26
MAX_SHOWN_BYTES = 2**20
_MOST_NULS = 1 / 4  # of a text's bytes
# No line of a file or of a commit's message can match, since git puts a sign or spaces before those.
_BINARY = re.compile(
    r"^diff --\w+ (?P<names>.*)\n(?:[a-z].*\n)*?index \S+\.\.(?P<id>\w+).*\n(?:.*mode .*\n)?Binary files ",
    re.MULTILINE,
)


def binaries_in(patches: str) -> dict[str, str]:
    """The name of each new content, by its id."""
    found = {}
    for section in re.split(r"^(?=diff --)", patches, flags=re.MULTILINE):
        match = _BINARY.match(section)
        if match and match["id"].strip("0"):  # zeros stand for a deleted file
            found[match["id"]] = match["names"].rpartition(" b/")[2]
    return found


def texts_among(binaries: Mapping[str, str], batch: Path, mask: Mask) -> Iterator[str]:
    """`batch` holds what `git cat-file --batch` said for them. It blocks, and raises if one holds a secret."""
    for name, data in zip(binaries.values(), _contents(batch), strict=True):
        if masked_bytes(data, mask) != data:
            raise WorkspaceError(f"{mask(name)} holds one of the bot's secrets. Leave it out.")
        if 0 < len(data) <= MAX_SHOWN_BYTES and _is_text(data):
            lines = data.decode(errors="backslashreplace").removesuffix("\n").split("\n")
            yield f"Git takes {name} for binary. All of it:\n" + "\n".join(f"+{line}" for line in lines)


def _contents(batch: Path) -> Iterator[bytes]:
    with batch.open("rb") as file:
        while header := file.readline():
            size = header.split()[-1]
            if not size.isdigit():
                raise WorkspaceError("One of its files is missing from it.")
            data = file.read(min(int(size), MAX_READ_BYTES))
            file.seek(int(size) - len(data) + 1, os.SEEK_CUR)
            yield data


def _is_text(data: bytes) -> bool:
    if data.startswith(b"#!"):
        return True
    with suppress(UnicodeDecodeError):
        return data.decode().count("\0") <= _MOST_NULS * len(data)
    return False
