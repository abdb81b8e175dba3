"""A request and a reply, as the gate judges, stores and sends them."""

import hashlib
import json
import re
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias
from urllib.parse import parse_qsl, unquote, urlsplit

from bot.core.errors import SteerbotError

Headers: TypeAlias = tuple[tuple[str, str], ...]  # with names in lower case
MAX_BODY_BYTES = 64 * 2**20
_DEFAULT_PORTS = {"http": 80, "https": 443}
_LOOPBACK = ("localhost", "127.0.0.1")
_MOST_DECODINGS = 3
# Headers that a client may change as it tries again, and that do not change what is done.
_OF_ONE_ATTEMPT = re.compile(r"retry|attempt|request-?id|correlation|trace|baggage|date|time|user-agent|sdk-")


class Refusal(SteerbotError):
    """The request is not sent. The text tells its sender why, and what to do."""

    def __init__(self, reason: str, status: int = 403) -> None:
        super().__init__(reason)
        self.status = status


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    @classmethod
    def of(cls, url: str) -> Self:
        """Raises `ValueError` for what is no HTTP URL."""
        parts = urlsplit(url)
        if parts.scheme not in _DEFAULT_PORTS or not parts.hostname:
            raise ValueError(url)
        host = parts.hostname.rstrip(".").encode("idna").decode()
        return cls(parts.scheme, host, parts.port or _DEFAULT_PORTS[parts.scheme])

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _DEFAULT_PORTS[self.scheme] else f"{host}:{self.port}"

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.authority}"

    @property
    def is_loopback(self) -> bool:
        return self.host in _LOOPBACK

    def is_at(self, host: str, port: int) -> bool:
        host = host.lower().rstrip(".")
        return port == self.port and (host == self.host or (self.is_loopback and host in _LOOPBACK))


@dataclass(frozen=True, slots=True)
class Request:
    """Without the credential, which is added as it is sent."""

    method: str
    origin: Origin
    target: str  # the path and query, as they were written
    headers: Headers = ()
    body: bytes = b""

    @classmethod
    def to(cls, method: str, url: str, headers: Headers = (), body: bytes = b"") -> Self:
        parts = urlsplit(url)
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        return cls(method, Origin.of(url), target, headers, body)

    @property
    def url(self) -> str:
        return self.origin.url + self.target

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    def path_ends_with(self, part: str) -> bool:
        """However it is spelled."""
        return decoded(self.path).rstrip("/").lower().endswith(f"/{part}")

    @property
    def query(self) -> list[tuple[str, str]]:
        return parse_qsl(self.target.partition("?")[2].replace(";", "&"), keep_blank_values=True)

    @property
    def content_type(self) -> str:
        return header(self.headers, "content-type").partition(";")[0].strip().lower()

    @property
    def fingerprint(self) -> str:
        """The same for a client's retry, whose headers may differ."""
        digest = hashlib.sha256(f"{self.method} {self.url}\n".encode())
        digest.update(self.body)
        return digest.hexdigest()[:32]

    def check_is_retry_of(self, stored: bytes) -> None:
        """For one with the same fingerprint, which would be told that it had been sent when the other was."""
        differing = {name for name, _ in set(self.headers) ^ set(self.from_bytes(stored).headers)}
        if names := ", ".join(sorted(name for name in differing if not _OF_ONE_ATTEMPT.search(name))):
            advice = "Send this one when you have that one's outcome"
            raise Refusal(f"Not sent: it repeats an earlier request, but for these headers: {names}. {advice}.", 409)

    def to_bytes(self) -> bytes:
        return json.dumps([self.method, self.origin, self.target, self.headers]).encode() + b"\n" + self.body

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        head, _, body = data.partition(b"\n")
        method, origin, target, headers = json.loads(head)
        return cls(method, Origin(*origin), target, tuple((name, value) for name, value in headers), body)


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    headers: Headers = ()
    body: bytes = b""
    refusal: str = ""  # the reason, if the reply is the bot's own

    @classmethod
    def refusing(cls, reason: str, status: int = 403) -> Self:
        return cls(status, (("content-type", "text/plain; charset=utf-8"),), f"steerbot: {reason}\n".encode(), reason)

    def streamed(self) -> "StreamedReply":
        async def body() -> AsyncGenerator[bytes]:
            yield self.body

        headers = (*without(self.headers, "content-length"), ("content-length", str(len(self.body))))
        return StreamedReply(self.status, headers, body())


@dataclass(frozen=True, slots=True)
class StreamedReply:
    status: int
    headers: Headers
    body: AsyncGenerator[bytes]

    async def whole(self, limit: int) -> Reply:
        """Cut after the chunk that passes `limit`."""
        body = bytearray()
        async for chunk in self.body:
            body += chunk
            if len(body) > limit:
                break
        return Reply(self.status, self.headers, bytes(body))


def decoded(path: str) -> str:
    """A proxy in front of a service may decode it too."""
    for _ in range(_MOST_DECODINGS):
        path = unquote(path)
    return path


def header(headers: Headers, name: str) -> str:
    return ", ".join(value for known, value in headers if known == name)


def without(headers: Headers, *names: str) -> Headers:
    return tuple((name, value) for name, value in headers if name not in names)
