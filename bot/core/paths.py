"""Paths in a workspace, as people type them when they protect one."""

import re
from collections.abc import Iterable

from bot.core.text import brief, visible

MAX_PATH_CHARS = 255
MAX_PROTECTED = 50
_ROOT = "/workspace/"  # as the agent names it
_WORD = re.compile(r"""`+([^`]+)`+|"([^"]+)"|'([^']+)'|“([^”]+)”|‘([^’]+)’|([^\s,]+)""")


def paths_in(text: str) -> list[str]:
    """Raises `ValueError`, as `workspace_path` does. A path with a space or a comma is quoted."""
    words = ("".join(groups) for groups in _WORD.findall(text))
    return list(dict.fromkeys(map(workspace_path, words)))


def workspace_path(typed: str) -> str:
    """From the workspace's root, in one spelling. Raises `ValueError`, whose message says what was expected."""
    shown = visible(brief(typed, 60))
    path = re.sub(r"/\*\*?$", "", f"{typed.strip()}/".removeprefix(_ROOT).removesuffix("/"))
    steps = [step for step in path.split("/") if step not in ("", ".")]
    if len(path.encode(errors="replace")) > MAX_PATH_CHARS or not path.isprintable():
        raise ValueError(f"expected a path of at most {MAX_PATH_CHARS} printable characters, not {shown}")
    if path.startswith(("/", "~/")) or ".." in steps or "\\" in path:
        raise ValueError(f"expected a path from the workspace's root, such as db/migrations, not {shown}")
    if not steps:
        raise ValueError("expected a file or folder inside the workspace, not the whole of it")
    if "*" in path or "?" in path:
        raise ValueError(f"expected the name of a file or folder, not a pattern such as {shown}")
    return "/".join(steps)


def covering(path: str, protected: Iterable[str]) -> list[str]:
    """Those that are this path, or a folder that holds it."""
    return [other for other in protected if f"{path}/".startswith(f"{other}/")]
