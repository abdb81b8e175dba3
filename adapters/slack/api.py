"""Slack's Web API. A call makes one bounded attempt, and fails only in the ways that the engine understands."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias
from urllib.request import proxy_bypass

import aiohttp
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient
from yarl import URL

from adapters.slack.config import TOKENS, SlackConfig
from bot.chat.adapter import RateLimited, Refused, ShutOut, Unreachable
from bot.chat.fencing import fenced_requests
from bot.core.errors import SetupError

log = logging.getLogger(__name__)

Json: TypeAlias = dict[str, Any]

# Below this level the SDK logs whole messages, and warns about options that are deliberate here.
sdk_log = logging.getLogger("adapters.slack.sdk")
sdk_log.setLevel(logging.ERROR)

_BAD_TOKEN = {"invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive"}
_TRANSIENT = {"internal_error", "fatal_error", "service_unavailable", "request_timeout", "team_added_to_org"}
_INVITE = "Invite the bot to the channel with /invite."
_UNARCHIVE = "Unarchive the channel, or ask in another."
_ASK_AN_ADMIN = "Ask a Slack admin to let the bot post there."
_SHUT_OUT = {
    "not_in_channel": _INVITE,
    "channel_not_found": _INVITE,
    "is_archived": _UNARCHIVE,
    "is_inactive": _UNARCHIVE,
    "restricted_action": _ASK_AN_ADMIN,
    "restricted_action_read_only_channel": _ASK_AN_ADMIN,
    "restricted_action_non_threadable_channel": _ASK_AN_ADMIN,
    "restricted_action_thread_locked": "Start a new thread.",
    "messages_tab_disabled": "Turn on the Messages Tab under App Home.",
}
_NO_AGENT = "Use manifests/slack-agent.json on a plan that has agents, or unset SLACK_AGENT_STATUS."
_REMEDIES = _SHUT_OUT | {
    "missing_scope": "Run steerbot doctor to see which scope to add.",
    "not_authorized": _NO_AGENT,
    "feature_disabled": _NO_AGENT,
}
_CALL_TIMEOUT = aiohttp.ClientTimeout(total=20)
_PATIENT_ATTEMPTS = 5
_LONGEST_WAIT = 60
PAGE_SIZE = 500


class SlackRefused(Refused):
    def __init__(self, method: str, code: str, status: int = 200) -> None:
        """`code` is Slack's name for the error; it is empty if there was only an HTTP status."""
        cause = code or f"HTTP {status}"
        remedy = _REMEDIES.get(code, "")
        super().__init__(f"Slack refused {method} ({cause}). {remedy}".strip())
        self.code = code


class SlackShutOut(SlackRefused, ShutOut):
    pass


@dataclass(frozen=True, slots=True)
class Identity:
    """Who the bot is, as `auth.test` says."""

    user: str
    bot: str
    team: str
    enterprise: str
    title: str
    scopes: frozenset[str]
    url: str = "https://slack.com/"  # of its workspace


@dataclass(frozen=True, slots=True)
class _Response:
    data: Json
    headers: Mapping[str, str]


@contextmanager
def reaching_slack() -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, OSError) as error:  # named by type alone, as its text may hold a signed URL
        raise Unreachable(f"Slack could not be reached ({type(error).__name__}).") from None


