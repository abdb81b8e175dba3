"""Keeps a file of secrets out of the repository in which it lies."""

import subprocess
from pathlib import Path

from bot.core.errors import SetupError

_GIT_SECONDS = 30


def keep_out_of_git(path: Path) -> None:
    """Through the repository's own list of exclusions, so that no tracked file changes. Blocks."""
    found = _git(path, "rev-parse", "--git-path", "info/exclude")
    if found is None or _is_ignored(path):
        return
    if _git(path, "ls-files", "--error-unmatch", "--", path.name) is not None:
        raise SetupError(f"Git tracks {path}, so tokens in it would be committed. Run: git rm --cached {path}")
    exclusions = path.parent / found.strip()
    exclusions.parent.mkdir(exist_ok=True)
    with exclusions.open("a") as file:
        file.write(f"\n{path.name}\n")
    if not _is_ignored(path):
        raise SetupError(f"A .gitignore has a ! line for {path.name}, so tokens in it would be committed. Remove it.")


def _is_ignored(path: Path) -> bool:
    return _git(path, "check-ignore", "--", path.name) is not None


def _git(path: Path, *words: str) -> str | None:
    """None if it fails, as it does outside a repository, or git is missing."""
    try:
        done = subprocess.run(["git", *words], cwd=path.parent, capture_output=True, timeout=_GIT_SECONDS)
    except (FileNotFoundError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout.decode(errors="surrogateescape")
