"""Real `gh` through the proxy, and our calls beside GitHub's own description of its API."""

import json
import os
import re
import subprocess
import tarfile

import jsonschema
import pytest
from aiohttp import web

from bot.config.file import Channel, Config
from bot.core.events import PromptOpened
from bot.services.channels import services_of
from bot.services.forges import Repository, pull_request_in
from tests.fakes.service import TOKEN
from tests.real.gitea import installed
from tests.services.conftest import internet, prompt_text, service, sh  # noqa: F401 (fixtures)

# ruff: noqa: F811

DESCRIPTION = "@octokit/openapi@24.0.0"
ISSUE = {"id": "I_1", "number": 1, "title": "It is slow", "url": "https://github.com/acme/shop/issues/1"}


@pytest.fixture(scope="module")
def gh(request):
    """Its scope installs it before `internet` leads every download to the fake."""
    return installed(request.config.cache, "gh")


async def test_gh_reads_unasked_and_its_mutation_is_shown_by_name(bot, chat, model, internet, gh, monkeypatch):
    async def graphql(http, received):
        if b"addComment" in received.body:
            return web.json_response({"data": {"addComment": {"commentEdge": {"node": {"url": "commented"}}}}})
        found = {"hasIssuesEnabled": True, "issue": ISSUE | {"__typename": "Issue"}, "issues": {"nodes": [ISSUE]}}
        return web.json_response({"data": {"repository": found}})

    internet.routes["POST /graphql"] = graphql
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{gh}")
    bot.env["GH_TOKEN"] = TOKEN
    await bot.start('[defaults]\nprojects = ["https://github.com/acme/shop"]\ncredentials = ["GH_TOKEN"]')
    thread, step = await bot.begin()
    reads = "gh issue list --json title; gh issue view 1 --json title; gh api repos/acme/shop/actions/runs"
    step = await sh(model, step, f"export GH_REPO=acme/shop; {reads}")
    assert step.last.count("It is slow") == 2 and "actions/runs" in step.last and not bot.events(PromptOpened)

    step.call("shell", command="gh issue comment 1 -R acme/shop --body 'On it.'")
    prompt = await bot.approval(thread)
    assert "mutation CommentCreate: addComment" in prompt_text(bot, thread) and not prompt.buttons
    assert '"body": "On it."' in prompt_text(bot, thread)
    await chat.react(prompt, "✅")
    assert "commented" in (await model.next()).last and all(each.is_signed_in for each in internet.received)


@pytest.fixture(scope="module")
def description(request):
    folder = request.config.cache.mkdir("github-openapi")
    if not list(folder.glob("*.tgz")):
        subprocess.run(["npm", "pack", "--silent", DESCRIPTION], cwd=folder, check=True)
    with tarfile.open(next(folder.glob("*.tgz"))) as archive:
        return json.load(archive.extractfile("package/generated/api.github.com.json"))


def test_each_call_to_github_is_as_its_description_says(description):
    def resolved(part):
        if "$ref" not in part:
            return part
        *_, section, name = part["$ref"].split("/")
        return description["components"][section][name]

    [github] = services_of(Channel(credentials=["GH_TOKEN"]), Config(), {"GH_TOKEN": TOKEN})
    repository, words = Repository(github, "acme/shop"), {"title": "A title", "body": "A body"}
    calls = [repository.open_pulls("b", 1), repository.open(branch="b", base="main", **words)]
    for call in (*calls, repository.update(7, **words)):
        assert call.origin.url == description["servers"][0]["url"]
        path = re.sub("/7$", "/{pull_number}", call.path.replace("acme/shop", "{owner}/{repo}"))
        operation = description["paths"][path][call.method.lower()]
        assert {name for name, _ in call.query} <= {resolved(each)["name"] for each in operation["parameters"]}
        success = next(reply for status, reply in operation["responses"].items() if status.startswith("2"))
        example = resolved(next(iter(success["content"]["application/json"]["examples"].values())))["value"]
        if call.body:
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            jsonschema.validate(json.loads(call.body), schema | {"additionalProperties": False})
            assert pull_request_in(call, github, json.dumps(example).encode()).url == example["html_url"]
        else:
            assert repository.own_pull(example, example[0]["head"]["ref"]).number == example[0]["number"]
