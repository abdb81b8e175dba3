"""The folders that checkpoints, listings and searches leave out, since tools make them again."""

import os

from bot.workspace.base import SAVED

CACHES = {".venv", "node_modules", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox"}
# Folders of sources have these names too, so a cache is known by a file in it.
MARKED_CACHES = {"target": "CACHEDIR.TAG", "venv": "pyvenv.cfg"}


def is_cache(relative: str, parent: int) -> bool:
    name = relative.rpartition("/")[2]
    if "/.git/" in f"/{relative}":  # a branch may have a cache's name
        return False
    if name in MARKED_CACHES:
        return os.access(f"{name}/{MARKED_CACHES[name]}", os.F_OK, dir_fd=parent)
    return name in CACHES or relative == SAVED
