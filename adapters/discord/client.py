"""discord.py's client: signs in, stays connected, and turns every failure into one that the engine knows."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
import discord

from adapters.discord.addresses import use_addresses
from adapters.discord.app import INTENT_FIX, INTENTS, PERMISSIONS, TOKEN_FIX
from adapters.discord.config import DiscordConfig
from bot.chat.adapter import RateLimited, Refused, ShutOut, Unreachable
from bot.chat.fencing import fenced_requests
from bot.core.errors import SetupError

log = logging.getLogger(__name__)

# Discord's error codes.
UNKNOWN_CHANNEL = 10003
UNKNOWN_MESSAGE = 10008
MISSING_PERMISSIONS = 50013
ARCHIVED = 50083
_LOCKED = 160005
_MISSING_ACCESS = 50001
_CLOSED_DM = 50007
_SHUT_OUT = (UNKNOWN_CHANNEL, _LOCKED, _MISSING_ACCESS, _CLOSED_DM)
_AUTHENTICATION_FAILED = 4004  # closes the gateway

FIRST_PAUSE = 5.0  # seconds before trying again; Discord allows one identify in that time
_LONGEST_PAUSE = 120  # keeps identifies under 1,000 a day, past which Discord resets the token
_CALL_SECONDS = 60
_CLOSED = "The connection to Discord is closed."

# discord.py warns of each missing voice library, and the bot uses no voice.
logging.getLogger("discord.client").addFilter(lambda record: "voice will NOT be supported" not in str(record.msg))


class DiscordRefused(Refused):
    def __init__(self, error: discord.HTTPException, needs: str) -> None:
        fix = ""
        if error.status == 401:
            fix = TOKEN_FIX
        elif error.code == _LOCKED:
            fix = "Unlock the thread, or start a new one."
        elif error.status == 403:
            fix = f"In that channel, give the bot's role these permissions: {needs or ', '.join(PERMISSIONS)}."
        super().__init__(f"Discord refused: {error.text or error.status} (code {error.code}). {fix}".strip())
        self.code = error.code


class DiscordShutOut(DiscordRefused, ShutOut):
    pass


class Client(discord.Client):
    def __init__(self, config: DiscordConfig, pause: float = FIRST_PAUSE) -> None:
        super().__init__(
            intents=discord.Intents(**dict.fromkeys(INTENTS, True)),
            allowed_mentions=discord.AllowedMentions.none(),
            max_messages=None,
            http_trace=fenced_requests(),
            # No `max_ratelimit_timeout`: it fails on any window longer than itself, however much is left in it.
        )
        self.pause = pause
        self._config = config
        self._signed_in_or_closed = asyncio.Event()
        self._next_identify = 0.0
        self._recent_identifies = 0

    async def setup_hook(self) -> None:
        self._signed_in_or_closed.set()

    async def close(self) -> None:
        try:
            await super().close()
        finally:
            self._signed_in_or_closed.set()

    @asynccontextmanager
    async def calling(self, needs: str = "", *, needs_sign_in: bool = True) -> AsyncIterator[None]:
        """Bounds the requests made inside it and translates their errors. `needs` names their permissions."""
        try:
            async with asyncio.timeout(_CALL_SECONDS):
                if needs_sign_in:
                    await self._signed_in_or_closed.wait()
                if self.is_closed():
                    raise Unreachable(_CLOSED)
                yield
        except discord.HTTPException as error:
            if error.status == 429:
                raise RateLimited(float(error.response.headers.get("Retry-After", self.pause))) from error
            if error.status >= 500:
                raise Unreachable(f"Discord answered with error {error.status}.") from error
            raise (DiscordShutOut if error.code in _SHUT_OUT else DiscordRefused)(error, needs) from error
        except (aiohttp.ClientError, OSError) as error:
            raise Unreachable(f"Discord is out of reach ({type(error).__name__}). Check the network.") from error
        except RuntimeError as error:
            if self.is_closed():  # aiohttp raises this for a request on a closed session
                raise Unreachable(_CLOSED) from error
            raise

    async def sign_in(self) -> None:
        """Once for each client: a second login would leave the first one's session open."""
        use_addresses(self._config)
        try:
            async with self.calling(needs_sign_in=False):
                await self.login(self._config.token)
        except discord.LoginFailure:
            raise SetupError(f"Discord rejected the token. {TOKEN_FIX}") from None
        except Refused as error:
            raise SetupError(f"Signing in failed; check DISCORD_API_URL if it is set. {error}") from None

    async def stay_connected(self) -> None:
        failures = 0
        while not self.is_closed():
            try:
                await self.connect()
                return
            except discord.PrivilegedIntentsRequired:
                raise SetupError(f"Discord will not show the bot what people write. {INTENT_FIX}") from None
            except discord.ConnectionClosed as error:
                fix = TOKEN_FIX if error.code == _AUTHENTICATION_FAILED else "Run steerbot doctor."
                raise SetupError(f"Discord closed the connection for good (code {error.code}). {fix}") from None
            except AttributeError:
                # When the very first connection fails, discord.py tries to resume the socket that it never had.
                if self.ws is not None:
                    raise
                log.warning("Discord's gateway is out of reach. Trying again.")
            await asyncio.sleep(self.backoff(failures))
            failures += 1

    async def before_identify_hook(self, shard_id: int | None, *, initial: bool = False) -> None:
        """Waits longer for each identify that follows closely on the last."""
        wait = self._next_identify - time.monotonic()
        follows_closely = wait > -_LONGEST_PAUSE
        self._recent_identifies = self._recent_identifies + 1 if follows_closely else 0
        await asyncio.sleep(wait)
        self._next_identify = time.monotonic() + self.backoff(self._recent_identifies)

    def backoff(self, failures: int) -> float:
        doublings = min(failures, 10)
        return min(self.pause * 2.0**doublings, _LONGEST_PAUSE)
