"""Sends a stored write, and says truthfully what came of it."""

import json
from collections.abc import Sequence
from dataclasses import replace

from bot.core.masking import Mask
from bot.core.rules.calls import MAY_HAVE_RUN
from bot.core.text import head_and_tail
from bot.services import forges, pushes
from bot.services.base import APPROVER, Outcome
from bot.services.messages import Reply, Request
from bot.services.service import Service
from bot.services.upstream import NoReply, NotSent, Upstream

MAX_REPLY_BYTES = 8 * 2**20
_TOLD_CHARS = 4_000
_NO_ANSWER_BEHIND = (502, 504)  # from a proxy in front of the service, which may have done the work all the same


async def send(
    upstream: Upstream, request: Request, service: Service, *, approvers: Sequence[str], mask: Mask
) -> Outcome:
    if forges.is_about_a_pull_request(request, service):
        request = _signed(request, approvers)
    try:
        async with upstream.send(request, service, has_credential=True, is_write=True) as streamed:
            reply = await streamed.whole(MAX_REPLY_BYTES)
    except NotSent as error:
        return not_sent(str(error), 502)
    except NoReply as error:
        text = MAY_HAVE_RUN.format(why=str(error).removesuffix("."))
        return Outcome("may have run", text, Reply.refusing(text, 502))
    if reply.status in _NO_ANSWER_BEHIND:
        return Outcome("may have run", MAY_HAVE_RUN.format(why=f"the reply was HTTP {reply.status}"), reply)
    worked = reply.status < 400
    said = reply.body.decode(errors="replace")
    if len(reply.body) > MAX_REPLY_BYTES:
        said = f"It was sent, and got HTTP {reply.status}, but the reply is over {MAX_REPLY_BYTES >> 20} MiB."
        reply = Reply.refusing(said, 507)
    elif worked and pushes.is_push(request):
        worked, said = pushes.report_of(reply.body, (each.ref for each in pushes.parse_push(request.body).updates))
    opened = forges.pull_request_in(request, service, reply.body) if worked else None
    said = opened.url if opened else head_and_tail(mask(said), _TOLD_CHARS)
    return Outcome("ok" if worked else "failed", f"HTTP {reply.status}\n{said}".strip(), reply, opened)


def not_sent(why: str, status: int = 403) -> Outcome:
    text = f"Not sent: {why.removesuffix('.')}. Nothing was changed."
    return Outcome("never started", text, Reply.refusing(text, status))


def _signed(request: Request, approvers: Sequence[str]) -> Request:
    """The one change to what an approver saw: their own name, in the place that was marked for it."""
    before, marker, after = request.body.rpartition(APPROVER.encode())
    name = json.dumps(", ".join(map(forges.in_code, approvers)) or "a standing rule")[1:-1]
    return replace(request, body=before + name.encode() + after) if marker else request
