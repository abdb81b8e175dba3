"""One run's way to its services. Every request of its commands, tools and agent passes `_answer`."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self, cast

from bot.concurrency import in_own_thread
from bot.core.errors import SteerbotError
from bot.core.events import Spent
from bot.core.state import Credits
from bot.services import policy, pushes, queries
from bot.services.base import Holder
from bot.services.channels import with_repositories
from bot.services.messages import Origin, Refusal, Reply, Request, StreamedReply, header
from bot.services.metering import metered
from bot.services.proposals import propose
from bot.services.server import Bodies, Connection
from bot.services.service import PLACEHOLDER, Service, service_at, service_for
from bot.services.tightening import Latest, tightened, unchanged
from bot.services.upstream import NoReply, NotSent
from bot.services.wire import Wire
from bot.workspace.base import Workspace

_INLINE_BYTES = 1_000  # a longer body is judged off the event loop
_FORGE_LOGINS = ("authorization", "private-token", "job-token")
_NODE_ID = re.compile(rb'"id": ?"([\w=-]{1,200})"')
_MOST_KNOWN_IDS = 20_000
# A forge keeps these in storage at another host, and sends a signed link to it.
_STORED_ELSEWHERE = re.compile(r".*/(?:actions/.+/(?:logs|zip)|jobs/\d+/(?:trace|artifacts.*)|(?:tar|zip)ball.*)")


async def _never() -> None:
    await asyncio.Event().wait()


@dataclass(frozen=True, slots=True)
class ServiceClient:
    """With no `holder` it only reads, as set-up does."""

    wire: Wire
    services: Sequence[Service]
    holder: Holder | None = None
    workspace: Workspace | None = None
    reads_any_repository: bool = False
    on_spent: Callable[[Spent], None] = lambda spent: None
    known_ids: set[str] = field(default_factory=set)
    bodies: Bodies = field(default_factory=Bodies)
    latest: Latest = unchanged

    # As a `Gateway`

    @property
    def variables(self) -> dict[str, str]:
        variables = {name: value for service in self.services for name, value in service.variables.items()}
        if self.holder and self.workspace and any(service.kind for service in self.services):
            variables["GIT_AUTHOR_NAME"] = f"{self.credits().requester} (via {self.workspace.spec.git_name})"
        return variables

    @property
    def is_empty(self) -> bool:
        return not self.services

    @property
    def loopback_ports(self) -> list[int]:
        return [origin.port for origin in self._origins if origin.is_loopback]

    def serves(self, host: str, port: int) -> bool:
        return any(origin.is_at(host, port) for origin in self._origins)

    async def trusted(self) -> bytes:
        return await self.wire.trusted()

    async def serve(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, host: str, port: int, received: bytes
    ) -> None:
        origin = next(origin for origin in self._origins if origin.is_at(host, port))
        if origin.scheme == "https" and not received:
            await self.wire.start_tls(writer, origin.host)
        else:
            cast(asyncio.Transport, writer.transport).resume_reading()
        await Connection(reader, writer, origin, self.bodies).serve(self._answer, received)

    def for_approved_command(self) -> Self:
        return replace(self, reads_any_repository=True)

    def for_agent(self, providers: Sequence[Service], on_spent: Callable[[Spent], None]) -> Self:
        return replace(self, services=(*providers, *self.services), on_spent=on_spent)

    async def outwait(self, seconds: float) -> str:
        return await self.holder.outwait(seconds) if self.holder else await asyncio.sleep(seconds, "")

    # For tools

    def service_at(self, url: str) -> Service | None:
        return service_at(url, self._with_submodules())

    def credits(self) -> Credits:
        return self.holder.credits() if self.holder else Credits()

    def ask(self, request: Request) -> AbstractAsyncContextManager[StreamedReply]:
        return self._answer(request, _never)

    async def leave(self, requests: Sequence[Request]) -> list[str]:
        holder, workspace = self._for_writing()
        proposals = []
        for number, request in enumerate(requests):
            service = self._service_for(request)
            is_allowed = (await self._judge(request, service)).action != "hold"
            proposals.append(await propose(request, service, workspace, is_allowed=is_allowed, follows=number > 0))
        return await holder.leave(proposals)

    @asynccontextmanager
    async def _answer(
        self, request: Request, until_gone: Callable[[], Awaitable[None]]
    ) -> AsyncIterator[StreamedReply]:
        async with AsyncExitStack() as stack:
            reply = await self._reply_to(request, until_gone, stack)
            if isinstance(reply, Reply):
                is_rejected_push = reply.refusal and pushes.is_push(request)
                reply = (pushes.rejection(request, reply) if is_rejected_push else reply).streamed()
            stack.push_async_callback(reply.body.aclose)
            yield reply

    async def _reply_to(
        self, request: Request, until_gone: Callable[[], Awaitable[None]], stack: AsyncExitStack
    ) -> Reply | StreamedReply:
        try:
            service = self._service_for(request)
            request = _without_logins(request, service)
            ruling = await self._judge(request, service)
            if ruling.action == "read":
                return await self._read(request, service, ruling, stack)
            return await self._hold(request, service, ruling, until_gone)
        except Refusal as refusal:
            return Reply.refusing(str(refusal), refusal.status)
        except (NotSent, NoReply) as error:
            return Reply.refusing(str(error), 502)
        except SteerbotError as error:
            return Reply.refusing(f"Not sent. {error}", 507)

    @property
    def _origins(self) -> list[Origin]:
        return [address.origin for service in self.services for address in service.addresses]

    def _with_submodules(self) -> Sequence[Service]:
        submodules = self.workspace.submodules if self.workspace else ()
        services = tightened(self.services, self.latest())
        return with_repositories(services, submodules) if submodules else services

    def _service_for(self, request: Request) -> Service:
        if service := service_for(request, self._with_submodules()):
            return service
        listed = (address for service in self.services for address in service.addresses)
        urls = ", ".join(address.url for address in listed if address.origin == request.origin)
        raise Refusal(f"Only what is under {urls} is open at this host.")

    async def _judge(self, request: Request, service: Service) -> policy.Ruling:
        judge = partial(
            policy.judge, request, service, reads_any_repository=self.reads_any_repository, known_ids=self.known_ids
        )
        return judge() if len(request.body) + len(request.target) < _INLINE_BYTES else await in_own_thread(judge)

    def _for_writing(self) -> tuple[Holder, Workspace]:
        if not (self.holder and self.workspace):
            raise Refusal("Set-up can only read from a service, since nobody is there to approve anything.")
        return self.holder, self.workspace

    async def _hold(
        self, request: Request, service: Service, ruling: policy.Ruling, until_gone: Callable[[], Awaitable[None]]
    ) -> Reply:
        holder, workspace = self._for_writing()
        proposal = partial(propose, request, service, workspace, is_allowed=ruling.action == "allow")
        fingerprint = await in_own_thread(lambda: request.fingerprint)
        return await holder.hold(fingerprint, proposal, until_gone, request.check_is_retry_of)

    async def _read(
        self, request: Request, service: Service, ruling: policy.Ruling, stack: AsyncExitStack
    ) -> StreamedReply:
        send = self.wire.upstream.send
        if self.holder:
            self.holder.count_read(service.name)
        reply = await stack.enter_async_context(send(request, service, has_credential=ruling.has_credential))
        if service.is_model:
            return replace(reply, body=metered(request, reply, self.on_spent))
        if service.kind and queries.is_graphql(request, service):
            return replace(reply, body=self._noting_ids(reply.body))
        if stored := self._link_to_storage(request, service, ruling, reply):
            return await stack.enter_async_context(send(stored, service, has_credential=False))
        return reply

    def _link_to_storage(
        self, request: Request, service: Service, ruling: policy.Ruling, reply: StreamedReply
    ) -> Request | None:
        """The command could not follow it, since that host is closed to it."""
        is_own_download = service.kind and ruling.has_credential and _STORED_ELSEWHERE.fullmatch(request.path)
        if is_own_download and request.method == "GET" and reply.status in (302, 303, 307):
            with suppress(ValueError):
                link = Request.to("GET", header(reply.headers, "location"))
                # People can set some such links, and what only the host can reach seldom has a trusted certificate.
                is_safe = link.origin.scheme == "https" and not link.origin.is_loopback
                return link if is_safe and link.origin not in self._origins else None
        return None

    async def _noting_ids(self, body: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
        """A later query may name a pull request or an issue by its id alone."""
        last = b""
        async for chunk in body:
            if len(self.known_ids) < _MOST_KNOWN_IDS:
                self.known_ids.update(id.decode() for id in _NODE_ID.findall(last + chunk))
            last = chunk[-256:]
            yield chunk


def _without_logins(request: Request, service: Service) -> Request:
    """Whatever the sender put where the credential goes, so that nobody else's account is used."""
    if service.is_model:
        return request
    replaced = {*dict(service.headers), *(_FORGE_LOGINS if service.kind else ())}
    kept = tuple(each for each in request.headers if each[0] not in replaced and PLACEHOLDER not in each[1])
    return replace(request, headers=kept)
