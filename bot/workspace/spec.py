"""What a workspace is asked to be, and how it says that it cannot."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bot.core.errors import SteerbotError

SAVED = ".steerbot"  # the workspace's folder of attachments and long outputs


class WorkspaceError(SteerbotError):
    """A file, command or checkpoint of a workspace could not be had."""


@dataclass(frozen=True, slots=True)
class WorkspaceSpec:
    project: str = field(default="", repr=False)  # a git path or URL, which may hold a token
    setup: str = ""
    credentials: Mapping[str, str] = field(default_factory=dict, repr=False)  # only for `outside` commands
    git_name: str = "steerbot"
    git_email: str = "steerbot@localhost"
    in_place: Path | None = None  # work in this folder, not in one of the thread's own
    protected: tuple[Path, ...] = ()  # visible, read-only
    hidden: tuple[Path, ...] = ()  # unreadable
    name: str = ""  # the sandbox's stable name, if not derived from the thread
