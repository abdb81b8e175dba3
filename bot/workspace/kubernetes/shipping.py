"""The operator's own folders that a pod is given: skills, and an agent's seed. All calls block."""

import os
from collections.abc import Mapping
from pathlib import Path

from bot.workspace.base import NoSandbox
from bot.workspace.kubernetes.contract import Files

MAX_BYTES = 64 * 2**20


def files_in(folders: Mapping[str, Path]) -> Files:
    """Each folder's, under its name. A link inside a folder is followed only if it stays there, as in a mount."""
    files: Files = []
    size = 0
    for name, folder in folders.items():
        for path in folder.rglob("*"):
            if not path.is_file() or ".git" in path.relative_to(folder).parts:
                continue
            if not path.resolve().is_relative_to(folder.resolve()):
                continue
            size += path.stat().st_size
            if size > MAX_BYTES:
                raise NoSandbox(f"{folder} takes what a pod is given past {MAX_BYTES >> 20} MiB. Put it in the image.")
            files.append((str(name / path.relative_to(folder)), os.access(path, os.X_OK), path.read_bytes()))
    return files
