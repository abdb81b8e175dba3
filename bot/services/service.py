"""A service as one channel has it: where it is, its credential, and the operator's rules."""

import base64
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from bot.config.services import ForgeKind
from bot.services.messages import Headers, Origin, Request

PLACEHOLDER = "steerbot-adds-the-credential"


class Address(NamedTuple):
    origin: Origin
    prefix: str = ""  # with no slash at its end

    @classmethod
    def of(cls, url: str) -> Self:
        return cls(Origin.of(url), urlsplit(url).path.rstrip("/"))

    @property
    def url(self) -> str:
        return self.origin.url + self.prefix

    def holds(self, request: Request) -> bool:
        return request.origin == self.origin and f"{request.path}/".startswith(f"{self.prefix}/")


@dataclass(frozen=True, slots=True, kw_only=True)
class Service:
    name: str
    addresses: tuple[Address, ...]  # of a forge, the first is where its repositories are
    headers: Headers = field(default=(), repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)  # to be removed from replies
    variables: Mapping[str, str] = field(default_factory=dict)  # for commands: placeholders, and the forge's host
    reads: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    gate: tuple[str, ...] = ()
    forbid: tuple[str, ...] = ()
    ca_file: Path | None = None
    kind: ForgeKind | None = None
    token: str = field(default="", repr=False)
    username: str = ""
    repositories: tuple[str, ...] = ()  # patterns for `owner/name`, in lower case
    model_keys: Mapping[str, str] = field(default_factory=dict, repr=False)  # by the placeholder that stands for each

    @property
    def is_model(self) -> bool:
        """An external agent's provider, where every write but those in `reads` is refused."""
        return bool(self.model_keys)

    def address_of(self, request: Request) -> Address | None:
        return next((address for address in self.addresses if address.holds(request)), None)

    def path_of(self, request: Request) -> str:
        """After the prefix."""
        address = self.address_of(request)
        return request.path.removeprefix(address.prefix) if address else request.path

    @property
    def git_login(self) -> str:
        return base64.b64encode(f"{self.username}:{self.token}".encode()).decode()


def service_for(request: Request, services: Iterable[Service]) -> Service | None:
    """The one with the longest prefix, if several are at one origin."""
    found = [(len(address.prefix), service) for service in services if (address := service.address_of(request))]
    return max(found, key=lambda each: each[0])[1] if found else None


def service_at(url: str, services: Iterable[Service]) -> Service | None:
    try:
        return service_for(Request.to("GET", url), services)
    except ValueError:  # a path, or an SSH address
        return None
