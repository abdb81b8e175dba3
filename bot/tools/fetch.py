"""Downloads one page or document, within bounds, and connects to no private address that the operator did not list."""

import asyncio
import socket
from collections.abc import Callable, Collection
from contextlib import suppress

import aiohttp
from yarl import URL

from bot.core.masking import Mask
from bot.tools.base import Result, ToolError
from bot.tools.contents import bytes_wanted, result_of
from bot.tools.documents import SNIFFED_BYTES
from bot.workspace.hosts import address_allowed, exact_hosts, host_allowed

MAX_REDIRECTS = 5
MAX_URL_LENGTH = 8_000
TIMEOUT = 30

_HEADERS = {"User-Agent": "steerbot", "Accept": "text/html, text/*;q=0.9, */*;q=0.5"}
# Names that are reserved for private networks. Looking any other up before an approval would already send it out.
_PRIVATE_NAMES = (".localhost", ".local", ".internal", ".home.arpa")
_PRIVATE = "it is a private address. The operator can list the host in STEERBOT_ALLOWED_HOSTS."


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


def refuse_if_private(url: URL, listed: Collection[str]) -> None:
    """As far as the URL itself tells, so that nobody is asked to approve what cannot work."""
    host = host_of(url)
    with suppress(OSError):
        host = socket.inet_ntoa(socket.inet_aton(host))  # an address has other spellings, such as 127.1
    try:
        is_private = not address_allowed(host, url.port or 0, allowed=())
    except ValueError:
        is_private = "." not in host or host.endswith(_PRIVATE_NAMES)
    if is_private and not is_listed(url, exact_hosts(listed)):
        raise ToolError(f"{host_of(url)} is not fetched: {_PRIVATE} For a server that you started, use the shell.")


async def fetch(url: URL, *, listed: Collection[str], may_follow: Callable[[URL], bool], mask: Mask) -> Result:
    try:
        async with asyncio.timeout(TIMEOUT):
            for _ in range(MAX_REDIRECTS + 1):
                async with (
                    _session_for(url, listed) as session,
                    session.get(url, headers=_HEADERS, allow_redirects=False) as response,
                ):
                    is_redirect = 300 <= response.status < 400 and "Location" in response.headers
                    if not is_redirect:
                        body = await _body(response)
                        break
                    url = parse_url(response.headers["Location"], url)
                if not may_follow(url):
                    raise ToolError(f"The page redirects to {url}, on a host that needs approval. Fetch that to ask.")
            else:
                raise ToolError(f"The page redirects more than {MAX_REDIRECTS} times.")
    except TimeoutError:
        raise ToolError(f"{host_of(url)} did not deliver a readable page in {TIMEOUT} s.") from None
    except (aiohttp.ClientError, OSError, UnicodeError, LookupError) as error:
        cause = error.strerror if isinstance(error, aiohttp.ClientConnectorError) else None
        raise ToolError(f"Could not fetch from {host_of(url)}: {cause or error}") from None
    return await result_of(body, name=str(url), content_type=response.content_type, charset=response.charset, mask=mask)


def _session_for(url: URL, listed: Collection[str]) -> aiohttp.ClientSession:
    may_be_private = is_listed(url, exact_hosts(listed))
    connector = aiohttp.TCPConnector(socket_factory=None if may_be_private else _public_socket)
    return aiohttp.ClientSession(connector=connector)


def _public_socket(target: aiohttp.AddrInfoType) -> socket.socket:
    """Judges the very address that is dialled, so a name cannot resolve differently after the check."""
    family, kind, protocol, _, address = target
    ip, port = address[:2]
    if not address_allowed(ip, port, allowed=()):
        raise OSError(0, _PRIVATE)
    return socket.socket(family, kind, protocol)


async def _body(response: aiohttp.ClientResponse) -> bytes:
    """As much as can be used, counted after decompression."""
    if response.status >= 300:
        raise ToolError(f"{host_of(response.url)} answered {response.status} {response.reason}.")
    start = await _read(response, SNIFFED_BYTES)
    wanted = bytes_wanted(start, name=str(response.url), content_type=response.content_type)
    return start + await _read(response, wanted - len(start))


async def _read(response: aiohttp.ClientResponse, size: int) -> bytes:
    try:
        return await response.content.readexactly(size)
    except asyncio.IncompleteReadError as ended:
        return ended.partial
