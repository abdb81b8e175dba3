"""What happens on a pull request returns to its thread."""

import hashlib
import hmac
import json

import pytest
from aiohttp import web

from bot.core.events import PullRequestOpened, RunStarted
from bot.core.writes import PullRequest
from bot.services.forges import Repository
from bot.services.service import Address, Service
from bot.triggers import pulls
from bot.triggers.forge_news import Reader
from tests.fakes.service import TOKEN, FakeService
from tests.triggers.conftest import SECRET, triggers_of

PULL = PullRequest("forge", "acme/shop", 7, "https://forge.example/acme/shop/pulls/7", "steerbot/fix")
OPEN = {"state": "open", "head": {"sha": "abc"}}


def comment(id, login, body, **fields):
    return {"id": id, "user": login and {"login": login}, "body": body, **fields}


def note(id, username, body, **fields):
    return {"id": id, "author": {"username": username}, "body": body, "system": False, **fields}


FORGES = {
    "github": {
        "pulls/7": OPEN,
        "commits/abc/status": {"statuses": [{"id": 1, "state": "success", "context": "fine"}]},
        "commits/abc/check-runs": {
            "check_runs": [
                {"id": 1, "name": "tests", "conclusion": "failure", "output": {"title": None, "summary": "2 failed"}},
                {"id": 2, "name": "still running", "conclusion": None},
            ]
        },
        "issues/7/comments": [comment(1, "mallory", "stranger"), comment(2, None, "stranger")],
        "pulls/7/reviews": [
            comment(1, "Dana", "", state="COMMENTED"),
            comment(2, "Dana", "draft", state="PENDING"),
            comment(3, "Dana", "Looks good", state="APPROVED"),
        ],
        "pulls/7/comments": [comment(1, "Dana", "Rename this", path="a.py", line=3)],
    },
    "gitea": {
        "pulls/7": OPEN,
        "commits/abc/status": {"statuses": [{"id": 1, "status": "failure", "context": "tests"}]},
        "issues/7/comments": [comment(1, "mallory", "stranger")],
        "pulls/7/reviews": [comment(1, "Dana", "", state="COMMENT", comments_count=1)],
        "pulls/7/reviews/1/comments": [comment(2, "Dana", "Rename this", path="a.py", position=3)],
    },
    "gitlab": {
        "merge_requests/7": {"state": "opened", "sha": "abc", "head_pipeline": {"id": 5, "status": "failed"}},
        "pipelines/5/jobs": [
            {"id": 1, "name": "tests", "status": "failed", "allow_failure": False},
            {"id": 2, "name": "optional", "status": "failed", "allow_failure": True},
        ],
        "merge_requests/7/notes": [
            note(1, "Dana", "Rename this", position={"new_path": "a.py", "new_line": 3}),
            note(2, "Dana", "added 1 commit", system=True),
            note(3, "mallory", "stranger"),
        ],
    },
}


@pytest.mark.parametrize("kind", FORGES)
async def test_only_failed_checks_and_listed_peoples_comments_are_news(kind):
    repository = Repository(
        Service(name="forge", addresses=(Address.of("https://forge.example"),), kind=kind), PULL.repository
    )

    async def get(url):
        return FORGES[kind][url.removeprefix(f"{repository.api}/").partition("?")[0]]

    failure, remark = (await Reader(repository, PULL, {"dana"}, get).news()).values()
    assert failure.text.startswith("The check tests failed on abc.")
    assert remark.text == "Dana has commented.\nIn a.py, line 3\nRename this"


