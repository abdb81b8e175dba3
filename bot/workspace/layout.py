"""What the data folder holds for one workspace. The names are stored, so they outlast a version."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Layout:
    data_dir: Path
    key: str  # the name of the workspace's folder

    @property
    def base(self) -> Path:
        return self.data_dir / "workspaces" / self.key

    @property
    def files(self) -> Path:
        """Unused by a workspace that works in place."""
        return self.base / "files"

    @property
    def checkpoints(self) -> Path:
        return self.base / "checkpoints"

    @property
    def command_home(self) -> Path:
        return self.base / "home"

    @property
    def agent_home(self) -> Path:
        return self.base / "agent"

    @property
    def tmp(self) -> Path:
        return self.base / "tmp"

    @property
    def blanks(self) -> Path:
        """Holds an empty `file` and `folder`, which are mounted over what is hidden."""
        return self.base / "blanks"

    @property
    def git_settings(self) -> Path:
        return self.base / "git"

    @property
    def proxy_sockets(self) -> Path:
        return self.base / "doors"

    @property
    def name_file(self) -> Path:
        """Holds the sandbox's name, for removing its container."""
        return self.base / "name"

    @property
    def ready_file(self) -> Path:
        """Exists once the project is cloned and set up."""
        return self.base / "ready"

    def create(self, sandbox_name: str) -> None:
        for folder in (self.command_home, self.agent_home, self.tmp, self.blanks / "folder"):
            folder.mkdir(parents=True, exist_ok=True)
        (self.blanks / "file").touch()
        self.name_file.write_text(sandbox_name)
        self.proxy_sockets.mkdir(0o300, exist_ok=True)  # not listable, so a command can find only its own
