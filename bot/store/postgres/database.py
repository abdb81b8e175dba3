"""A few connections, which mend themselves. Every call is one statement with a time bound, and is safe to repeat.

No transaction outlasts its statement, so a process that freezes holds no lock. A statement that got no answer may still
be on its way, so its session is ended on the server before anything else is sent.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import Any, Self

import asyncpg

from bot.core.errors import OutcomeUnknown, PositionConflict, Replaced, SetupError, SteerbotError, StoreError
from bot.store.base import MOVED_ON, refused
from bot.store.postgres import connecting, text
from bot.store.postgres.connecting import FAILURES, Session, Unreachable, reason

SECONDS = 5.0
_AT_ONCE = 4  # statements, not counting urgent ones
_PATIENCE_SECONDS = 0.5  # for a server that is known to be away, so that a stop does not queue behind long waits
_END_SESSIONS = """
    SELECT coalesce(bool_and(pg_terminate_backend(pid, 2000)), true) FROM pg_stat_activity
    WHERE (pid, backend_start) IN (SELECT * FROM unnest($1::integer[], $2::timestamptz[]))
"""
REPLACED_CODE = "SB001"
MOVED_ON_CODE = "SB002"


class StatementFailed(StoreError):
    """The server rolled it back."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The database failed: {reason}. Check the PostgreSQL server and its disk.")
        self.reason = reason


class _NoAnswer(Exception):
    """The connection broke, so the statement may or may not have run."""


class Database:
    def __init__(self, url: str) -> None:
        self.url = url
        self._idle: list[Session] = []
        self._abandoned: list[Session] = []
        self._room = asyncio.Semaphore(_AT_ONCE)
        self._busy = 0
        self._opening: asyncio.Task[None] | None = None
        self._changed = asyncio.Event()  # a connection has come free, or a try to open one has ended
        self._cannot_connect = False
        self._last_failure = Unreachable("Cannot reach PostgreSQL: it did not answer in time. Check the server.")
        self._calls: set[asyncio.Task[Any]] = set()
        self._is_closed = False

    @classmethod
    @asynccontextmanager
    async def open(cls, url: str) -> AsyncIterator[Self]:
        """Raises `Unreachable` or `SetupError`."""
        database = cls(url)
        database._idle.append(await connecting.connect(url))
        try:
            yield database
        finally:
            await database._close()

    async def _close(self) -> None:
        self._is_closed = True
        running = [*self._calls, *filter(None, [self._opening])]
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        self._drop_idle()

    async def query(self, sql: str, *parameters: object, seconds: float = SECONDS, urgent: bool = False) -> list[Any]:
        """Raises `StoreError`: `OutcomeUnknown` if the statement may have run.

        An `urgent` one waits for no other. One that is cancelled still runs to its end, which keeps its connection.
        """
        if self._is_closed:
            raise StoreError("The connection to PostgreSQL is closed.")
        call = asyncio.create_task(self._call(sql, text.escaped(parameters), seconds, urgent))
        self._calls.add(call)
        call.add_done_callback(self._forget)
        return await asyncio.shield(call)

    def _forget(self, call: asyncio.Task[Any]) -> None:
        self._calls.discard(call)
        if not call.cancelled():
            call.exception()  # its caller may have gone

    async def _call(self, sql: str, parameters: tuple[object, ...], seconds: float, urgent: bool) -> list[Any]:
        was_sent = False
        try:
            async with asyncio.timeout(seconds), nullcontext() if urgent else self._room:
                session = await self._take()
                was_sent = True
                with suppress(_NoAnswer):  # as on each idle connection after the server has restarted
                    return await self._send(session, sql, parameters)
                return await self._send_again(sql, parameters)
        except (TimeoutError, _NoAnswer) as error:
            kind = OutcomeUnknown if was_sent else Unreachable
            raise kind(f"Cannot reach PostgreSQL: {reason(error)}. Check the server and the network.") from None

    async def _send_again(self, sql: str, parameters: tuple[object, ...]) -> list[Any]:
        try:
            return await self._send(await self._take(), sql, parameters)
        except (PositionConflict, Replaced):
            raise
        except StoreError as error:  # it says nothing of the first try
            raise OutcomeUnknown(str(error)) from None

    async def _send(self, session: Session, sql: str, parameters: tuple[object, ...]) -> list[Any]:
        self._busy += 1
        try:
            rows = await session.connection.fetch(sql, *parameters)
        except FAILURES as error:
            if not _is_an_answer(error):
                self._abandon(session)
                raise _NoAnswer(reason(error)) from None
            self._idle.append(session)
            raise _translated(error) from None
        except BaseException:
            self._abandon(session)
            raise
        finally:
            self._busy -= 1
            self._changed.set()
        self._idle.append(session)
        return [tuple(map(text.restored, row)) for row in rows]

    def _abandon(self, session: Session) -> None:
        session.connection.terminate()
        self._abandoned.append(session)
        self._drop_idle()  # whatever broke this one has probably broken them

    def _drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().connection.terminate()

    @property
    def _is_away(self) -> bool:
        """A server that only refuses one more connection is not."""
        return bool(self._abandoned) or (self._cannot_connect and not self._idle and not self._busy)

    async def _take(self) -> Session:
        """Whichever comes first: a new connection, or one that another call has finished with."""
        has_asked = False
        while True:
            if self._is_away:
                await asyncio.wait([self._open_another()], timeout=_PATIENCE_SECONDS)
                if self._is_away:
                    raise Unreachable(str(self._last_failure))
            while self._idle:
                session = self._idle.pop()
                if not session.connection.is_closed():
                    return session
            if not (has_asked and self._cannot_connect and self._busy):
                self._open_another()
                has_asked = True
            self._changed.clear()
            await self._changed.wait()

    def _open_another(self) -> asyncio.Task[None]:
        if self._opening is None or self._opening.done():
            self._opening = asyncio.create_task(self._open())
            self._opening.add_done_callback(lambda _: self._changed.set())
        return self._opening

    async def _open(self) -> None:
        try:
            session = await connecting.connect(self.url)
        except (SetupError, Unreachable) as error:  # a password that worked at the start may work again
            self._cannot_connect = True
            self._last_failure = Unreachable(str(error))
            return
        self._cannot_connect = False
        try:
            async with asyncio.timeout(SECONDS):
                await self._end_abandoned(session)
        except BaseException as error:
            session.connection.terminate()
            if not isinstance(error, FAILURES):
                raise
        else:
            self._idle.append(session)

    async def _end_abandoned(self, session: Session) -> None:
        while ending := self._abandoned[:]:
            names = [each.pid for each in ending], [each.began for each in ending]
            if await session.connection.fetchval(_END_SESSIONS, *names):
                del self._abandoned[: len(ending)]


def _is_an_answer(error: Exception) -> bool:
    """Whether the server rolled the statement back, and can take another. A fatal error may follow a commit."""
    if isinstance(error, asyncpg.ReadOnlySQLTransactionError):  # another server is the primary now
        return False
    return isinstance(error, asyncpg.DataError) or getattr(error, "severity_en", None) == "ERROR"


def _translated(error: Exception) -> SteerbotError:
    code = getattr(error, "sqlstate", None)
    if code == REPLACED_CODE:
        return Replaced(f"Another steerbot process has taken over {reason(error)}, so this one stores nothing more.")
    if code == MOVED_ON_CODE:
        return PositionConflict(MOVED_ON)
    if isinstance(error, asyncpg.DataError | asyncpg.ProgramLimitExceededError):
        return refused(ValueError(reason(error)))
    return StatementFailed(reason(error))
