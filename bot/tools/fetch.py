"""Downloads one page as text, within bounds, and connects to no private address that the operator did not list."""

import asyncio
import socket
import warnings
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor

import aiohttp
from yarl import URL

from bot.tools.base import ToolError
from bot.workspace.hosts import address_allowed, exact_hosts, host_allowed

MAX_BYTES = 2_000_000  # after decompression
MAX_REDIRECTS = 5
MAX_URL_LENGTH = 8_000
TIMEOUT = 30

_HEADERS = {"User-Agent": "steerbot", "Accept": "text/html, text/*;q=0.9, */*;q=0.5"}
# Model calls pass through the default executor, so slow pages must not fill it.
_readers = ThreadPoolExecutor(2, "read-page")


def parse_url(text: str, base: URL | None = None) -> URL:
    try:
        url = base.join(URL(text)) if base else URL(text)
        valid = url.scheme in ("http", "https") and url.host and len(text) <= MAX_URL_LENGTH
    except ValueError:
        valid = False
    if not valid:
        raise ToolError(f"Only a full http:// or https:// URL of up to {MAX_URL_LENGTH} characters can be fetched.")
    if "@" in url.raw_authority:
        raise ToolError("A URL with a user name or password is not fetched. Leave them out.")
    return url


def host_of(url: URL) -> str:
    """In ASCII, so that an approver sees a look-alike name for what it is."""
    return (url.raw_host or "").lower().rstrip(".")


def is_listed(url: URL, hosts: Collection[str]) -> bool:
    return host_allowed(host_of(url), url.port or 0, hosts)


async def fetch(url: URL, listed: Collection[str], may_follow: Callable[[URL], bool]) -> str:
    try:
        async with asyncio.timeout(TIMEOUT):
            for _ in range(MAX_REDIRECTS + 1):
                guard = None if is_listed(url, exact_hosts(listed)) else _public_socket
                async with (
                    aiohttp.ClientSession(connector=aiohttp.TCPConnector(socket_factory=guard)) as session,
                    session.get(url, headers=_HEADERS, allow_redirects=False) as response,
                ):
                    if not (300 <= response.status < 400 and "Location" in response.headers):
                        return await _read(response)
                    url = parse_url(response.headers["Location"], url)
                if not may_follow(url):
                    raise ToolError(f"The page redirects to {url}, on a host that needs approval. Fetch that to ask.")
    except TimeoutError:
        raise ToolError(f"{host_of(url)} did not deliver a readable page in {TIMEOUT} s.") from None
    except (aiohttp.ClientError, OSError, UnicodeError, LookupError) as error:
        cause = error.strerror if isinstance(error, aiohttp.ClientConnectorError) else None
        raise ToolError(f"Could not fetch from {host_of(url)}: {cause or error}") from None
    raise ToolError(f"The page redirects more than {MAX_REDIRECTS} times.")


def _public_socket(target: aiohttp.AddrInfoType) -> socket.socket:
    """Judges the very address that is dialled, so a name cannot resolve differently after the check."""
    family, kind, protocol, _, address = target
    if not address_allowed(address[0], address[1], ()):
        raise OSError(0, "it is a private address. The operator can list the host in STEERBOT_ALLOWED_HOSTS.")
    return socket.socket(family, kind, protocol)


async def _read(response: aiohttp.ClientResponse) -> str:
    if response.status >= 300:
        raise ToolError(f"{host_of(response.url)} answered {response.status} {response.reason}.")
    kind = response.content_type
    if not (kind.startswith("text/") or kind.endswith(("json", "xml", "yaml", "toml", "javascript"))):
        raise ToolError(f"The page is {kind}, not text. Download it with the shell instead.")
    try:
        body, cut = await response.content.readexactly(MAX_BYTES + 1), f"\n\n[Cut after {MAX_BYTES:,} bytes.]"
    except asyncio.IncompleteReadError as whole:
        body, cut = whole.partial, ""
    reading = _readers.submit(_text, body[:MAX_BYTES], kind, response.charset, str(response.url))
    text = await asyncio.wrap_future(reading)
    return (text or "[The page has no readable text. It may need JavaScript.]") + cut


def _text(body: bytes, kind: str, charset: str | None, url: str) -> str | None:
    if "html" not in kind:
        return body.decode(charset or "utf-8", "replace")
    warnings.filterwarnings("ignore", "SOCKS support")  # printed by the import, about a downloader that we do not use
    import trafilatura

    page = body.decode(charset, "replace") if charset else body
    return trafilatura.extract(page, url, fast=True, output_format="markdown", include_links=True)
