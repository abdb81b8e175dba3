"""Fetching, pushing and pull requests, against `git http-backend`."""

import pytest
from aiohttp import web

from bot.core.events import CallFinished, PromptOpened
from tests.fakes.forge import FakeForge
from tests.fakes.service import TOKEN
from tests.services.conftest import begin, commit, new_repository, prompt_text, sh
from tests.workspace.conftest import git

FORGE = ('kind = "gitea"', 'token = "${OPS_TOKEN}"')


async def in_project(bot, service, channel=""):
    upstream = new_repository(service, "acme/shop")
    project = f'project = "{service.url}/acme/shop.git"\n{channel}'
    return upstream, *await begin(bot, service, *FORGE, channel=project)


def remote(service, *arguments):
    return git(service.folder / "acme/shop.git", *arguments).strip()


async def test_a_push_is_shown_from_its_pack_and_a_grant_covers_only_the_own_branch_unforced(bot, chat, model, service):
    upstream, thread, request = await in_project(bot, service)
    commit(upstream, {"theirs": "not ours\n"})
    hide = (
        "echo '* -diff' > .gitattributes; echo leak > a; git add .; git commit -qm One; git rm -q a; git commit -qm Two"
    )
    request.call("shell", command=f"git pull -q origin main; {hide}; git push -q")
    prompt = await bot.approval(thread)
    shown = prompt_text(bot, thread)
    assert "creates refs/heads/steerbot/" in shown and "with 2 commits" in shown
    assert "+leak" in shown and "by alice (via steerbot)" in shown and "not ours" not in shown
    assert "steerbot/" not in remote(service, "branch")
    await chat.click(prompt, *prompt.buttons)
    request = await sh(model, await model.next(), "git commit -q --allow-empty -m Three; git push -q")
    assert "Three" in remote(service, "log", "--all", "--format=%s") and len(bot.events(PromptOpened)) == 1

    gated = {
        "git push origin HEAD:main": "updates refs/heads/main",
        "git push origin $(git commit-tree -m Merge -p origin/main~ -p HEAD origin/main~^{tree}):main": "-not ours",
        "git reset -q HEAD~; git push -f": "drops 1 commit",
        "git push origin :$(git branch --show-current)": "DELETES refs/heads/steerbot/",
    }
    for number, (command, words) in enumerate(gated.items(), 2):
        request.call("shell", command=command)
        await chat.react(await bot.approval(thread, number), "❌")
        request = await model.next()
        assert words in prompt_text(bot, thread, number) and "[remote rejected]" in request.last
        assert "alice denied" in request.last
    assert len(service.writes) == 2


async def test_a_nul_hides_neither_a_script_nor_a_secret_in_a_push(bot, chat, model, service):
    _, thread, request = await in_project(bot, service)
    files = r"printf 'true\n#\0\nrm -r data\n' > deploy.sh; printf '\211PNG\0pixels' > logo.png"
    request.call("shell", command=f"{files}; git add .; git commit -qm One; git push -q")
    prompt = await bot.approval(thread)
    shown = prompt_text(bot, thread)
    assert "Git takes deploy.sh for binary" in shown and "+rm -r data" in shown
    assert "logo.png" in shown and "pixels" not in shown
    await chat.react(prompt, "❌")

    dump = rf"printf '\377\0%s%s' {TOKEN[:4]} {TOKEN[4:]} > dump; git rm -q logo.png"
    request = await sh(model, await model.next(), f"{dump}; git add .; git commit -qm Two; git push -q")
    assert "dump holds one of the bot's secrets" in request.last and not service.writes


async def test_a_push_that_the_server_turns_down_with_status_200_has_failed(bot, chat, model, service):
    _, thread, request = await in_project(bot, service)
    hook = service.folder / "acme/shop.git/hooks/pre-receive"
    hook.write_text("#!/bin/sh\necho Signed commits only; exit 1")
    hook.chmod(0o755)
    request.call("shell", command="git commit -q --allow-empty -m One; git push -q")
    await chat.react(await bot.approval(thread), "✅")
    assert "Signed commits only" in (await model.next()).last
    pushed = bot.events(CallFinished)[0]
    assert pushed.outcome == "failed" and "HTTP 200" in pushed.text and "Signed commits only" in pushed.text


