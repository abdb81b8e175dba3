"""Ends work in a pull request. The push and the request that opens it are held for one approval, like any others."""

import json
import shlex
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from pydantic import Field, StringConstraints

from bot.core.effects import Effect
from bot.core.state import Credits
from bot.core.text import brief, head_and_tail
from bot.core.writes import PullRequest
from bot.services import forges, pushes
from bot.services.base import APPROVER, Client
from bot.services.forges import Repository, in_code
from bot.services.messages import MAX_BODY_BYTES, Request
from bot.services.repositories import name_at
from bot.tools.base import Arguments, Plan, Result, Scene, ToolError, tool
from bot.workspace.base import Workspace
from bot.workspace.gateway import RefUpdate

_MOST_REPLY_BYTES = 16 * 2**20
_MOST_PAGES = 40
_ERROR_CHARS = 1_000
_PACK = "steerbot.pack"
# Only where git-lfs makes the pointers. It would give up on an approver after 30 s.
_UPLOAD_LARGE_FILES = (
    "! git config filter.lfs.clean || ! git grep -q --cached filter=lfs -- ':(top,glob)**/.gitattributes' "
    "|| git -c lfs.activitytimeout=0 lfs push origin HEAD"
)


class OpenPullRequest(Arguments):
    """Push what you have committed and open a pull request, under one approval. Call it again after more commits, or
    a rebase, to update the same one."""

    title: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=250)]
    body: str = Field(max_length=60_000, description="Markdown: what changed, why, and how you checked it.")
    path: str = Field(".", description="The repository's folder.")
    base: str = Field("", description="The branch to merge into, if not the default one.")


@tool("pull_request", OpenPullRequest)
def pull_request(call: OpenPullRequest, scene: Scene) -> Plan:
    if scene.services is None:
        raise ToolError("This channel has no forge. The operator can list one under [services].")
    # It runs git, which runs whatever the repository's settings name.
    effect = Effect.REVERSIBLE if scene.workspace.confined else Effect.IRREVERSIBLE
    return Plan(effect, call.title, partial(_propose, call, _Clone(scene.workspace, call.path), scene.services))


@dataclass(frozen=True, slots=True)
class _Clone:
    workspace: Workspace
    path: str

    async def last_line(self, script: str, failure: str) -> str:
        result = await self.workspace.run(f"cd -- {shlex.quote(self.path)} && {{ {script}; }}")
        if result.exit_code:
            raise ToolError(f"{failure}\n{head_and_tail(result.output, _ERROR_CHARS)}".strip())
        return result.output.strip().rpartition("\n")[2]

    async def pack(self, head: str, known: list[str]) -> bytes:
        folder = await self.last_line("git rev-parse --absolute-git-dir", "It is no repository.")
        file = shlex.quote(f"{folder}/{_PACK}")
        revisions = shlex.join([head, *(f"^{id}" for id in known)])
        try:
            await self.last_line(f"printf '%s\\n' {revisions} | git pack-objects -q --revs --stdout > {file}", "")
            pack = await self.workspace.read(f"{folder}/{_PACK}", MAX_BODY_BYTES + 1)
        finally:
            await self.workspace.run(f"rm -f {file}")
        if len(pack) > MAX_BODY_BYTES:
            raise ToolError(f"The commits take over {MAX_BODY_BYTES >> 20} MiB. Leave large files out of them.")
        return pack