class Api:
    def __init__(self, config: SlackConfig) -> None:
        self._config = config
        self.client = AsyncWebClient(token=config.bot_token, base_url=config.api_url, retry_handlers=[], logger=sdk_log)
        if proxy_bypass(URL(config.api_url).host or ""):  # the SDK reads HTTPS_PROXY but not NO_PROXY
            self.client.proxy = None
        self._me: Identity | None = None
        self._rejections: asyncio.Queue[SetupError] = asyncio.Queue(maxsize=1)

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        session = aiohttp.ClientSession(
            timeout=_CALL_TIMEOUT, proxy=self.client.proxy, trace_configs=[fenced_requests()]
        )
        async with session:
            self.client.session = session
            yield

    def require_session(self) -> aiohttp.ClientSession:
        if self.client.session is None or self.client.session.closed:
            raise Unreachable("Slack is not connected.")
        return self.client.session

    @property
    def me(self) -> Identity:
        if self._me is None:
            raise Unreachable("Slack is not connected.")
        return self._me

    async def identify(self) -> Identity:
        response = await self._sign_in("auth.test", setting="SLACK_BOT_TOKEN", token=self._config.bot_token)
        data = response.data
        scopes = response.headers.get("x-oauth-scopes", "")
        self._me = Identity(
            user=data["user_id"],
            bot=data["bot_id"],
            team=data["team_id"],
            enterprise=data.get("enterprise_id") or "",
            title=f"@{data['user']} in {data['team']}",
            scopes=frozenset(scopes.replace(",", " ").split()),
            url=data.get("url") or "https://slack.com/",
        )
        return self._me

    async def socket_url(self) -> str:
        response = await self._sign_in("apps.connections.open", setting="SLACK_APP_TOKEN", token=self._config.app_token)
        return str(response.data["url"])

    async def watch_token(self) -> None:
        """Raises `SetupError` once any call finds the bot token revoked."""
        raise await self._rejections.get()

    async def call(self, method: str, **arguments: Any) -> Json:
        try:
            response = await self._request(method, arguments)
        except SlackRefused as error:
            if error.code not in _BAD_TOKEN:
                raise
            rejection = _rejected("SLACK_BOT_TOKEN", error)
            if self._rejections.empty():
                self._rejections.put_nowait(rejection)
            raise Unreachable(str(rejection)) from None  # not Refused: the post must wait for a new token
        return response.data

    async def call_patiently(self, method: str, **arguments: Any) -> Json:
        """`call` that waits out a rate limit, for where giving up would waste the requests before it."""
        for _ in range(_PATIENT_ATTEMPTS - 1):
            try:
                return await self.call(method, **arguments)
            except RateLimited as limit:
                await asyncio.sleep(min(limit.retry_after, _LONGEST_WAIT))
        return await self.call(method, **arguments)

    async def pages(self, method: str, *, field: str, max_pages: int, **arguments: Any) -> AsyncIterator[list[Json]]:
        cursor = None
        for _ in range(max_pages):
            page = await self.call_patiently(method, cursor=cursor, limit=PAGE_SIZE, **arguments)
            yield page[field]
            cursor = next_cursor(page)
            if not cursor:
                return
        log.warning("Stopped reading Slack's %s after %d pages.", method, max_pages)

    async def respond(self, response_url: str, content: Json) -> None:
        """Answers a shortcut privately. Unlike a call, this works where the bot is no member."""
        if not response_url.startswith(("https://hooks.slack.com/", f"{URL(self._config.api_url).origin()}/")):
            raise Refused("A shortcut's reply address is not Slack's.")
        body = {"response_type": "ephemeral", "replace_original": False, **content}
        with reaching_slack():
            async with self.require_session().post(response_url, json=body) as response:
                response.raise_for_status()

    async def _sign_in(self, method: str, *, setting: str, token: str) -> _Response:
        try:
            return await self._request(method, {"token": token})
        except SlackRefused as error:
            if not error.code:  # Slack always gives one, so something else has answered
                raise SetupError(f"{error} Check SLACK_API_URL and any proxy.") from None
            raise _rejected(setting, error) from None

    async def _request(self, method: str, arguments: Json) -> _Response:
        self.require_session()  # without one, the SDK would open its own
        given = {name: value for name, value in arguments.items() if value is not None}
        # Methods that read take no JSON, so it is used only where a query string cannot hold the arguments.
        needs_json = any(isinstance(value, list | dict) for value in given.values())
        try:
            with reaching_slack():
                if needs_json:
                    response = await self.client.api_call(method, json=given)
                else:
                    response = await self.client.api_call(method, params=given)
        except SlackApiError as error:
            reply = error.response
            if isinstance(reply, aiohttp.ClientResponse):
                raise Unreachable(f"Slack's reply to {method} was cut short.") from None
            code = reply.data.get("error", "") if isinstance(reply.data, dict) else ""
            raise failure(method, status=reply.status_code, headers=reply.headers, code=code) from None
        if not isinstance(response.data, dict):
            raise Unreachable(f"Slack's reply to {method} was not JSON.")
        return _Response(data=response.data, headers=response.headers)


def next_cursor(page: Json) -> str:
    return str(page.get("response_metadata", {}).get("next_cursor") or "")


def failure(method: str, *, status: int, headers: Mapping[str, str], code: str = "") -> Exception:
    if status == 429 or code in ("ratelimited", "rate_limited"):
        return RateLimited(float(headers.get("Retry-After", 1)))
    is_garbled = status == 200 and not code
    if status >= 500 or code in _TRANSIENT or is_garbled:
        return Unreachable(f"Slack failed on {method} ({code or status}).")
    return (SlackShutOut if code in _SHUT_OUT else SlackRefused)(method, code, status)


def _rejected(setting: str, error: SlackRefused) -> SetupError:
    return SetupError(f"Slack rejected {setting} ({error.code}). Set it to {TOKENS[setting]}.")
