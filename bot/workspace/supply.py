"""What a workspace needs of projects, whether they are prepared on its own disk or on the bot's."""

from typing import Any, Protocol

from bot.workspace.base import WorkspaceSpec
from bot.workspace.layout import Layout, ProjectLayout


class Project(Protocol):
    """Times are those of `time.monotonic`. What it gives is at least as fresh as `since`, if upstream answers."""

    @property
    def layout(self) -> ProjectLayout: ...

    async def facts(self, since: float) -> dict[str, Any]:
        """Those of a recent edition."""

    async def copy_to(self, place: Layout, since: float) -> None:
        """Replaces all that `place` holds with the project as upstream has it."""

    async def fetch_for_thread(self) -> None:
        """Brings the mirror up to date, or raises `GitError`."""


class Supply(Protocol):
    def get(self, spec: WorkspaceSpec, key: str = "") -> Project:
        """`key` is that of the project from which a thread was copied, whose settings may have changed since."""
