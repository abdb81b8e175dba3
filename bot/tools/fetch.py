"""Downloads one page as text, within bounds, and connects to no private address that the operator did not list."""

import asyncio
import socket
import warnings
from collections.abc import Callable, Collection

import aiohttp
from yarl import URL

from bot.concurrency import DaemonPool
from bot.core.masking import Mask
from bot.tools.base import ToolError
from bot.workspace.cuts import MAX_SECRET_BYTES
from bot.workspace.hosts import address_allowed, exact_hosts, host_allowed

MAX_BYTES = 2_000_000  # after decompression
MAX_REDIRECTS = 5
MAX_URL_LENGTH = 8_000
TIMEOUT = 30

_HEADERS = {"User-Agent": "steerbot", "Accept": "text/html, text/*;q=0.9, */*;q=0.5"}
# Model calls pass through the default executor, so slow pages must not fill it.
_readers = DaemonPool(2, "read-page")


def parse_url(text: str, base: URL | None = None) -> URL:
    try:
        url = base.join(URL(text)) if base else URL(text)
        is_web_url = url.scheme in ("http", "https") and bool(url.host)
    except ValueError:
        is_web_url = False
    if not is_web_url or len(text) > MAX_URL_LENGTH:
        raise ToolError(f"Only a full http:// or https:// URL of up to {MAX_URL_LENGTH} characters can be fetched.")
    if "@" in url.raw_authority:
        raise ToolError("A URL with a user name or password is not fetched. Leave them out.")
    return url


def host_of(url: URL) -> str:
    """In ASCII, so that an approver sees a look-alike name for what it is."""
    return (url.raw_host or "").lower().rstrip(".")


def is_listed(url: URL, hosts: Collection[str]) -> bool:
    return host_allowed(host_of(url), url.port or 0, hosts)


async def fetch(url: URL, *, listed: Collection[str], may_follow: Callable[[URL], bool], mask: Mask) -> str:
    try:
        async with asyncio.timeout(TIMEOUT):
            for _ in range(MAX_REDIRECTS + 1):
                async with (
                    _session_for(url, listed) as session,
                    session.get(url, headers=_HEADERS, allow_redirects=False) as response,
                ):
                    is_redirect = 300 <= response.status < 400 and "Location" in response.headers
                    if not is_redirect:
                        return await _read(response, mask)
                    url = parse_url(response.headers["Location"], url)
                if not may_follow(url):
                    raise ToolError(f"The page redirects to {url}, on a host that needs approval. Fetch that to ask.")
    except TimeoutError:
        raise ToolError(f"{host_of(url)} did not deliver a readable page in {TIMEOUT} s.") from None
    except (aiohttp.ClientError, OSError, UnicodeError, LookupError) as error:
        cause = error.strerror if isinstance(error, aiohttp.ClientConnectorError) else None
        raise ToolError(f"Could not fetch from {host_of(url)}: {cause or error}") from None
    raise ToolError(f"The page redirects more than {MAX_REDIRECTS} times.")


def _session_for(url: URL, listed: Collection[str]) -> aiohttp.ClientSession:
    may_be_private = is_listed(url, exact_hosts(listed))
    connector = aiohttp.TCPConnector(socket_factory=None if may_be_private else _public_socket)
    return aiohttp.ClientSession(connector=connector)


def _public_socket(target: aiohttp.AddrInfoType) -> socket.socket:
    """Judges the very address that is dialled, so a name cannot resolve differently after the check."""
    family, kind, protocol, _, address = target
    ip, port = address[:2]
    if not address_allowed(ip, port, allowed=()):
        raise OSError(0, "it is a private address. The operator can list the host in STEERBOT_ALLOWED_HOSTS.")
    return socket.socket(family, kind, protocol)


async def _read(response: aiohttp.ClientResponse, mask: Mask) -> str:
    if response.status >= 300:
        raise ToolError(f"{host_of(response.url)} answered {response.status} {response.reason}.")
    kind = response.content_type
    is_text = kind.startswith("text/") or kind.endswith(("json", "xml", "yaml", "toml", "javascript"))
    if not is_text:
        raise ToolError(f"The page is {kind}, not text. Download it with the shell instead.")
    try:
        body = await response.content.readexactly(MAX_BYTES + MAX_SECRET_BYTES)
    except asyncio.IncompleteReadError as ended:
        body = ended.partial
    reading = _readers.submit(
        _readable_text, body, is_html="html" in kind, charset=response.charset, url=str(response.url), mask=mask
    )
    text = await asyncio.wrap_future(reading) or "[The page has no readable text. It may need JavaScript.]"
    if len(body) > MAX_BYTES:
        text += f"\n\n[Cut after {MAX_BYTES:,} bytes.]"
    return text


def _readable_text(body: bytes, *, is_html: bool, charset: str | None, url: str, mask: Mask) -> str | None:
    if is_html and not charset and len(body) <= MAX_BYTES:
        return _main_text(body, url)  # as bytes, so that its encoding is guessed
    page = _decode_within_limit(body, charset or "utf-8", mask)
    return _main_text(page, url) if is_html else page


def _decode_within_limit(body: bytes, charset: str, mask: Mask) -> str:
    text = body.decode(charset, "replace")
    if len(body) <= MAX_BYTES:
        return text
    excess = len(text) - len(body[:MAX_BYTES].decode(charset, "replace"))
    masked = mask(text)
    # Counted from the end, since masking shortens the text, and the download too may have stopped inside a secret.
    return masked[: max(0, len(masked) - excess)]


def _main_text(html: str | bytes, url: str) -> str | None:
    warnings.filterwarnings("ignore", "SOCKS support")  # printed by the import, about a downloader that we do not use
    import trafilatura

    return trafilatura.extract(html, url, fast=True, output_format="markdown", include_links=True)
