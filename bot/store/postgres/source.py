"""A data folder that is being moved in. It is only read: its database is copied, and the copy is migrated."""

import asyncio
import fcntl
import shutil
import sqlite3
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from bot.core.errors import SetupError
from bot.core.inputs import ThreadRef
from bot.core.posts import Upload
from bot.core.state import Summary
from bot.store import folders, stop_notes, uploads, values
from bot.store.shelves import FolderShelf
from bot.store.sqlite import SqliteJournal

_THREADS = "SELECT platform, id, channel, status, deadline, coalesce(topic, ''), touched FROM threads ORDER BY touched"
_LOGINS = Path("mcp/oauth.sqlite3")  # the MCP SDK's, which has no call that lists them


@dataclass(frozen=True, slots=True)
class OldThread:
    ref: ThreadRef
    summary: Summary
    touched: float


class Source:
    def __init__(self, folder: Path, copy: Path, journal: SqliteJournal) -> None:
        self.folder = folder
        self.journal = journal
        self.shelf = FolderShelf(lambda purpose, work, *arguments: asyncio.to_thread(work, folder, *arguments))
        self._copy = copy

    @classmethod
    @asynccontextmanager
    async def open(cls, folder: Path) -> AsyncIterator[Self]:
        """No bot can start on it meanwhile. Raises `SetupError`, or `OSError`."""
        if not await asyncio.to_thread(folders.has_sqlite, folder):
            raise SetupError(f"{folder} has no {folders.SQLITE_FILE}. Name the data folder that is to be moved.")
        async with AsyncExitStack() as stack:
            stack.enter_context(_unused(folder))
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="steerbot-move-")))
            await asyncio.to_thread(_copy_databases, folder, copy)
            try:
                journal = await stack.enter_async_context(SqliteJournal.open(copy, temporary=True))
            except SetupError as error:
                raise SetupError(str(error).replace(str(copy), str(folder))) from None
            source = cls(folder, copy, journal)
            await _require_no_noted_stop(folder, await source.threads())
            yield source

    async def threads(self) -> list[OldThread]:
        return [OldThread(ThreadRef(*row[:3]), Summary(*row[3:6]), row[6]) for row in await self.rows(_THREADS)]

    async def rows(self, sql: str, file: Path = Path(folders.SQLITE_FILE)) -> list[Any]:
        def read() -> list[Any]:
            with closing(sqlite3.connect(self._copy / file)) as db:
                db.text_factory = lambda text: text.decode(errors="surrogatepass")
                return db.execute(sql).fetchall()

        try:
            return await asyncio.to_thread(read)
        except sqlite3.Error as error:
            raise SetupError(f"Cannot read {self.folder / file}: {error}. Restore it from a backup.") from None

    async def logins(self) -> list[tuple[str, str, float]]:
        """Each is a key, a value and when it expires."""
        if not await asyncio.to_thread((self._copy / _LOGINS).exists):
            return []
        return await self.rows("SELECT key, value, expires_at FROM entries", _LOGINS)

    async def values(self, thread: ThreadRef) -> AsyncIterator[tuple[str, bytes | None]]:
        """By key; None for one that is damaged. Migrating the copy makes values of an older format's images."""
        for folder in (self.folder, self._copy):
            for key in await asyncio.to_thread(values.keys, folder, thread.key):
                yield key, await asyncio.to_thread(values.read, folder, thread.key, key)

    async def uploads(self, thread: ThreadRef) -> AsyncIterator[tuple[Upload, bytes]]:
        for path in await asyncio.to_thread(uploads.paths, self.folder, thread):
            yield Upload(path.name, str(path)), await asyncio.to_thread(path.read_bytes)


async def _require_no_noted_stop(folder: Path, threads: list[OldThread]) -> None:
    """On another machine, its run would resume."""
    live = [thread.ref for thread in threads if thread.summary.status == "live"]
    with suppress(FileNotFoundError):  # the oldest releases kept no such notes
        if await asyncio.to_thread(stop_notes.read, folder, live):
            raise SetupError(
                f"{folder} has a stop that its database could not take. "
                "Start the bot once without STEERBOT_DATABASE_URL, so that it stores the stop."
            )


@contextmanager
def _unused(folder: Path) -> Iterator[None]:
    """Takes each lock of `bot.store.locks` that is there, and makes none."""
    with ExitStack() as held:
        for path in (*folder.glob("locks/migration"), *folder.glob("locks/platform-*")):
            if path.name.startswith("platform-python-"):  # a program's Agents, which keep nothing here
                continue
            try:
                fcntl.flock(held.enter_context(path.open("rb")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SetupError(f"A steerbot process is using {folder}. Stop it first.") from None
        yield


def _copy_databases(folder: Path, copy: Path) -> None:
    """With their logs, which after a crash hold the latest records. Even reading one in place would write beside it."""
    (copy / _LOGINS.parent).mkdir()
    for name in (folders.SQLITE_FILE, _LOGINS):
        for file in (f"{name}{ending}" for ending in ("", "-wal", "-journal")):
            if (folder / file).exists():
                shutil.copyfile(folder / file, copy / file)