async def _propose(call: OpenPullRequest, clone: _Clone, client: Client) -> Result:
    origin = await clone.last_line("git config remote.origin.url", f"{call.path} is no clone with an origin.")
    uncommitted = 'changed=$(git status --short --untracked-files=no); echo "$changed"; [ -z "$changed" ]'
    head = await clone.last_line(f"{uncommitted} && git rev-parse HEAD", "Commit or discard these first:")
    repository = _repository_at(origin, client)
    base = call.base.strip() or (await _json(client, Request.to("GET", repository.api)))["default_branch"]
    branches = await _branches(client, repository)
    if base not in branches:
        raise ToolError(f"{repository.name} has no branch {brief(base)}.")
    own = [name for name in branches if forges.is_own_branch(name, clone.workspace.branch)]
    existing = await _open_pull_request(client, repository, own)
    branch = existing.branch if existing else forges.branch_for(call.title, clone.workspace.branch)
    old = branches.get(branch, "0" * len(head))

    requests = []
    if old != head:
        update = RefUpdate(old, head, f"refs/heads/{branch}")
        requests.append(await _push(clone, repository, update, base))
    words = {"title": call.title, "body": f"{call.body.rstrip()}\n\n{_record(client.credits())}"}
    if existing:
        requests.append(repository.update(existing.number, **words))
    else:
        requests.append(repository.open(branch=branch, base=base, **words))
    ids = await client.leave(requests)
    return Result(f"Its branch is {branch}. The outcome follows, as request {ids[-1]}.")


async def _push(clone: _Clone, repository: Repository, update: RefUpdate, base: str) -> Request:
    known = []
    if not update.creates:
        advice = f"Someone has pushed to {update.ref}. Fetch that branch, and take their commits in first."
        await clone.last_line(f"git cat-file -e {update.old} 2>/dev/null", advice)
        known.append(update.old)
    fetch = f"git fetch -q origin {shlex.quote(f'refs/heads/{base}')} && git rev-parse FETCH_HEAD"
    known.append(await clone.last_line(fetch, f"{base} could not be fetched."))
    await clone.last_line(
        f"! git merge-base --is-ancestor HEAD {shlex.quote(known[-1])}", f"There is no commit that {base} lacks."
    )
    await clone.last_line(_UPLOAD_LARGE_FILES, "Its files in Git LFS could not be uploaded.")
    body = pushes.push_body(update, await clone.pack(update.new, known))
    return Request.to("POST", f"{repository.git_url}/git-receive-pack", (("content-type", pushes.REQUEST_TYPE),), body)


def _repository_at(url: str, client: Client) -> Repository:
    service = client.service_at(url)
    if service is None or not service.kind:
        raise ToolError(f"{brief(url)} is on no forge that this channel lists. The operator can add it as a service.")
    return Repository(service, name_at(url, service))


async def _branches(client: Client, repository: Repository) -> dict[str, str]:
    listing = await _body(client, Request.to("GET", f"{repository.git_url}/info/refs?service=git-receive-pack"))
    return {ref.removeprefix("refs/heads/"): id for ref, id in pushes.branches_in(listing).items()}


async def _open_pull_request(client: Client, repository: Repository, branches: list[str]) -> PullRequest | None:
    for branch in branches:
        for page in range(1, _MOST_PAGES + 1):
            pulls = await _json(client, repository.open_pulls(branch, page))
            if found := repository.own_pull(pulls, branch):
                return found
            if not pulls:
                break
    return None


async def _json(client: Client, request: Request) -> Any:
    try:
        return json.loads(await _body(client, request))
    except ValueError:
        raise ToolError(f"{request.url} did not answer in JSON. The operator should check the forge's kind.") from None


async def _body(client: Client, request: Request) -> bytes:
    async with client.ask(request) as streamed:
        reply = await streamed.whole(_MOST_REPLY_BYTES)
    if reply.status != 200:
        said = brief(reply.body.decode(errors="replace"), 300)
        raise ToolError(f"{request.url} answered {reply.status} ({said}). The token must be able to write there.")
    return reply.body


def _record(credits: Credits) -> str:
    """Names only, since the thread may be private."""
    roles = {"Asked by": credits.asked, "Steered by": credits.steered, "Earlier approvals by": credits.approved}
    parts = [f"{role} {', '.join(map(in_code, names))}." for role, names in roles.items() if names]
    return f"---\nMade with steerbot. {' '.join(parts)} Approved by {APPROVER}."
