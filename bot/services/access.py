"""A channel's services, as the engine is given them."""

from collections.abc import Sequence
from dataclasses import dataclass

from bot.core.masking import Mask
from bot.core.writes import Write
from bot.services import policy, sending
from bot.services.base import Holder, Outcome
from bot.services.client import ServiceClient
from bot.services.messages import Refusal, Request
from bot.services.service import Service, service_for
from bot.services.tightening import Latest, tightened, unchanged
from bot.services.wire import Wire
from bot.workspace.base import Workspace

_HOW = (
    "Ordinary commands and web_fetch reach these services at their own URLs, and the bot adds the credential, so send "
    "none and do not use outside=true. Reads go at once. A write waits while a person approves that very request, so "
    "give it no time limit and do not send it twice. Writes made side by side share one approval."
)


@dataclass(frozen=True, slots=True)
class ChannelServices:
    wire: Wire
    services: Sequence[Service]
    mask: Mask
    latest: Latest = unchanged

    def describe(self) -> str:
        return "\n".join([_HOW, *map(_line, self.services)]) if self.services else ""

    def client(self, holder: Holder, workspace: Workspace) -> ServiceClient:
        return ServiceClient(self.wire, self.services, holder, workspace, latest=self.latest)

    def for_setup(self) -> ServiceClient:
        return ServiceClient(self.wire, self.services, reads_any_repository=True)

    async def send(self, write: Write, data: bytes, approvers: Sequence[str]) -> Outcome:
        request = Request.from_bytes(data)
        service = service_for(request, tightened(self.services, self.latest()))
        # The settings may have changed while it waited.
        if service is None or service.name != write.service:
            return sending.not_sent(f"{write.service} is no longer one of this channel's services")
        try:
            policy.refuse_if_forbidden(request, service)
        except Refusal as refusal:
            return sending.not_sent(str(refusal))
        return await sending.send(self.wire.upstream, request, service, approvers=approvers, mask=self.mask)


def _line(service: Service) -> str:
    line = f"- {service.name}: {', '.join(address.url for address in service.addresses[:2])}"
    if service.kind:
        line += f" ({service.kind}; signed in for {', '.join(service.repositories) or 'no repository'})"
    return line
