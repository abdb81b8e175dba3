"""Tells one data folder from another, for processes that share a database and perhaps no disk."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from bot.core.errors import SetupError


def identity_of(data_dir: Path) -> str:
    """It is made at the first call, which blocks. A link appears whole or not at all, whoever else is making one."""
    link = data_dir / "identity"
    try:
        with suppress(FileExistsError):
            link.symlink_to(secrets.token_hex(8))
        return os.fspath(link.readlink())
    except OSError as error:
        raise SetupError(f"Cannot use {link}: {error.strerror}. Check STEERBOT_DATA_DIR.") from None
