"""Asks ripgrep which files are worth searching. What is shown is then read through `Folder`, and masked, as ever."""

import asyncio
import os
import re
import shutil
from pathlib import Path

from bot.config.secrets import Masker
from bot.core.masking import Mask
from bot.workspace.helpers import View, can_confine, run_helper
from bot.workspace.survey import Survey

_MAX_EXCLUDED = 500  # a command line is bounded, and searching the others only costs time
_OPTIONS = ("--no-config", "--no-ignore", "--hidden", "--no-messages", "--crlf", "--null", "--files-with-matches")
# What ripgrep takes in another sense than Python does. What it does not take at all ends in an error.
_READ_OTHERWISE = re.compile(r"\\[<>nAZ]|\n|&&|--.*\]|~~|\[[^\]]*\[|\{,|\{[^\d]|\(\?(?![:i])")
_PLAIN = re.compile(r"[A-Za-z0-9_ |=:,/'\"<>-]*")
# A character of another encoding than UTF-8, which only Python would decode.
_FOREIGN_BYTES = r"(?-u:[\xc0-\xff][\x00-\x7f]|[\x00-\x7f][\x80-\xbf])"
_SPECIAL = re.compile(r"[\\.+*?()|\[\]{}^$]")


async def files_to_search(survey: Survey, pattern: str, *, ignore_case: bool, mask: Mask) -> set[str] | None:
    """Paths from the root, or None if any file may match."""
    program = await asyncio.to_thread(_program)
    if program is None or _READ_OTHERWISE.search(pattern):
        return None
    patterns = [f"(?i:{pattern})" if ignore_case else pattern]
    if not _PLAIN.fullmatch(pattern):
        patterns.append(_FOREIGN_BYTES)
    # Every file with a secret is chosen, or the choice would tell a right guess at one from a wrong one.
    secrets = mask.spellings if isinstance(mask, Masker) else ()
    patterns += {_SPECIAL.sub(r"\\\g<0>", max(secret.splitlines(), key=len)) for secret in secrets}
    excluded = [f"--glob=!/{folder}" for folder in survey.skipped_folders if re.fullmatch(r"[\w./@-]+", folder)]
    argv = [str(program), *_OPTIONS, "--glob=!.git", *excluded[:_MAX_EXCLUDED], "--file=-", f"./{survey.start}"]
    root = survey.files.root
    view = View([program, root], hidden=[root / path for path in survey.files.hidden])
    async with asyncio.timeout(survey.seconds_left()):
        code, output = await run_helper(argv, "\n".join(patterns).encode(errors="replace"), view, cwd=root)
    if code not in (0, 1):
        return None
    return set(os.fsdecode(b"\0" + output).replace("\0./", "\0").split("\0"))


def _program() -> Path | None:
    """Only if it can be confined, since a command could swap a folder for a link while ripgrep walks."""
    found = shutil.which("rg")
    return Path(found).resolve() if found and can_confine() else None
