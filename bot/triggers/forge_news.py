"""Reads a pull request's failed checks and its comments, on GitHub, Gitea or GitLab."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import Any

from bot.core.firings import Report
from bot.core.text import brief, visible
from bot.core.writes import PullRequest
from bot.services.forges import PAGE_SIZE, Repository

_MOST_PAGES = 20
_FAILED = ("failure", "error", "timed_out", "startup_failure")
_VERDICTS = {"CHANGES_REQUESTED": "asks for changes", "REQUEST_CHANGES": "asks for changes"}


@dataclass(frozen=True, slots=True)
class Reader:
    repository: Repository
    pull: PullRequest
    reviewers: Collection[str]  # in lower case; nobody else's words are read
    get: Callable[[str], Awaitable[Any]]  # the JSON at a URL

    async def news(self) -> dict[str, Report] | None:
        """By a key that stays the same from one reading to the next. None once the pull request is closed."""
        is_gitlab = self.repository.service.kind == "gitlab"
        path = f"{'merge_requests' if is_gitlab else 'pulls'}/{self.pull.number}"
        pull = await self.get(f"{self.repository.api}/{path}")
        if pull["state"] in ("closed", "merged"):
            return None
        items = self._on_gitlab(path, pull) if is_gitlab else self._on_github_or_gitea(path, pull["head"]["sha"])
        return {f"{self.pull.url} {id}": report async for id, report in items if report}

    async def _on_github_or_gitea(self, path: str, head: str) -> AsyncIterator[tuple[str, Report | None]]:
        is_github = self.repository.service.kind == "github"
        async for status in self._pages(f"commits/{head}/status", within="statuses"):
            if status.get("state", status.get("status")) in _FAILED:
                failure = self._failure(status["context"], head, status.get("description"), status.get("target_url"))
                yield f"status {head} {status['id']}", failure
        if is_github:
            async for check in self._pages(f"commits/{head}/check-runs", within="check_runs"):
                if check["conclusion"] in _FAILED:
                    said = [(check.get("output") or {}).get(part) for part in ("title", "summary", "text")]
                    yield f"check {check['id']}", self._failure(check["name"], head, *said, check.get("html_url"))
        if not self.reviewers:
            return
        async for comment in self._pages(f"issues/{self.pull.number}/comments", is_paged=is_github):
            yield f"comment {comment['id']}", self._comment(comment)
        async for review in self._pages(f"{path}/reviews"):
            if review["state"] == "PENDING" or not self._reviewer(review):
                continue
            if review["state"] != "APPROVED":  # which asks for nothing, unless it is in a comment on a line
                yield f"review {review['id']}", self._comment(review, _VERDICTS.get(review["state"], ""))
            if review.get("comments_count"):  # Gitea's
                async for comment in self._pages(f"{path}/reviews/{review['id']}/comments", is_paged=False):
                    yield f"line {comment['id']}", self._comment(comment)
        if is_github:
            async for comment in self._pages(f"{path}/comments"):
                yield f"line {comment['id']}", self._comment(comment)

    async def _on_gitlab(self, path: str, pull: Any) -> AsyncIterator[tuple[str, Report | None]]:
        pipeline = pull.get("head_pipeline") or {}
        if pipeline.get("status") == "failed":
            jobs = [job async for job in self._pages(f"pipelines/{pipeline['id']}/jobs") if job["status"] == "failed"]
            jobs = [job for job in jobs if not job.get("allow_failure")]
            for job in jobs:
                yield f"job {job['id']}", self._failure(job["name"], pull["sha"], job.get("web_url"))
            if not jobs:  # another system's, or one that could not start
                yield f"pipeline {pipeline['id']}", self._failure("pipeline", pull["sha"], pipeline.get("web_url"))
        if self.reviewers:
            async for note in self._pages(f"{path}/notes"):
                position = note.get("position") or {}
                place = {"path": position.get("new_path"), "line": position.get("new_line")}
                yield f"note {note['id']}", None if note["system"] else self._comment(note | place)

    async def _pages(self, path: str, *, within: str = "", is_paged: bool = True) -> AsyncIterator[Any]:
        size = "limit" if self.repository.service.kind == "gitea" else "per_page"
        for page in range(1, _MOST_PAGES + 1):
            reply = await self.get(f"{self.repository.api}/{path}?{size}={PAGE_SIZE}&page={page}")
            items = (reply[within] if within else reply) or []
            for item in items:
                yield item
            if len(items) < PAGE_SIZE or not is_paged:
                return

    def _reviewer(self, item: Any) -> str:
        author = item.get("user") or item.get("author") or {}  # null for an account that is gone
        name = str(author.get("login") or author.get("username") or "")
        return name if name.lower() in self.reviewers else ""

    def _failure(self, name: str, head: str, *details: str | None) -> Report:
        return self._report(f"The check {brief(name, 60)} failed on {head[:10]}", *details)

    def _comment(self, item: Any, verdict: str = "") -> Report | None:
        name = self._reviewer(item)
        if not name or not (item.get("body") or verdict):
            return None
        line = item.get("line") or item.get("position") or item.get("original_line")
        place = f"In {item['path']}" + (f", line {line}" if isinstance(line, int) else "") if item.get("path") else ""
        return self._report(f"{name} {verdict or 'has commented'}", place, item.get("body"))

    def _report(self, what: str, *details: str | None) -> Report:
        text = "\n".join(filter(None, (f"{what}.", *details)))
        sender = f"pull request {self.pull.number} of {self.pull.repository}"
        return Report(sender, f"🔔 {visible(what)}: {self.pull.url}", text)
