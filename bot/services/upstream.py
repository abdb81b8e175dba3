"""Sends a request to its service: the one place where a credential is added, and removed from the reply."""

import asyncio
import ssl
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from http.cookiejar import CookieJar, DefaultCookiePolicy
from pathlib import Path

import httpx2

from bot.core.errors import SteerbotError
from bot.core.tenure import check_tenure
from bot.services.messages import Headers, Request, StreamedReply, header, without
from bot.services.repositories import git_repository
from bot.services.scrubbing import Scrubber
from bot.services.service import Service

CONNECT_SECONDS = 30
SILENCE_SECONDS = 600
HOP_HEADERS = ("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "http2-settings")
# A session's cookie would be as good as the credential, and `alt-svc` leads around the proxy.
_WITHHELD = (*HOP_HEADERS, "set-cookie", "alt-svc", "content-encoding", "proxy-authenticate")
_BEFORE_SENDING = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, httpx2.PoolTimeout)
_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_CHUNK_BYTES = 2**16


class NotSent(SteerbotError):
    """No connection was made, so the service has seen nothing."""


class NoReply(SteerbotError):
    """The request may have arrived."""


class Upstream:
    """It never follows a redirect or sends a request twice. It obeys the bot's own HTTPS_PROXY and NO_PROXY."""

    def __init__(self) -> None:
        self._clients: dict[tuple[Path | None, bool], httpx2.AsyncClient] = {}
        self._opening = asyncio.Lock()

    @asynccontextmanager
    async def send(
        self, request: Request, service: Service, *, has_credential: bool, is_write: bool = False
    ) -> AsyncIterator[StreamedReply]:
        headers = _with_credential(request, service) if has_credential else request.headers
        # A compressed reply could not be searched for the credential.
        headers = (*headers, ("accept-encoding", "identity"))
        if not header(headers, "user-agent"):  # GitHub answers nothing without one
            headers = (*headers, ("user-agent", "steerbot"))
        if request.body:
            headers = (*headers, ("content-length", str(len(request.body))))
        outgoing = httpx2.Request(
            request.method,
            request.origin.url,
            headers=[(name.encode(), value.encode("latin-1", "replace")) for name, value in headers],
            content=_in_pieces(request.body) if len(request.body) > _CHUNK_BYTES else request.body or None,
            extensions={"timeout": httpx2.Timeout(SILENCE_SECONDS, connect=CONNECT_SECONDS).as_dict()},
        )
        if is_write:
            outgoing.extensions["trace"] = _send_only_as_leader
        outgoing.url = outgoing.url.copy_with(raw_path=request.target.encode())
        scrubber = Scrubber(service.secrets)
        try:
            response = await (await self._client(service.ca_file, is_write)).send(outgoing, stream=True)
        except (*_BEFORE_SENDING, OSError) as error:
            raise NotSent(f"Cannot reach {request.origin.authority}: {_cause(error, scrubber)}") from None
        except httpx2.HTTPError as error:
            raise NoReply(f"{request.origin.authority} gave no reply: {_cause(error, scrubber)}") from None
        body = _scrubbed(response, scrubber)
        try:
            yield StreamedReply(response.status_code, _reply_headers(response, scrubber), body)
        finally:
            await body.aclose()
            await response.aclose()

    async def close(self) -> None:
        for client in self._clients.values():
            await client.aclose()

    async def _client(self, ca_file: Path | None, is_write: bool) -> httpx2.AsyncClient:
        key = ca_file, is_write
        if key not in self._clients:
            async with self._opening:
                if key not in self._clients:
                    self._clients[key] = await asyncio.to_thread(_new_client, ca_file, is_write)
        return self._clients[key]


async def _send_only_as_leader(event: str, details: object) -> None:
    """Connecting can take longer than a lease lasts."""
    if event.endswith(("send_request_headers.started", "send_request_body.started")):
        check_tenure()


def _new_client(ca_file: Path | None, is_write: bool) -> httpx2.AsyncClient:
    context = ssl.create_default_context()
    if ca_file:
        context.load_verify_locations(ca_file)
    # On a connection that the server had just closed, nobody could say whether a write had arrived.
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0 if is_write else 32)
    no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=()))
    # A proxy would get the credential, and look for the service on its own machine.
    direct = dict.fromkeys(("all://localhost", "all://127.0.0.1"))
    return httpx2.AsyncClient(verify=context, limits=limits, cookies=no_cookies, mounts=direct)


def _with_credential(request: Request, service: Service) -> Headers:
    if service.is_model:  # each provider, and each agent, has its own header for the key
        return tuple(
            (name, _with_keys(value, service) if name in _KEY_HEADERS else value) for name, value in request.headers
        )
    added = dict(service.headers)
    if service.kind:
        is_git = git_repository(request, service)
        added["authorization"] = f"Basic {service.git_login}" if is_git else f"Bearer {service.token}"
    return (*without(request.headers, *added), *added.items())


def _with_keys(value: str, service: Service) -> str:
    scheme, space, given = value.rpartition(" ")
    return scheme + space + service.model_keys.get(given, given)


async def _in_pieces(body: bytes) -> AsyncIterator[bytes]:
    """Encrypting it all at once would hold up every thread."""
    for start in range(0, len(body), _CHUNK_BYTES):
        yield body[start : start + _CHUNK_BYTES]


def _reply_headers(response: httpx2.Response, scrubber: Scrubber) -> Headers:
    headers = tuple(
        (scrubber.whole(name).decode().lower(), scrubber.whole(value).decode("latin-1"))
        for name, value in response.headers.raw
    )
    was_compressed = header(headers, "content-encoding") not in ("", "identity")
    return without(headers, *_WITHHELD, *(["content-length"] if was_compressed else []))


async def _scrubbed(response: httpx2.Response, scrubber: Scrubber) -> AsyncGenerator[bytes]:
    try:
        async for chunk in response.aiter_bytes():
            if safe := scrubber.feed(chunk):
                yield safe
    except httpx2.HTTPError as error:
        raise NoReply(f"The reply broke off: {_cause(error, scrubber)}") from None
    if rest := scrubber.finish():
        yield rest


def _cause(error: Exception, scrubber: Scrubber) -> str:
    cause = scrubber.whole(str(error).encode(errors="replace")).decode() or type(error).__name__
    if "CERTIFICATE_VERIFY_FAILED" in cause:
        return f"{cause}. The operator can name its authority in the service's ca_file."
    return cause
