"""What a run and its services know of each other. Importing it loads no library for TLS, HTTP or GraphQL."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Protocol

from bot.core.events import CallOutcome, Spent
from bot.core.state import Credits
from bot.core.writes import PullRequest, Write
from bot.services.messages import Reply, Request, StreamedReply
from bot.services.service import Service
from bot.workspace.base import Workspace
from bot.workspace.gateway import Gateway

APPROVER = "(whoever approves this)"  # in a pull request's body, where their name is put as it is sent


@dataclass(frozen=True, slots=True)
class Proposal:
    """A write that is ready to be stored. Its keys are still empty."""

    write: Write
    data: bytes = field(repr=False)  # all that is needed to send it
    text: str = field(repr=False)
    unpacked: str = field(default="", repr=False)  # what it writes, where `data` has that compressed or escaped


@dataclass(frozen=True, slots=True)
class Outcome:
    outcome: CallOutcome
    text: str  # for the audit trail, and for the model if the command has gone
    reply: Reply
    pull_request: PullRequest | None = None


class Holder(Protocol):
    """A run's side. Each method may raise `Refusal`."""

    async def hold(
        self,
        fingerprint: str,
        propose: Callable[[], Awaitable[Proposal]],
        until_gone: Callable[[], Awaitable[None]],
        check_retry: Callable[[bytes], None],
    ) -> Reply:
        """Until the write has been sent or turned away, or its sender has gone.

        `check_retry` is given the stored request whose sending this one would share.
        """

    async def leave(self, proposals: Sequence[Proposal]) -> list[str]:
        """For writes that nobody waits for. The model is told what becomes of them. Returns their ids."""

    async def outwait(self, seconds: float) -> str:
        """As in `Gateway`."""

    def count_read(self, service: str) -> None: ...

    def credits(self) -> Credits: ...


class Client(Gateway, Protocol):
    """One run's way to its services, for its commands and its tools."""

    @property
    def is_empty(self) -> bool: ...

    def service_at(self, url: str) -> Service | None: ...

    def credits(self) -> Credits: ...

    def ask(self, request: Request) -> AbstractAsyncContextManager[StreamedReply]:
        """As a command's request. One that is turned away gets a reply that says why."""

    async def leave(self, requests: Sequence[Request]) -> list[str]:
        """Holds writes for one approval, each to be sent if the one before succeeds. Raises `Refusal`."""

    def for_agent(self, providers: Sequence[Service], on_spent: Callable[[Spent], None]) -> Gateway:
        """With an external agent's model providers besides."""


class Services(Protocol):
    """Those of one channel."""

    def describe(self) -> str:
        """For the system prompt."""

    def client(self, holder: Holder, workspace: Workspace) -> Client: ...

    async def send(self, write: Write, data: bytes, approvers: Sequence[str]) -> Outcome:
        """Sends the stored request, once."""
