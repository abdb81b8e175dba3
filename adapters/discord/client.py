"""discord.py's client: signs in, stays connected, and turns every failure into one that the engine knows."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import discord
import yarl
from discord.gateway import DiscordWebSocket
from discord.http import Route

from adapters.discord.app import INTENT_FIX, INTENTS, PERMISSIONS, TOKEN_FIX, Access, slash_commands
from bot.chat.adapter import RateLimited, Refused, Unreachable
from bot.core.errors import SetupError

log = logging.getLogger(__name__)

UNKNOWN_CHANNEL, UNKNOWN_MESSAGE, ARCHIVED, LOCKED, THREAD_EXISTS = 10003, 10008, 50083, 160005, 160004
_CALL_SECONDS = 60
_LONGEST_PAUSE = 120  # keeps identifies under 1,000 a day, past which Discord resets the token

discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False  # voice is not used


class DiscordRefused(Refused):
    def __init__(self, error: discord.HTTPException, needs: str) -> None:
        fix = ""
        if error.status == 401:
            fix = TOKEN_FIX
        elif error.code == LOCKED:
            fix = "Unlock the thread, or start a new one."
        elif error.status == 403:
            fix = f"In that channel, give the bot's role these permissions: {needs or ', '.join(PERMISSIONS)}."
        super().__init__(f"Discord refused: {error.text or error.status} (code {error.code}). {fix}".strip())
        self.code = error.code


class Client(discord.Client):
    pause = 5.0  # seconds before trying again; Discord allows one identify in that time

    def __init__(self, access: Access) -> None:
        super().__init__(
            intents=discord.Intents(**dict.fromkeys(INTENTS, True)),
            allowed_mentions=discord.AllowedMentions.none(),
            max_messages=None,
            max_ratelimit_timeout=30,
        )
        self.access = access
        self._signed_in = asyncio.Event()
        self._next_identify = 0.0
        self._quick_identifies = 0

    async def setup_hook(self) -> None:
        self._signed_in.set()

    @asynccontextmanager
    async def calling(self, needs: str = "", signed_in: bool = True) -> AsyncIterator[None]:
        """Bounds the requests made inside it and translates their errors. `needs` names their permissions."""
        try:
            async with asyncio.timeout(_CALL_SECONDS):
                if signed_in:
                    await self._signed_in.wait()
                if self.is_closed():
                    raise Unreachable("The connection to Discord is closed.")
                yield
        except discord.RateLimited as error:
            raise RateLimited(error.retry_after) from error
        except discord.HTTPException as error:
            if error.status == 429:
                raise RateLimited(float(error.response.headers.get("Retry-After", self.pause))) from error
            if error.status >= 500:
                raise Unreachable(f"Discord answered with error {error.status}.") from error
            raise DiscordRefused(error, needs) from error
        except (aiohttp.ClientError, OSError) as error:
            raise Unreachable(f"Discord is out of reach ({type(error).__name__}). Check the network.") from error

    async def sign_in(self) -> None:
        # discord.py keeps both addresses on classes, so a process talks to one Discord.
        Route.BASE = self.access.api_url
        DiscordWebSocket.DEFAULT_GATEWAY = yarl.URL(self.access.gateway_url)
        try:
            async with self.calling(signed_in=False):
                await self.login(self.access.token)
        except discord.LoginFailure:
            raise SetupError(f"Discord rejected the token. {TOKEN_FIX}") from None
        except Refused as error:
            raise SetupError(f"Signing in failed; check DISCORD_API_URL if it is set. {error}") from None

    async def stay_connected(self) -> None:
        failures = 0
        while not self.is_closed():
            try:
                if not self._signed_in.is_set():
                    await self.sign_in()
                await self.connect()
                return
            except discord.PrivilegedIntentsRequired:
                raise SetupError(f"Discord will not show the bot what people write. {INTENT_FIX}") from None
            except discord.ConnectionClosed as error:
                fix = TOKEN_FIX if error.code == 4004 else "Run steerbot doctor."
                raise SetupError(f"Discord closed the connection for good (code {error.code}). {fix}") from None
            except (Unreachable, RateLimited) as error:
                log.warning("%s Trying again.", error)
                await self.http.close()  # each login opens a session, which owns the connector
                self.http.connector = discord.utils.MISSING
            except AttributeError:
                if self.ws is not None:  # discord.py trips over its missing socket when the first connect fails
                    raise
                log.warning("Discord's gateway is out of reach. Trying again.")
            await asyncio.sleep(self._backoff(failures))
            failures += 1

    async def before_identify_hook(self, shard_id: int | None, *, initial: bool = False) -> None:
        wait = self._next_identify - time.monotonic()
        self._quick_identifies = self._quick_identifies + 1 if wait > -_LONGEST_PAUSE else 0
        await asyncio.sleep(wait)
        self._next_identify = time.monotonic() + self._backoff(self._quick_identifies)

    def _backoff(self, failures: int) -> float:
        return min(self.pause * (1 << min(failures, 10)), _LONGEST_PAUSE)

    async def sync_commands(self) -> None:
        """Register the slash commands, unless Discord has them already: it allows few changes a day."""

        def outline(commands: list[Any]) -> dict[str, Any]:
            return {
                command["name"]: (
                    command["description"],
                    bool(command.get("required")),
                    outline(command.get("options") or []),
                )
                for command in commands
            }

        async with self.calling():
            assert self.application_id
            if outline(await self.http.get_global_commands(self.application_id)) != outline(slash_commands()):
                await self.http.bulk_upsert_global_commands(self.application_id, slash_commands())
