"""What a workspace needs to know of services: the way to them, and what a push is."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol


class Gateway(Protocol):
    """Answers a sandbox's connections to services."""

    @property
    def variables(self) -> Mapping[str, str]:
        """For commands: placeholders where programs insist on a token."""

    @property
    def loopback_ports(self) -> Sequence[int]: ...

    def serves(self, host: str, port: int) -> bool: ...

    async def trusted(self) -> bytes:
        """The certificates that a command must trust, in PEM."""

    async def serve(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, host: str, port: int, received: bytes
    ) -> None:
        """`received` is the head of a plain request to a proxy. Without it, the client speaks as to the service.

        Reading is paused, so that no part of a TLS handshake has been taken for a request.
        """

    def for_approved_command(self) -> "Gateway": ...

    async def outwait(self, seconds: float) -> str:
        """Until a command that begins now must be killed. It returns why, or nothing if `seconds` have run out."""


@dataclass(frozen=True, slots=True)
class GitLogin:
    """How the bot's own git signs in under a URL."""

    name: str  # its service's
    url: str
    username: str = ""
    token: str = field(default="", repr=False)
    headers: Sequence[tuple[str, str]] = field(default=(), repr=False)
    ca_file: Path | None = None


@dataclass(frozen=True, slots=True)
class RefUpdate:
    old: str
    new: str
    ref: str

    @property
    def creates(self) -> bool:
        return not self.old.strip("0")

    @property
    def deletes(self) -> bool:
        return not self.new.strip("0")


@dataclass(frozen=True, slots=True)
class Push:
    updates: Sequence[RefUpdate]
    pack: bytes = field(repr=False)
    options: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class RefReport:
    """What a push does to one ref, worked out from its pack and the remote's own history."""

    update: RefUpdate
    heading: str  # one line
    only_adds: bool  # it neither deletes the ref nor drops a commit from it
    text: str = ""  # its commits and their diffs
