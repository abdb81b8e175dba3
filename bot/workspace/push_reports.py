"""Works out what a push would do, from its pack and the remote's history. The thread's own files have no say."""

import asyncio
from collections.abc import Iterable
from pathlib import Path

from bot.core.masking import Mask
from bot.core.text import count
from bot.workspace.base import WorkspaceError, WorkspaceSpec
from bot.workspace.folder import scratch_folder
from bot.workspace.gateway import Push, RefReport, RefUpdate
from bot.workspace.halting import entered_in_thread
from bot.workspace.mirror import REPOSITORY
from bot.workspace.project import GitError, HostGit
from bot.workspace.push_binaries import binaries_in, texts_among

TIMEOUT = 300
MAX_TEXT_BYTES = 7_000_000
MAX_PACK_BYTES = 2**30  # with the objects that a thin pack leaves out
_DEFAULT = "refs/default/HEAD"
_REFS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", "+HEAD*:refs/default/HEAD*")
# Whatever the bot's user has configured, no program is run and nothing is left out.
_NO_ATTRIBUTES = ("-c", "core.attributesFile=/dev/null")
_PLAIN_DIFF = ("--no-color", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none", "--submodule=short")
_PLAIN = (*_PLAIN_DIFF, "--no-mailmap", "--no-show-signature", "--no-notes")
_PATCHES = (
    "--reverse",
    "--root",
    "--patch",
    "--cc",
    "--stat=100",
    "--summary",
    "--format=%ncommit %h by %an%n%w(0,4,4)%B",
)
_MOST_DROPPED_SHOWN = 20


async def inspect_push(
    spec: WorkspaceSpec, mask: Mask, url: str, push: Push, *, scratch: Path, upstream: Path | None
) -> list[RefReport]:
    """`upstream` is the folder that holds the project's mirror."""
    git = HostGit(spec, mask)
    is_project = url.removesuffix(".git") == git.url.removesuffix(".git")
    mirrored = upstream / REPOSITORY / "objects" if upstream and is_project else None
    is_there = mirrored is not None and await asyncio.to_thread(mirrored.exists)
    try:
        return await _inspect(git, mask, url, push, scratch=scratch, borrowed=mirrored if is_there else None)
    except OSError as error:
        raise WorkspaceError(f"{error}. Check STEERBOT_DATA_DIR.") from None


async def _inspect(
    git: HostGit, mask: Mask, url: str, push: Push, *, scratch: Path, borrowed: Path | None
) -> list[RefReport]:
    """`borrowed` is a folder of objects that the remote is likely to have, which spares fetching them."""
    async with entered_in_thread(scratch_folder(scratch)) as folder:
        is_sha256 = len(push.updates[0].new) == 64
        await git(folder, "init", "--quiet", "--bare", "--template=", *["--object-format=sha256"] * is_sha256)
        if borrowed:
            await asyncio.to_thread((folder / "objects/info/alternates").write_text, f"{borrowed}\n")
        await git(folder, "fetch", "--quiet", "--no-auto-gc", "--", url, *_REFS, timeout=TIMEOUT)
        if push.pack:
            await asyncio.to_thread((folder / "sent").write_bytes, push.pack)
            await git.bounded(
                folder, "index-pack", "--stdin", "--fix-thin", input="sent", limit=MAX_PACK_BYTES, timeout=TIMEOUT
            )
        repository = _Repository(git, folder, mask)
        reports = []
        for update in push.updates:
            reports.append(await repository.report(update))
            if sum(len(report.text) for report in reports) > MAX_TEXT_BYTES:
                raise _too_long()
        return reports


def _too_long() -> WorkspaceError:
    return WorkspaceError(f"Its diff is over {MAX_TEXT_BYTES:,} bytes. Push it in smaller parts.")


def _all_that_fit(texts: Iterable[str]) -> list[str]:
    kept = []
    room = MAX_TEXT_BYTES
    for text in texts:
        room -= len(text)
        if room < 0:
            raise _too_long()
        kept.append(text)
    return kept


class _Repository:
    def __init__(self, git: HostGit, folder: Path, mask: Mask) -> None:
        self._git = git
        self._mask = mask
        self._folder = folder

    async def report(self, update: RefUpdate) -> RefReport:
        if update.deletes:
            return RefReport(update, f"DELETES {update.ref}, which is at {update.old[:10]}", only_adds=False)
        kind = (await self._run("cat-file", "-t", update.new)).strip()
        parts = [await self._run("cat-file", "tag", update.new)] if kind == "tag" else []
        new = (await self._run("rev-parse", "--verify", f"{update.new}^{{commit}}")).strip()
        old = [] if update.creates else [f"^{update.old}"]
        default = [f"^{id}" for id in (await self._run("for-each-ref", "--format=%(objectname)", _DEFAULT)).split()]
        own = await self._count(new, *old, *default)
        heading = (
            f"{'creates' if update.creates else 'updates'} {update.ref} to {new[:10]}, with {count(own, 'commit')}"
        )
        if old and (taken_over := await self._count(new, *old) - own):
            heading += f" and {taken_over:,} from the default branch"
        dropped = 0 if update.creates else await self._count(update.old, f"^{new}")
        moves_a_tag = update.ref.startswith("refs/tags/") and not update.creates
        if dropped or moves_a_tag:
            heading = f"FORCED: {heading}, and drops {count(dropped, 'commit')}"
        if dropped:
            listed = ("--format=dropped %h by %an: %s", f"--max-count={_MOST_DROPPED_SHOWN}")
            parts.append(await self._run("log", *_PLAIN, *listed, update.old, f"^{new}"))
        if own > 1:
            parts.append(await self._run("log", *_PLAIN, "--reverse", "--format=%h %s", new, *old, *default))
        patches = await self._run("log", *_PLAIN, *_PATCHES, new, *old, *default)
        parts += [patches, *await self._hidden_texts(patches)]
        if default and await self._count("--merges", new, *old, *default):  # a merge can drop one side's work unseen
            whole = await self._run("diff", *_PLAIN_DIFF, f"{default[0].removeprefix('^')}...{new}")
            parts.append(f"With its merges, all that it changes in the default branch:\n{whole}")
        text = "\n\n".join(filter(None, (part.strip("\n") for part in parts)))
        return RefReport(update, heading, only_adds=not (dropped or moves_a_tag), text=text)

    async def _hidden_texts(self, patches: str) -> list[str]:
        binaries = await asyncio.to_thread(binaries_in, patches)
        if not binaries:
            return []
        await asyncio.to_thread((self._folder / "wanted").write_text, "".join(f"{id}\n" for id in binaries))
        await self._git.bounded(
            self._folder, "cat-file", "--batch", input="wanted", output="batch", limit=MAX_PACK_BYTES, timeout=TIMEOUT
        )
        return await asyncio.to_thread(_all_that_fit, texts_among(binaries, self._folder / "batch", self._mask))

    async def _count(self, *revisions: str) -> int:
        return int(await self._run("rev-list", "--count", *revisions))

    async def _run(self, *arguments: str) -> str:
        output = self._folder / "said"
        arguments = (*_NO_ATTRIBUTES, *arguments)
        try:
            await self._git.bounded(self._folder, *arguments, output=output.name, limit=MAX_TEXT_BYTES, timeout=TIMEOUT)
        except GitError:
            if (await asyncio.to_thread(output.stat)).st_size >= MAX_TEXT_BYTES - 512:
                raise _too_long() from None
            raise
        return (await asyncio.to_thread(output.read_bytes)).decode(errors="backslashreplace")
