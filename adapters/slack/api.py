"""Slack's Web API. A call makes one bounded attempt, and fails only in the ways that the engine understands."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias
from urllib.request import proxy_bypass

import aiohttp
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient
from yarl import URL

from adapters.slack.config import TOKENS, Config
from bot.chat.adapter import RateLimited, Refused, Unreachable
from bot.core.errors import SetupError
from bot.core.inputs import MAX_FILE_BYTES

Json: TypeAlias = dict[str, Any]

# Below this level the SDK logs whole messages, and warns about options that are deliberate here.
sdk_log = logging.getLogger("adapters.slack.sdk")
sdk_log.setLevel(logging.ERROR)

_BAD_TOKEN = {"invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive"}
_PASSING = {"internal_error", "fatal_error", "service_unavailable", "request_timeout", "team_added_to_org"}
_REMEDIES = {
    "not_in_channel": "Invite the bot to the channel with /invite.",
    "channel_not_found": "Invite the bot to the channel with /invite.",
    "missing_scope": "Run steerbot doctor to see which scope to add.",
}
_FILE_TIMEOUT = aiohttp.ClientTimeout(total=120)
_READ_ATTEMPTS = 5


class SlackRefused(Refused):
    def __init__(self, method: str, code: str) -> None:
        super().__init__(f"Slack refused {method} ({code}). {_REMEDIES.get(code, '')}".strip())
        self.code = code


@dataclass(frozen=True, slots=True)
class Identity:
    user: str
    bot: str
    team: str
    enterprise: str
    title: str
    scopes: frozenset[str]


@contextmanager
def reaching_slack() -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, OSError) as error:  # named by type alone, as its text may hold a signed URL
        raise Unreachable(f"Slack could not be reached ({type(error).__name__}).") from None


class Api:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.client = AsyncWebClient(config.bot_token, config.api_url, retry_handlers=[], logger=sdk_log)
        if proxy_bypass(URL(config.api_url).host or ""):  # the SDK reads HTTPS_PROXY but not NO_PROXY
            self.client.proxy = None
        self._me: Identity | None = None
        self._rejections: asyncio.Queue[SetupError] = asyncio.Queue(1)

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        timeout = aiohttp.ClientTimeout(total=20)
        async with aiohttp.ClientSession(timeout=timeout, proxy=self.client.proxy) as self.client.session:
            yield

    @property
    def session(self) -> aiohttp.ClientSession:
        if self.client.session is None or self.client.session.closed:
            raise Unreachable("Slack is not connected.")
        return self.client.session

    @property
    def me(self) -> Identity:
        if self._me is None:
            raise Unreachable("Slack is not connected.")
        return self._me

    async def identify(self) -> Identity:
        data, headers = await self._sign_in("auth.test", "SLACK_BOT_TOKEN", self.config.bot_token)
        self._me = Identity(
            user=data["user_id"],
            bot=data["bot_id"],
            team=data["team_id"],
            enterprise=data.get("enterprise_id") or "",
            title=f"@{data['user']} in {data['team']}",
            scopes=frozenset(headers.get("x-oauth-scopes", "").replace(",", " ").split()),
        )
        return self._me

    async def socket_url(self) -> str:
        data, _ = await self._sign_in("apps.connections.open", "SLACK_APP_TOKEN", self.config.app_token)
        return str(data["url"])

    async def watch_token(self) -> None:
        """Raises `SetupError` once any call finds the bot token revoked."""
        raise await self._rejections.get()

    async def call(self, method: str, **arguments: Any) -> Json:
        try:
            return (await self._request(method, arguments))[0]
        except SlackRefused as error:
            if error.code not in _BAD_TOKEN:
                raise
            rejection = _rejected("SLACK_BOT_TOKEN", error)
            if self._rejections.empty():
                self._rejections.put_nowait(rejection)
            raise Unreachable(str(rejection)) from None  # not Refused: the post must wait for a new token

    async def read(self, method: str, **arguments: Any) -> Json:
        """`call` for one request among many, where giving up on a 429 would waste the others."""
        for _ in range(_READ_ATTEMPTS - 1):
            try:
                return await self.call(method, **arguments)
            except RateLimited as limit:
                await asyncio.sleep(min(limit.retry_after, 60))
        return await self.call(method, **arguments)

    async def pages(self, method: str, field: str, most: int, **arguments: Any) -> AsyncIterator[list[Json]]:
        cursor = None
        for _ in range(most):
            page = await self.read(method, cursor=cursor, limit=500, **arguments)
            yield page[field]
            if not (cursor := page.get("response_metadata", {}).get("next_cursor")):
                return
        logging.getLogger(__name__).warning("Stopped reading Slack's %s after %d pages.", method, most)

    async def upload(self, name: str, content: bytes, place: Json) -> str:
        """The steps of the SDK's `files_upload_v2`, each with our error handling. Returns the file's id."""
        if not content:
            raise Refused(f"Slack does not accept empty files, and {name} is empty.")
        slot = await self.call("files.getUploadURLExternal", filename=name, length=len(content))
        with reaching_slack():
            async with self.session.post(slot["upload_url"], data=content, timeout=_FILE_TIMEOUT) as response:
                response.raise_for_status()
        await self.call("files.completeUploadExternal", files=[{"id": slot["file_id"], "title": name}], **place)
        return str(slot["file_id"])

    async def download(self, url: str) -> bytes:
        if not url.startswith(("https://files.slack.com/", f"{URL(self.config.api_url).origin()}/")):
            raise Refused("That file is not stored in Slack. Upload the file itself instead of a link to it.")
        if "files:read" not in self.me.scopes:  # Slack would answer 200 with its login page
            raise SlackRefused("the download", "missing_scope")
        headers = {"Authorization": f"Bearer {self.config.bot_token}"}  # aiohttp drops it on a redirect elsewhere
        with reaching_slack():
            async with self.session.get(url, headers=headers, timeout=_FILE_TIMEOUT) as response:
                if response.status != 200:
                    raise _failure("the download", response.status, response.headers, "")
                content = bytearray()
                async for chunk in response.content.iter_any():
                    content += chunk
                    if len(content) > MAX_FILE_BYTES:
                        raise Refused(f"That file is over the limit of {MAX_FILE_BYTES >> 20} MiB.")
                return bytes(content)

    async def _sign_in(self, method: str, setting: str, token: str) -> tuple[Json, Any]:
        try:
            return await self._request(method, {"token": token})
        except SlackRefused as error:
            if error.code.startswith("HTTP"):
                raise SetupError(f"{error} Check SLACK_API_URL and any proxy.") from None
            raise _rejected(setting, error) from None

    async def _request(self, method: str, arguments: Json) -> tuple[Json, Any]:
        _ = self.session  # without one, the SDK would open its own
        given = {name: value for name, value in arguments.items() if value is not None}
        nested = any(isinstance(value, list | dict) for value in given.values())  # read methods take no JSON
        try:
            with reaching_slack():
                call = self.client.api_call
                response = await (call(method, json=given) if nested else call(method, params=given))
        except SlackApiError as error:
            reply = error.response
            if isinstance(reply, aiohttp.ClientResponse):
                raise Unreachable(f"Slack's reply to {method} was cut short.") from None
            code = reply.data.get("error", "") if isinstance(reply.data, dict) else ""
            raise _failure(method, reply.status_code, reply.headers, code) from None
        if not isinstance(response.data, dict):
            raise Unreachable(f"Slack's reply to {method} was not JSON.")
        return response.data, response.headers


def _failure(method: str, status: int, headers: Any, code: str) -> Exception:
    if status == 429 or code in ("ratelimited", "rate_limited"):
        return RateLimited(float(headers.get("Retry-After", 1)))
    if status >= 500 or code in _PASSING or (status == 200 and not code):
        return Unreachable(f"Slack failed on {method} ({code or status}).")
    return SlackRefused(method, code or f"HTTP {status}")


def _rejected(setting: str, error: SlackRefused) -> SetupError:
    return SetupError(f"Slack rejected {setting} ({error.code}). Set it to {TOKENS[setting]}.")