async def test_set_up_submodules_and_listed_projects_are_read_unasked_and_other_repositories_are_not(
    bot, model, service
):
    for name in ("library", "dependency", "docs", "payroll"):
        new_repository(service, f"acme/{name}", {"AGENTS.md": f"This is {name}.\n"})
    upstream = new_repository(service, "acme/shop")
    git(upstream, "submodule", "-q", "add", "../library.git")
    commit(upstream, {})
    base = f"{service.url}/acme"
    setup = f"git clone -q {base}/dependency.git; curl -s -d x {service.url}/api/v1/user > written"
    channel = f'project = "{base}/shop.git"\nprojects = ["{base}/docs.git"]\nsetup = "{setup}"'
    _, request = await begin(bot, service, *FORGE, channel=channel)

    request = await sh(model, request, "git -C library fetch && cat library/AGENTS.md dependency/AGENTS.md written")
    assert request.last.startswith("This is library.\nThis is dependency.\nsteerbot: Set-up can only read")
    request.call("open_project", name="Docs")
    request = await model.next()
    assert "projects/docs" in request.last and "This is docs." in request.last
    request = await sh(model, request, f"git status --short projects; git ls-remote {base}/payroll.git")
    assert request.last.startswith("fatal: could not read Username")
    assert not bot.events(PromptOpened) and not service.writes


@pytest.mark.parametrize("kind", ["github", "gitlab"])
async def test_a_listed_forge_token_opens_and_updates_a_pull_request_under_one_approval_each(
    bot, chat, model, internet, kind
):
    new_repository(internet, "acme/shop")
    forge = FakeForge(internet, kind, "acme/shop")
    variable = f"{kind.upper()}_TOKEN"
    bot.env[variable] = TOKEN
    await bot.start(f'[defaults]\nproject = "https://{kind}.com/acme/shop.git"\ncredentials = ["{variable}"]')
    thread, request = await bot.begin("the price is private, and wrong")
    await chat.say(thread, "!fyi mind the VAT", "bob")

    request = await sh(model, request, "echo 5 >> README")
    request.call("pull_request", title="Fix the price", body="")
    request = await model.next()
    assert "Commit or discard these first:\n M README" in request.last
    request = await sh(model, request, f"git commit -qam Price; echo ${variable} | base64")
    assert request.last.startswith("c3RlZXJib3Qt")  # "steerbot-"
    request.call("pull_request", title="Fix the price: 5 €", body="It was wrong.\n/merge")
    prompt = await bot.approval(thread)
    shown = prompt_text(bot, thread)
    assert all(part in shown for part in ("title: Fix the price: 5 €", "It was wrong.", "Price", "+5"))
    await bot.start()  # nothing but the journal is needed to go on
    await chat.react(prompt, "✅")
    request = await model.next()
    [pull] = forge.pulls
    assert (pull["from"][:-9], pull["to"]) == ("steerbot/fix-the-price-5", "main")
    assert pull["body"].endswith("Asked by `alice`. Steered by `bob`. Approved by `alice`.")
    assert "private" not in pull["body"] and ("\n/merge" in pull["body"]) == (kind == "github")
    assert remote(internet, "log", "-1", "--format=%s", pull["from"]) == "Price"
    await bot.post(thread, f"Opened https://{kind}.com/acme/shop/")

    request = await sh(model, request, "git commit -q --amend -m Amended")
    request.call("pull_request", title="Another title", body="Amended.")
    await chat.react(await bot.approval(thread, 2), "✅")
    await model.next()
    assert "FORCED" in prompt_text(bot, thread, 2) and [each["title"] for each in forge.pulls] == ["Another title"]
    assert remote(internet, "log", "-1", "--format=%s", pull["from"]) == "Amended"
    assert len(bot.events(PromptOpened)) == 2 and f"{kind}.com:443" in internet.tunnels


async def test_no_pull_request_is_opened_when_its_push_fails(bot, chat, model, internet):
    new_repository(internet, "acme/shop")
    forge = FakeForge(internet, "github", "acme/shop")
    hook = internet.folder / "acme/shop.git/hooks/pre-receive"
    hook.write_text("#!/bin/sh\necho Signed commits only; exit 1")
    hook.chmod(0o755)

    async def logs(http, request):
        raise web.HTTPFound("https://logs.example.com/signed?key=1")

    async def stored(http, request):
        return web.Response(text=f"the log, for {request.headers.get('authorization')}")

    internet.routes |= {"GET /repos/acme/shop/actions/jobs/3/logs": logs, "GET /signed": stored}
    bot.env["GH_TOKEN"] = TOKEN
    await bot.start('[defaults]\nproject = "https://github.com/acme/shop.git"\ncredentials = ["GH_TOKEN"]')
    thread, request = await bot.begin()
    read = "curl -sSL https://api.github.com/repos/acme/shop/actions/jobs/3/logs"
    request = await sh(model, request, f"git commit -q --allow-empty -m One; {read}")
    assert request.last == "the log, for None"
    request.call("pull_request", title="One", body="")
    await chat.react(await bot.approval(thread), "✅")
    told = (await model.next()).last
    assert "Signed commits only" in told and "the request before it did not succeed" in told and not forge.pulls
