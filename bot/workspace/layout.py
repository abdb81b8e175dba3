"""What the data folder holds for a workspace and a project. The names are stored, so they outlast a version."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Layout:
    data_dir: Path
    key: str  # the name of the workspace's folder
    group: str = "workspaces"

    @property
    def base(self) -> Path:
        return self.data_dir / self.group / self.key

    @property
    def files(self) -> Path:
        """Unused by a workspace that works in place."""
        return self.base / "files"

    @property
    def checkpoints(self) -> Path:
        return self.base / "checkpoints"

    @property
    def latest_checkpoint(self) -> Path:
        """Its stamps spare the next one from reading."""
        return self.checkpoints / "latest"

    @property
    def pack(self) -> Path:
        """The contents of its checkpoints. Whatever uses those holds a lock on it."""
        return self.checkpoints / "pack"

    @property
    def former_stamps(self) -> Path:
        """For files that were brought from another disk, the stamps by which the checkpoints know them."""
        return self.base / "former-stamps"

    @property
    def edition(self) -> Path:
        """The list of what the workspace got from its project."""
        return self.checkpoints / "edition"

    @property
    def folded_list(self) -> Path:
        """Exists while the files that it lists may be missing."""
        return self.checkpoints / "folded"

    @property
    def stale_index_file(self) -> Path:
        """Exists from when the bot writes the project's files until git has looked at them."""
        return self.base / "stale-index"

    @property
    def upstream(self) -> Path:
        """A link to the project's mirror."""
        return self.base / "upstream"

    def project_key(self) -> str:
        try:
            return self.upstream.readlink().parent.name
        except OSError:
            return ""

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
        """Exists once the workspace is made. Whatever uses the files holds a shared lock on it."""
        return self.base / "ready"

    def create(self, sandbox_name: str) -> None:
        self.make_folders()
        self.name_file.write_text(sandbox_name)

    def make_folders(self) -> None:
        for folder in (self.command_home, self.agent_home, self.tmp, self.blanks / "folder"):
            folder.mkdir(parents=True, exist_ok=True)
        (self.blanks / "file").touch()
        self.proxy_sockets.mkdir(0o300, exist_ok=True)  # not listable, so a command can find only its own


@dataclass(frozen=True, slots=True)
class ProjectLayout:
    data_dir: Path
    key: str

    @property
    def base(self) -> Path:
        return self.data_dir / "projects" / self.key

    @property
    def upstream(self) -> Path:
        """Holds the mirror. It is the only part that commands see, read-only."""
        return self.base / "upstream"

    @property
    def pack(self) -> Path:
        """The contents of every edition's files."""
        return self.base / "pack"

    @property
    def edition(self) -> Path:
        return self.base / "edition"

    @property
    def checkout_list(self) -> Path:
        return self.base / "checkout.list"

    @property
    def setup_list(self) -> Path:
        """What set-up changed."""
        return self.base / "setup.list"

    @property
    def checkout(self) -> Layout:
        return self._place("checkout")

    @property
    def build(self) -> Layout:
        """Where set-up runs."""
        return self._place("build")

    @property
    def spares(self) -> tuple[Layout, ...]:
        """Whole copies. A new thread takes one by renaming it."""
        return self._place("spare-1"), self._place("spare-2")

    @property
    def spare_draft(self) -> Layout:
        return self._place("spare-draft")

    @property
    def fetch_lock(self) -> Path:
        """Its time is that of the project's last use."""
        return self.base / "fetch.lock"

    @property
    def build_lock(self) -> Path:
        return self.base / "build.lock"

    @property
    def spare_lock(self) -> Path:
        return self.base / "spare.lock"

    def link_upstream(self, place: Layout) -> None:
        """By a relative path, so that the data folder can be moved."""
        place.base.mkdir(parents=True, exist_ok=True)
        to_data_dir = os.path.relpath(self.data_dir, place.base)
        with suppress(FileExistsError):
            place.upstream.symlink_to(to_data_dir / self.upstream.relative_to(self.data_dir))

    def _place(self, name: str) -> Layout:
        return Layout(self.data_dir, name, group=f"projects/{self.key}")
