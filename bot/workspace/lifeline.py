"""What a run's processes hang on, so that they die with the lease. `dead_mans_switch.py` holds the other end."""

import secrets
from dataclasses import dataclass, field
from pathlib import Path

from bot.workspace.base import WorkspaceError

_HAS_PROC = Path("/proc/self/fd").is_dir()


@dataclass(slots=True, eq=False)
class Lifeline:
    warden_pid: int  # it is not reaped while anything hangs on it, so the id stays its own
    is_cut: bool = False
    id: str = field(default_factory=lambda: secrets.token_hex(4))

    @property
    def wait_script(self) -> str:
        """A shell command that ends when the warden does."""
        if _HAS_PROC:
            return f"read -r nothing </proc/{self.warden_pid}/fd/1"
        return f"while ps -o stat= -p {self.warden_pid} | grep -qv Z; do sleep 0.2; done"


in_use: list[Lifeline] = []


def current_lifeline() -> Lifeline | None:
    """There is none on SQLite, whose lock cannot be lost."""
    return in_use[-1] if in_use else None


def lifeline_script() -> str:
    """For `supervised`, just before it starts a run's process."""
    lifeline = current_lifeline()
    if lifeline and lifeline.is_cut:
        raise WorkspaceError("Nothing can start, since this process has lost its lease.")
    return lifeline.wait_script if lifeline else ""
