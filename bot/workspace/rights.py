"""What a process is to be given, and what has been put together for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bot.workspace.gateway import Gateway
from bot.workspace.proxy import Proxy
from bot.workspace.sandbox import Mount, Network


@dataclass(frozen=True, slots=True, kw_only=True)
class Rights:
    """What a process has that an ordinary command has not."""

    network: bool = False  # the host's
    outside: bool = False  # the credentials, and a network that reaches all but the host
    gateway: Gateway | None = None
    agent_home: bool = False  # in place of the home that commands share
    env: Mapping[str, str] = field(default_factory=dict)
    hosts: Sequence[str] = ()
    mounts: Sequence[Mount] = ()
    terminal: bool = False
    is_executor: bool = False  # its commands get their own limits on disk

    @property
    def has_network(self) -> bool:
        return self.network or self.outside


@dataclass(slots=True, kw_only=True)
class Setup:
    """What the steps of one launch have put together so far."""

    argv: Sequence[str]
    env: dict[str, str]
    mounts: list[Mount]
    tmp: Path
    proxy: Proxy | None = None
    network: Network = "none"
    watched: dict[Path, int] = field(default_factory=dict)  # the inodes of guarded files
