"""The bot's copy of a project's history. Only the bot writes to it; threads borrow its objects and fetch from it."""

import asyncio
import hashlib
import os
import re
import string
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bot.concurrency import in_own_thread, uninterrupted
from bot.workspace.folder import remove_tree
from bot.workspace.project import HostGit

UPSTREAM = "/upstream"  # where commands see the mirror's folder
REPOSITORY = "repo.git"
SETTINGS = "config"  # for git in a sandbox
HEAD = "refs/upstream/head"
CONTACT_TIMEOUT = 30

_REFS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
# A thread may be borrowing an object that upstream has since dropped.
_KEEP_ALL = ("--config=gc.pruneExpire=never", "--config=gc.autoDetach=false", "--config=maintenance.autoDetach=false")


class UpstreamState(NamedTuple):
    digest: str  # of every branch and tag
    branch: str  # the default one; empty if the head is on none
    commit: str  # empty if there is none yet


class Mirror:
    def __init__(self, folder: Path, git: HostGit) -> None:
        self.repository = folder / REPOSITORY
        self.large_files = self.repository / "lfs"
        self._folder = folder
        self._draft = folder.with_name("cloning")
        self._git = git

    async def update(self) -> UpstreamState:
        """One process at a time. One that fails gives its space back."""
        try:
            return await self._update()
        except BaseException:
            await uninterrupted(in_own_thread(self._remove_leftovers))
            raise

    async def _update(self) -> UpstreamState:
        await uninterrupted(in_own_thread(self._remove_leftovers))
        if not await asyncio.to_thread(self.repository.exists):
            await self._clone()
        listed = await self._git(self.repository, "ls-remote", "--symref", "origin", "HEAD", timeout=CONTACT_TIMEOUT)
        has_head = re.search(r"^\w+\tHEAD$", listed, re.MULTILINE)
        branch = re.search(r"^ref: refs/heads/(\S+)\tHEAD$", listed, re.MULTILINE)
        refs = (*_REFS, f"+HEAD:{HEAD}") if has_head else _REFS
        await self._git(self.repository, "fetch", "--quiet", "--prune", "--update-shallow", "origin", *refs)
        await self._git(self.repository, "pack-refs", "--all")
        return await asyncio.to_thread(self._state, branch[1] if branch and has_head else "")

    async def fetch_large_files(self) -> None:
        """Those of the default branch in Git LFS. A thread's own git-lfs finds them here too."""
        await asyncio.to_thread(self._hide_logs)
        await self._git(self.repository, "lfs", "fetch", "origin", HEAD)

    def _hide_logs(self) -> None:
        """When git-lfs fails, it logs its environment with the token. Threads can read the mirror, but not there."""
        hidden = self._folder.with_name("lfs-logs")
        remove_tree(hidden)
        hidden.mkdir()
        logs = self.large_files / "logs"
        if not logs.is_symlink():
            self.large_files.mkdir(exist_ok=True)
            logs.symlink_to(os.path.relpath(hidden, self.large_files))

    def is_of(self, url: str) -> bool:
        """True too before it is made. It blocks."""
        with suppress(FileNotFoundError):
            return (self._folder / SETTINGS).read_text().startswith(_first_line(url))
        return True

    async def _clone(self) -> None:
        draft = self._draft
        await asyncio.to_thread(draft.mkdir)
        # --no-local copies what a fetch would: no hard links, and no stashes or other unreachable objects.
        options = ("--quiet", "--bare", "--no-local", "--template=", *_KEEP_ALL)
        await self._git(
            draft, "-c", "clone.defaultRemoteName=origin", "clone", *options, "--", self._git.url, REPOSITORY
        )
        await asyncio.to_thread((draft / SETTINGS).write_text, _settings(self._git.url))
        await uninterrupted(asyncio.to_thread(draft.rename, self._folder))

    def _remove_leftovers(self) -> None:
        """Those of a clone or fetch that was killed."""
        remove_tree(self._draft)
        for pattern in ("*.lock", "refs/**/*.lock", "objects/pack/tmp_*"):
            for path in self.repository.glob(pattern):
                path.unlink()

    def _state(self, branch: str) -> UpstreamState:
        refs = (self.repository / "packed-refs").read_text(errors="replace")
        if branch:
            (self.repository / "HEAD.new").write_text(f"ref: refs/heads/{branch}\n")
            (self.repository / "HEAD.new").replace(self.repository / "HEAD")
        head = re.search(rf"^(\w+) {HEAD}$", refs, re.MULTILINE)
        digest = hashlib.sha256(f"{branch}\n{refs}".encode()).hexdigest()
        return UpstreamState(digest, branch, commit=head[1] if head else "")


def _settings(url: str) -> str:
    """They send a fetch from the project to the mirror, and leave a push alone."""
    quoted = url.replace("\\", "\\\\").replace('"', '\\"')
    sections = [
        "[include]\npath = /etc/gitconfig",
        "[fetch]\nrecurseSubmodules = false",
        f'[url "{UPSTREAM}/{REPOSITORY}"]\ninsteadOf = "{quoted}"',
        f'[url "{quoted}"]\npushInsteadOf = "{quoted}"',
    ]
    # Git rewrites by prefix and prefers the longest, so this spares other repositories whose names begin alike.
    for following in f"{string.ascii_letters}{string.digits}-_.":
        sections.append(f'[url "{quoted}{following}"]\ninsteadOf = "{quoted}{following}"')
    return _first_line(url) + "\n".join(sections) + "\n"


def _first_line(url: str) -> str:
    return f"# {url!a}\n"