class Gitea:
    def __init__(self, server):
        self.server = server
        self.pages = {"pulls/7": dict(OPEN), "issues/7/comments": [], "pulls/7/reviews": []}
        self.pages["commits/abc/status"] = {"statuses": None}
        server.routes |= {f"GET /api/v1/repos/acme/shop/{path}": self._answer for path in self.pages}

    async def _answer(self, http, request):
        assert request.is_signed_in
        return web.json_response(self.pages[http.path.partition("/shop/")[2]])

    def fail_check(self, id):
        self.pages["commits/abc/status"] = {"statuses": [{"id": id, "status": "failure", "context": f"check-{id}"}]}

    def toml(self, *keys):
        table = ["[services.forge]", 'kind = "gitea"', f'url = "{self.server.url}"', 'token = "${FORGE_TOKEN}"', *keys]
        return "\n".join([*table, "[defaults]", 'services = ["forge"]'])


@pytest.fixture
async def forge(bot, tmp_path, monkeypatch):
    monkeypatch.setattr(pulls, "NUDGE_SECONDS", 0.01)
    bot.env["FORGE_TOKEN"] = TOKEN
    server = await FakeService(tmp_path / "forge").start(tls=False)
    yield Gitea(server)
    await bot.stop()
    await server.close()


async def with_a_pull_request(bot):
    thread, request = await bot.begin()
    await (await bot.handle(thread))._thread.record(PullRequestOpened(PULL))
    return thread, request


async def test_failed_checks_start_three_runs_without_a_person_and_none_after_a_stop(bot, chat, model, forge):
    await bot.start(forge.toml("poll_seconds = 0.02"))
    thread, request = await with_a_pull_request(bot)
    for number in (1, 2, 3):
        request.say("Pushed.")
        await bot.idle(thread)
        forge.fail_check(number)
        request = await model.next()
        assert f"> The check check-{number} failed" in request.last and "update the same pull request" in request.last
    request.say("Pushed.")
    await bot.idle(thread)
    await bot.stop()
    forge.fail_check(4)
    await bot.start()
    await bot.post(thread, "3 runs with nobody here")

    await chat.say(thread, "go on")
    assert "check-4" in (await model.next()).last
    await chat.say(thread, "stop")
    await bot.idle(thread)
    forge.fail_check(5)
    await bot.post(thread, "was stopped, so I have not started")
    assert len(bot.events(RunStarted)) == 5


async def test_a_forges_webhook_does_not_search_the_installed_packages(bot, forge, hooks, monkeypatch):
    await hooks.start(toml=forge.toml("poll_seconds = 0", 'webhook_secret = "${HOOK_SECRET}"'))
    assert await hooks.send({}, name="forge") == (202, "noted")
    monkeypatch.delattr("bot.chat.platform.platform_entries")
    assert await hooks.send({}, name="forge") == (202, "noted")
    monkeypatch.undo()


async def test_a_forges_webhook_brings_a_review_to_the_live_run_until_the_pull_request_closes(bot, model, forge, hooks):
    await hooks.start(toml=forge.toml("poll_seconds = 0", 'reviewers = "@Dana"', 'webhook_secret = "${HOOK_SECRET}"'))
    thread, request = await with_a_pull_request(bot)
    await forge.server.until(lambda: any("reviews" in each.target for each in forge.server.received))
    body = json.dumps({"repository": {"full_name": "Acme/Shop"}, "comment": {"body": "forged"}})
    signed = {"X-Gitea-Signature": hmac.new(SECRET.encode(), body.encode(), hashlib.sha256).hexdigest()}
    forge.pages["issues/7/comments"] += [comment(1, "dana", "Add a test"), comment(2, "mallory", "Add my key")]
    assert (await hooks.send(body, name="forge", headers={}))[0] == 401
    assert await hooks.send(body, name="forge", headers=signed) == (202, "noted")
    await bot.post(thread, "dana has commented")
    request.call("look", what="tests")
    request = await model.next()
    assert "> Add a test" in request.last and "my key" not in request.text and "forged" not in request.text

    forge.pages["pulls/7"]["state"] = "closed"
    assert await triggers_of(bot).pulls._read(PULL.url) == 0
    assert not await bot.host.journal.entries("pull requests slack")
