"""Makes one connection, and words each way in which that fails. No message shows the URL, which may hold a password."""

import asyncio
import os
import socket
import ssl
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import asyncpg

from bot.core.errors import DatabaseAway, SetupError
from bot.store.postgres import urls
from bot.store.postgres.urls import SETTING

CONNECT_SECONDS = 4.0
OLDEST_SERVER = 14
_PRIMARY: Any = "read-write"  # of the URL's hosts; the driver's stubs want a private type here
# The server drops a client that has vanished, and ends a statement that nobody waits for. It plans each search
# for its own words, since a plan that suits a common word reads the whole table for a rare one.
# It flushes every commit, a lease's and a login's too: the bot outlives a crash of the server, and would go on from
# what the server had lost.
_SESSION = """
    SELECT pid, backend_start, set_config('jit', 'off', false), set_config('statement_timeout', '120s', false),
        set_config('idle_in_transaction_session_timeout', '30s', false), set_config('extra_float_digits', '1', false),
        set_config('default_transaction_isolation', 'read committed', false),
        set_config('plan_cache_mode', 'force_custom_plan', false),
        set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), false),
        set_config('tcp_keepalives_idle', '5', false), set_config('tcp_keepalives_interval', '1', false),
        set_config('tcp_keepalives_count', '5', false), set_config('tcp_user_timeout', '10000', false)
    FROM pg_stat_activity WHERE pid = pg_backend_pid()
"""
# All that the driver raises for a server or a network that is not well.
FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)


class Unreachable(DatabaseAway):
    """The server may only be starting, or cut off for a while."""


@dataclass(frozen=True, slots=True)
class Session:
    connection: asyncpg.Connection
    pid: int  # with `began`, it names the server's process
    began: datetime


async def connect(url: str) -> Session:
    """Raises `Unreachable`, or `SetupError` where trying again cannot help.

    Several hosts are tried at once. The driver would try them in turn, and never get past one that is silent.
    """
    tries = [asyncio.create_task(_connect_to(each)) for each in urls.one_for_each_host(url)]
    failures: list[SetupError | Unreachable] = []
    chosen = None
    try:
        for attempt in asyncio.as_completed(tries):
            try:
                chosen = await attempt
                return chosen
            except (SetupError, Unreachable) as failure:
                failures.append(failure)
        raise max(failures, key=lambda failure: isinstance(failure, SetupError))
    finally:
        for task in tries:
            if not task.cancel() and not task.cancelled() and not task.exception() and task.result() is not chosen:
                task.result().connection.terminate()


async def _connect_to(url: str) -> Session:
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            connection = await asyncpg.connect(
                url,
                target_session_attrs=_PRIMARY,
                server_settings={"application_name": "steerbot"},
                max_cached_statement_lifetime=0,
            )
            try:
                return await _begin(connection)
            except BaseException:
                connection.terminate()
                raise
    except (*FAILURES, ValueError, IndexError, OverflowError) as error:
        raise _explained(error, url) from None


async def _begin(connection: asyncpg.Connection) -> Session:
    version = connection.get_server_version().major
    if version < OLDEST_SERVER:
        raise SetupError(f"{SETTING} names PostgreSQL {version}, and steerbot needs {OLDEST_SERVER} or newer.")
    encoding = connection.get_settings().server_encoding
    if encoding != "UTF8":
        raise SetupError(
            f"The database in {SETTING} has the encoding {encoding}. "
            "Make one in UTF-8: createdb --encoding=UTF8 --template=template0 steerbot"
        )
    [(pid, began, *_)] = await connection.fetch(_SESSION)
    return Session(connection, pid, began)


def _explained(error: Exception, url: str) -> SetupError | Unreachable:
    match error:
        case asyncpg.InvalidPasswordError():
            return SetupError(f"PostgreSQL refused the user or password in {SETTING}. Correct them, with %25 for a %.")
        case asyncpg.InvalidCatalogNameError():
            return SetupError(f"PostgreSQL has no database of the name in {SETTING}. Create it, or correct the name.")
        case asyncpg.InvalidAuthorizationSpecificationError() | asyncpg.SyntaxOrAccessError():
            return SetupError(f"PostgreSQL refused the connection: {error}. Check {SETTING} and pg_hba.conf.")
        case ssl.SSLCertVerificationError():
            why = error.verify_message
            return SetupError(f"PostgreSQL's certificate is not trusted: {why}. Check `sslrootcert` in {SETTING}.")
        case FileNotFoundError() | PermissionError() | asyncpg.ClientConfigurationError() if _is_about_files(
            error, url
        ):
            return SetupError(
                f"A certificate for {SETTING} is missing or cannot be read. "
                "To verify the server, add sslrootcert=/path/to/its/authority.pem to the URL."
            )
        case asyncpg.ClientConfigurationError() | ValueError() | IndexError() | OverflowError():
            return urls.unusable()
    return Unreachable(f"Cannot reach PostgreSQL: {reason(error)}. Check the server, and {SETTING}.")


def _is_about_files(error: Exception, url: str) -> bool:
    """A server's socket is a file too, which is missing while the server is down."""
    if isinstance(error, OSError):
        return any(f"{option}=" in url for option in ("sslrootcert", "sslcert", "sslkey"))
    return "root certificate" in str(error)


def reason(error: BaseException) -> str:
    match error:
        case TimeoutError():
            return "it did not answer in time"
        case socket.gaierror():
            return "its host name is not known"
        case asyncpg.TargetServerAttributeNotMatched():
            return "it takes no writes"
        case asyncpg.PostgresError():
            return str(error.args[0]).rstrip(".")  # its details may quote a row
        case OSError(errno=int(number)) if not isinstance(error, ssl.SSLError):
            return os.strerror(number).lower()
    return str(error).rstrip(".") or type(error).__name__
