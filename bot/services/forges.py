"""Pull requests on GitHub, GitLab and Gitea: the requests that find, open and update one. No I/O."""

import json
import re
import unicodedata
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

from bot.core.text import brief
from bot.core.writes import PullRequest
from bot.services.messages import Request
from bot.services.service import Service

PAGE_SIZE = 50  # the most that Gitea gives
_MARK_CHARS = 8
_JSON = (("content-type", "application/json"),)
_PULLS = re.compile(r".*/(?:repos|projects)/(.+)/(?:pulls|merge_requests)(?:/\d+)?")
_QUICK_ACTION = re.compile(r"^(?=\r*/)", re.MULTILINE)  # GitLab drops carriage returns first


@dataclass(frozen=True, slots=True)
class Repository:
    service: Service
    name: str  # such as "acme/shop"

    @property
    def api(self) -> str:
        address = self.service.addresses[0]
        match self.service.kind:
            case "gitlab":
                return f"{address.url}/api/v4/projects/{quote(self.name, safe='')}"
            case "gitea":
                return f"{address.url}/api/v1/repos/{self.name}"
        root = "https://api.github.com" if address.origin.host == "github.com" else f"{address.url}/api/v3"
        return f"{root}/repos/{self.name}"

    @property
    def git_url(self) -> str:
        return f"{self.service.addresses[0].url}/{self.name}.git"

    @property
    def _pulls(self) -> str:
        return f"{self.api}/{'merge_requests' if self.service.kind == 'gitlab' else 'pulls'}"

    def open_pulls(self, branch: str, page: int) -> Request:
        """Gitea cannot filter by branch, so its answer takes paging through."""
        filters: dict[str | None, dict[str, object]] = {
            "github": {"state": "open", "head": f"{self.name.partition('/')[0]}:{branch}"},
            "gitlab": {"state": "opened", "source_branch": branch},
            "gitea": {"state": "open", "limit": PAGE_SIZE},
        }
        return Request.to("GET", f"{self._pulls}?{urlencode(filters[self.service.kind] | {'page': page})}")

    def own_pull(self, pulls: list[Any], branch: str) -> PullRequest | None:
        """Not one from a fork's branch of the same name."""
        found = (_pull_request(self.service, self.name, pull) for pull in pulls if not _is_from_fork(pull))
        return next((pull for pull in found if pull.branch == branch), None)

    def open(self, *, branch: str, base: str, title: str, body: str) -> Request:
        ends = ("source_branch", "target_branch") if self.service.kind == "gitlab" else ("head", "base")
        return _json("POST", self._pulls, dict(zip(ends, (branch, base), strict=True)) | self._words(title, body))

    def update(self, number: int, *, title: str, body: str) -> Request:
        method = "PUT" if self.service.kind == "gitlab" else "PATCH"
        return _json(method, f"{self._pulls}/{number}", self._words(title, body))

    def _words(self, title: str, body: str) -> dict[str, str]:
        if self.service.kind == "gitlab":  # it would obey a line such as /merge
            return {"title": title, "description": _QUICK_ACTION.sub(" ", body)}
        return {"title": title, "body": body}


def in_code(name: str) -> str:
    """A person's name in Markdown, where it can neither mention anyone nor close an issue."""
    return f"`{brief(name.replace('`', ' '), 60)}`"


def branch_for(title: str, threads_branch: str) -> str:
    """Named for the task, with an end by which the thread knows it again."""
    words = re.findall(r"[a-z0-9]+", unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode().lower())
    return f"steerbot/{'-'.join(words[:6])[:50].strip('-') or 'change'}-{threads_branch[-_MARK_CHARS:]}"


def is_own_branch(branch: str, threads_branch: str) -> bool:
    is_for_a_task = branch.startswith("steerbot/") and branch.endswith(f"-{threads_branch[-_MARK_CHARS:]}")
    return is_for_a_task or branch == threads_branch


def is_about_a_pull_request(request: Request, service: Service) -> bool:
    return bool(service.kind and request.method != "GET" and _PULLS.fullmatch(request.path))


def pull_request_in(request: Request, service: Service, reply: bytes) -> PullRequest | None:
    """The one that this write has opened or updated."""
    match = _PULLS.fullmatch(request.path) if is_about_a_pull_request(request, service) else None
    try:
        return _pull_request(service, match[1].replace("%2F", "/").lower(), json.loads(reply)) if match else None
    except (ValueError, LookupError, TypeError):
        return None


def _pull_request(service: Service, repository: str, pull: Any) -> PullRequest:
    if service.kind == "gitlab":
        return PullRequest(service.name, repository, int(pull["iid"]), str(pull["web_url"]), str(pull["source_branch"]))
    return PullRequest(service.name, repository, int(pull["number"]), str(pull["html_url"]), str(pull["head"]["ref"]))


def _is_from_fork(pull: Any) -> bool:
    if "iid" in pull:
        return bool(pull["source_project_id"] != pull["target_project_id"])
    return bool((pull["head"]["repo"] or {}).get("id") != pull["base"]["repo"]["id"])


def _json(method: str, url: str, payload: dict[str, str]) -> Request:
    return Request.to(method, url, _JSON, json.dumps(payload).encode())
