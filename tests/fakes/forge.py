"""Pull requests on a `FakeService`, with the paths, fields and refusals of GitHub's and GitLab's API descriptions."""

import json
from urllib.parse import quote

from aiohttp import web

_HEAD = "1" * 40


class FakeForge:
    def __init__(self, service, kind, repository):
        self.pulls = []
        self._is_gitlab = kind == "gitlab"
        self._site = f"https://{kind}.com/{repository}"
        root = f"/api/v4/projects/{quote(repository, safe='')}" if self._is_gitlab else f"/repos/{repository}"
        pulls = f"{root}/{'merge_requests' if self._is_gitlab else 'pulls'}"
        routes = {f"GET {root}": self._describe, f"GET {pulls}": self._list, f"POST {pulls}": self._open}
        routes[f"{'PUT' if self._is_gitlab else 'PATCH'} {pulls}/1"] = self._update
        routes[f"GET {pulls}/1"] = lambda query, given: (200, self._shown(self.pulls[0]))
        routes[f"GET {root}/commits/{_HEAD}/status"] = lambda query, given: (200, {"statuses": []})
        routes[f"GET {root}/commits/{_HEAD}/check-runs"] = lambda query, given: (200, {"check_runs": []})
        service.routes |= {route: self._private(handler) for route, handler in routes.items()}

    def _private(self, handler):
        async def answer(http, request):
            if not request.is_signed_in:
                return web.json_response({"message": "Not Found"}, status=404)
            if not (self._is_gitlab or request.headers.get("user-agent")):
                return web.Response(status=403, text="Please make sure your request has a User-Agent header")
            status, body = handler(http.query, json.loads(request.body or "{}"))
            return web.json_response(body, status=status)

        return answer

    def _describe(self, query, given):
        return 200, {"default_branch": "main"}

    def _list(self, query, given):
        assert query["state"] == ("opened" if self._is_gitlab else "open")
        wanted = query["source_branch"] if self._is_gitlab else query["head"].partition(":")[2]
        return 200, [self._shown(pull) for pull in self.pulls if pull["from"] == wanted and query["page"] == "1"]

    def _open(self, query, given):
        ends = ("source_branch", "target_branch") if self._is_gitlab else ("head", "base")
        if any(pull["from"] == given[ends[0]] for pull in self.pulls):
            return 409 if self._is_gitlab else 422, {"message": "A pull request already exists."}
        self.pulls.append({"from": given[ends[0]], "to": given[ends[1]]})
        return 201, self._update(query, given)[1]

    def _update(self, query, given):
        self.pulls[-1] |= {"title": given["title"], "body": given["description" if self._is_gitlab else "body"]}
        return 200, self._shown(self.pulls[-1])

    def _shown(self, pull):
        if self._is_gitlab:
            ends = {"source_branch": pull["from"], "source_project_id": 7, "target_project_id": 7}
            ends |= {"state": "opened", "sha": _HEAD}
            return {"id": 901, "iid": 1, "web_url": f"{self._site}/-/merge_requests/1", **ends}
        head = {"ref": pull["from"], "sha": _HEAD, "repo": {"id": 7}}
        ends = {"head": head, "base": {"ref": pull["to"], "repo": {"id": 7}}}
        return {"id": 901, "number": 1, "state": "open", "html_url": f"{self._site}/pull/1", **ends}
