"""The bot's own checkout of a project, with its submodules and large files. No command ever sees it."""

import asyncio
import shlex
import shutil
from pathlib import Path

from bot.concurrency import in_own_thread, uninterrupted
from bot.workspace.base import WorkspaceSpec
from bot.workspace.folder import remove_tree
from bot.workspace.mirror import REPOSITORY, Mirror, UpstreamState
from bot.workspace.project import GitError, HostGit

# From .git/objects. The same path leads there in the project's folder, a thread's folder and a sandbox.
_BORROWED = f"../../../upstream/{REPOSITORY}/objects\n"
_REFS = ("+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*")
_FETCH = ("fetch", "--quiet", "--prune", "--update-shallow", "--no-recurse-submodules", "--no-auto-gc")
_USES_LFS = ("grep", "--quiet", "--cached", "filter=lfs", "--", ":(glob)**/.gitattributes")


def has_lfs() -> bool:
    return shutil.which("git-lfs") is not None


class Checkout:
    def __init__(self, folder: Path, *, mirror: Mirror, spec: WorkspaceSpec, git: HostGit) -> None:
        self._folder = folder
        self._unfinished = folder.with_suffix(".unfinished")
        self._mirror = mirror
        self._spec = spec
        self._git = git

    async def update(self, upstream: UpstreamState) -> list[str]:
        """Returns what is missing from it, in words."""
        if await uninterrupted(in_own_thread(self._begin)):
            await self._clone()
        await self._git(self._folder, *_FETCH, str(self._mirror.repository), *_REFS)
        await asyncio.to_thread((self._folder / ".git/FETCH_HEAD").unlink, missing_ok=True)  # it names the host's path
        notes = []
        if upstream.commit:
            await self._check_out(upstream)
            notes = [await self._add_submodules(), await self._add_large_files()]
        await uninterrupted(asyncio.to_thread(self._finish))
        return list(filter(None, notes))

    async def submodule_urls(self) -> list[str]:
        if not await asyncio.to_thread((self._folder / ".gitmodules").exists):
            return []
        try:
            each = ("submodule", "--quiet", "foreach", "--recursive")
            return (await self._git(self._folder, *each, "git config remote.origin.url")).split()
        except GitError:
            return []

    def _begin(self) -> bool:
        """Whether it must be made anew."""
        if self._unfinished.exists():
            remove_tree(self._folder)
        self._unfinished.touch()
        return not self._folder.exists()

    def _finish(self) -> None:
        for logs in list(self._folder.glob(".git/**/lfs/logs")):  # a failure of git-lfs leaves the token there
            remove_tree(logs)
        self._unfinished.unlink()

    async def _clone(self) -> None:
        options = (
            *("--quiet", "--shared", "--no-checkout", "--template=", "--origin=origin"),
            f"--config=user.name={self._spec.git_name}",
            f"--config=user.email={self._spec.git_email}",
            "--config=push.autoSetupRemote=true",
        )
        await self._git(self._folder.parent, "clone", *options, "--", str(self._mirror.repository), str(self._folder))
        await self._git(self._folder, "remote", "set-url", "origin", self._git.url)
        await asyncio.to_thread(self._finish_git_folder)

    def _finish_git_folder(self) -> None:
        git = self._folder / ".git"
        for name in ("hooks", "info"):  # the empty template made neither, and tools expect both
            (git / name).mkdir(exist_ok=True)
        (git / "objects/info/alternates").write_text(_BORROWED)

    async def _check_out(self, upstream: UpstreamState) -> None:
        if upstream.branch:
            tracked = f"refs/remotes/origin/{upstream.branch}"
            await self._git(self._folder, "checkout", "--quiet", "--force", "--track", "-B", upstream.branch, tracked)
            await self._git(self._folder, "symbolic-ref", "refs/remotes/origin/HEAD", tracked)
        else:
            await self._git(self._folder, "checkout", "--quiet", "--force", "--detach", upstream.commit)
        await self._git(self._folder, "clean", "-qffdx")  # a submodule that upstream has removed

    async def _add_submodules(self) -> str:
        if not await asyncio.to_thread((self._folder / ".gitmodules").exists):
            return ""
        try:
            await self._git(self._folder, "submodule", "--quiet", "sync", "--recursive")
            await self._git(self._folder, "submodule", "--quiet", "update", "--init", "--recursive", "--force")
        except GitError as error:
            return f"Some submodules could not be fetched, and are empty or out of date. Git said: {error}"
        return ""

    async def _add_large_files(self) -> str:
        try:
            if await self._uses_large_files():
                if not has_lfs():
                    return "Files in Git LFS are only pointers, because git-lfs is not installed on the bot's host."
                await self._stop_borrowing()
                await self._git(self._folder, "lfs", "install", "--local")
                await self._mirror.fetch_large_files()
                await self._git(self._folder, "-c", f"lfs.storage={self._mirror.large_files}", "lfs", "checkout")
            if await asyncio.to_thread((self._folder / ".gitmodules").exists):
                script = f"if git {shlex.join(_USES_LFS)}; then git lfs install --local && git lfs pull; fi"
                await self._git(self._folder, "submodule", "--quiet", "foreach", "--recursive", script)
        except GitError as error:
            return f"Some files in Git LFS could not be fetched, and are only pointers. Git said: {error}"
        return ""

    async def _stop_borrowing(self) -> None:
        """Git LFS reads objects itself, and silently misses those that are borrowed by a relative path."""
        alternates = self._folder / ".git/objects/info/alternates"
        if await asyncio.to_thread(alternates.exists):
            await self._git(self._folder, "repack", "-adq")
            await asyncio.to_thread(alternates.unlink)

    async def _uses_large_files(self) -> bool:
        try:
            await self._git(self._folder, *_USES_LFS)
        except GitError:
            return False
        return True
