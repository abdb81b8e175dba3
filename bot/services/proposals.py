"""Makes a write ready for an approver: its text, and what they may allow for the rest of the thread."""

import re

from bot.concurrency import in_own_thread
from bot.core.text import brief
from bot.core.writes import Write
from bot.services import display, forges, pushes, queries
from bot.services.base import Proposal
from bot.services.messages import Refusal, Request
from bot.services.service import Service
from bot.workspace.base import Workspace, WorkspaceError

_TITLE_CHARS = 200
_LONGEST_GRANT = 300
_ADDED_LINE = re.compile(r"^  \+(.*)", re.MULTILINE)


async def propose(
    request: Request, service: Service, workspace: Workspace, *, is_allowed: bool, follows: bool = False
) -> Proposal:
    if pushes.is_push(request):
        title, text, grant = await _of_push(request, workspace)
        unpacked = await in_own_thread(lambda: _added_lines(text))
    else:
        title = f"{request.method} {request.url}"
        is_pull = forges.is_about_a_pull_request(request, service)
        text = unpacked = await in_own_thread(lambda: display.describe(request, spells_out=is_pull))
        # One path takes every GraphQL mutation, so allowing it would allow them all.
        grant = "" if queries.is_graphql(request) or follows else f"{request.method} {request.origin.url}{request.path}"
    write = Write(
        service.name,
        title=brief(title, _TITLE_CHARS) if len(title) <= _TITLE_CHARS else title.partition("?")[0][:_TITLE_CHARS],
        key="",
        text_key="",
        fingerprint=await in_own_thread(lambda: request.fingerprint),
        is_allowed=is_allowed,
        grant=grant if len(grant) <= _LONGEST_GRANT else "",
        follows=follows,
    )
    return Proposal(write, request.to_bytes(), text, unpacked)


def _added_lines(push: str) -> str:
    """Only those, so that a push can still take out a secret that was committed before."""
    return "\n".join(_ADDED_LINE.findall(push))


async def _of_push(request: Request, workspace: Workspace) -> tuple[str, str, str]:
    if request.method != "POST" or not request.target.endswith("/git-receive-pack"):
        raise Refusal("A push is a POST to git-receive-pack, with no query. Push with git itself.", 400)
    push = pushes.parse_push(request.body)
    url = display.repository_url(request)
    try:
        reports = await workspace.inspect_push(url, push)
    except WorkspaceError as error:
        raise Refusal(f"This push cannot be shown to an approver. {error}") from None
    branches = [update.ref.removeprefix("refs/heads/") for update in push.updates]
    is_own = all(forges.is_own_branch(branch, workspace.branch) for branch in branches)
    only_adds = all(report.only_adds for report in reports) and not push.options
    grant = (
        f"pushes to this thread's branch of {url.removesuffix('.git')}, unless forced" if is_own and only_adds else ""
    )
    text = await in_own_thread(lambda: display.describe_push(request, push, reports))
    return f"git push {url} {' '.join(branches)}", text, grant
