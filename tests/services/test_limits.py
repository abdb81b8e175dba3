"""What a command cannot make the gate take, hide or misreport."""

import asyncio
import base64
import json
import tracemalloc

import pytest
from aiohttp import web

from bot.core.events import CallFinished, PromptOpened
from bot.core.masking import masked_bytes
from bot.run import writes
from bot.services import display, server
from bot.services.forges import Repository
from bot.services.messages import Request
from bot.services.service import Address, Service
from bot.workspace import proxy
from tests.fakes.forge import FakeForge
from tests.fakes.service import TOKEN, FakeService
from tests.services.conftest import begin, commit, new_repository, prompt_text, sh
from tests.services.test_gate import post
from tests.services.test_git import FORGE, in_project

JSON = (("content-type", "application/json"),)


@pytest.mark.parametrize(
    "body", [b"[" * 300 + b"1," * 50_000 + b"1" + b"]" * 300, b"\n" * 2**21], ids=["nested", "lines"]
)
def test_showing_a_body_takes_memory_in_proportion_to_it(body):
    tracemalloc.start()
    try:
        display.describe(Request.to("POST", "https://ops.test/", JSON, body))
        assert tracemalloc.get_traced_memory()[1] < 30 * 2**20
    finally:
        tracemalloc.stop()


def test_the_prompt_says_which_of_several_operations_runs():
    body = json.dumps({"query": "mutation A { star } mutation B { erase }", "operationName": "B"}).encode()
    assert 'operationName: "B"' in display.describe(Request.to("POST", "https://ops.test/graphql", JSON, body))


def test_a_carriage_return_hides_no_quick_action_from_the_escape():
    lab = Service(name="lab", addresses=(Address.of("https://lab.test"),), kind="gitlab")
    sent = json.loads(Repository(lab, "a/b").update(1, title="A", body="Done.\n\r/merge").body)
    assert "\n/merge" not in sent["description"].replace("\r", "")  # as GitLab reads it


async def test_bodies_that_a_run_sends_at_once_share_one_limit(bot, chat, model, service, monkeypatch):
    monkeypatch.setattr(server, "MAX_BYTES_AT_ONCE", 15)
    thread, request = await begin(bot, service)
    request = await sh(model, request, post(service, "/a"), background=True)
    prompt = await bot.approval(thread)
    request = await sh(model, request, post(service, "/b", options="-m 5"))
    assert request.last.endswith(" 429")
    await chat.react(prompt, "✅")
    await bot.until(lambda: any(each.text.startswith("HTTP 200") for each in bot.events(CallFinished)))
    request.call("shell", command=post(service, "/c"))
    await bot.approval(thread, 2)


async def test_the_attached_file_stays_within_its_limit(bot, chat, model, service, monkeypatch):
    monkeypatch.setattr(writes, "MAX_TEXT_BYTES", 20_000)
    monkeypatch.setattr(writes, "GATHERING_SECONDS", 0.5)
    thread, request = await begin(bot, service)
    send = f"curl -sS -m 5 --data-binary @- {service.url}"
    request = await sh(model, request, f"head -c 10000 /dev/zero | {send}")  # each is spelled out as \x00
    assert "smaller parts" in request.last
    request.call("shell", command=f"seq 2000 | {send}/a & seq 2000 | {send}/b; wait")
    for number in (1, 2):
        await chat.react(await bot.approval(thread, number), "✅")
    assert (await model.next()).last.count('"did"') == 2
    assert [len(post.files["requests.txt"]) < 20_000 for post in chat.posts(thread) if post.files] == [True] * 2


async def test_a_write_that_differs_from_a_waiting_one_in_a_header_is_not_told_that_it_was_sent(bot, model, service):
    thread, request = await begin(bot, service)
    request = await sh(model, request, post(service, options="-H 'X-Tenant: a'"), background=True)
    await bot.approval(thread)
    request = await sh(model, request, post(service, options="-m 2 -H 'X-Tenant: b'"))
    assert "x-tenant" in request.last and request.last.endswith(" 409")


async def test_a_plain_service_on_loopback_is_reached_without_the_bots_own_proxy(bot, model, tmp_path, monkeypatch):
    service, company = [await FakeService(tmp_path / name).start(tls=False) for name in ("service", "company")]
    try:
        for name in ("http_proxy", "HTTP_PROXY"):
            monkeypatch.setenv(name, company.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.setenv(name, "127.0.0.1")
        bot.env["OPS_TOKEN"] = TOKEN
        table = f'[services.ops]\nurl = "{service.url}/v1"\nheaders = {{ Authorization = "Bearer ${{OPS_TOKEN}}" }}'
        await bot.start(f'{table}\n[defaults]\nservices = ["ops"]')
        _, request = await bot.begin()
        request = await sh(model, request, f"curl -sS {service.url}/v1/a; curl -sS --noproxy '' {service.url}/v1/b")
        assert request.last == '{"did": "GET /v1/a"}{"did": "GET /v1/b"}' and not company.received
    finally:
        await service.close()
        await company.close()


async def test_a_forges_link_to_a_log_does_not_lead_the_bot_to_its_own_host(bot, model, service, tmp_path):
    local = await FakeService(tmp_path / "local").start(tls=False)

    async def logs(http, request):
        raise web.HTTPFound(f"{local.url}/private")

    service.routes["GET /api/v1/repos/acme/shop/actions/jobs/3/logs"] = logs
    try:
        _, request = await begin(bot, service, *FORGE, 'repositories = ["acme/shop"]')
        read = f"curl -s -o /dev/null -w '%{{http_code}}' {service.url}/api/v1/repos/acme/shop/actions/jobs/3/logs"
        assert (await sh(model, request, read)).last == "302" and not local.received
    finally:
        await local.close()


async def test_a_push_with_an_encoded_path_does_not_pass_for_an_ordinary_write(bot, model, service):
    _, request = await begin(bot, service, *FORGE)
    request = await sh(model, request, f"curl -sS -m 2 -d 0000 {service.url}/acme/shop.git/git-receive-pac%6b")
    assert "Push with git itself" in request.last and not bot.events(PromptOpened)


async def test_a_push_may_take_a_secret_out_but_not_put_one_in(bot, model, service):
    bot.env["OTHER_TOKEN"] = "another-secret"
    upstream, thread, request = await in_project(bot, service)
    commit(upstream, {"old": "another-secret\n"})
    add = "git pull -q origin main; cat old README > new; git add .; git commit -qm Copy; timeout 3 git push -q"
    request = await sh(model, request, add)
    assert "one of the bot's secrets" in request.last
    request.call("shell", command="git reset -q --hard HEAD~; git rm -q old; git commit -qm Remove; git push -q")
    await bot.approval(thread)
    assert "-[secret]" in prompt_text(bot, thread)


async def test_the_git_settings_of_the_bots_user_hide_nothing_of_a_push(bot, service, tmp_path, monkeypatch):
    (tmp_path / "attributes").write_text("*.lock -diff\n")
    (tmp_path / "git").write_text(f"[core]\nattributesFile = {tmp_path}/attributes\n[diff]\nignoreSubmodules = all\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "git"))
    _, thread, request = await in_project(bot, service)
    link = f"git update-index --add --cacheinfo 160000,{'a' * 40},library"
    request.call("shell", command=f"echo pinned > a.lock; git add .; {link}; git commit -qm One; git push -q")
    await bot.approval(thread)
    shown = prompt_text(bot, thread)
    assert "+pinned" in shown and f"+Subproject commit {'a' * 40}" in shown


async def test_reads_whose_commands_have_gone_do_not_use_up_the_proxy(bot, model, service, monkeypatch):
    async def never(http, request):
        await asyncio.Event().wait()

    monkeypatch.setattr(proxy, "MAX_CONNECTIONS", 2)
    monkeypatch.setattr(server, "ABANDONED_SECONDS", 0)
    service.routes["GET /watch"] = never
    _, request = await begin(bot, service)
    request = await sh(model, request, f"curl -s -m 0.5 '{service.url}/watch?[1-2]'; curl -sS -m 5 {service.url}/a")
    assert request.last == '{"did": "GET /a"}'


def test_a_large_body_is_searched_for_secrets_in_parts_so_that_other_threads_get_their_turn():
    sizes = []

    def mask(text):
        sizes.append(len(text))
        return text.replace("a-secret", "[secret]")

    clean = b"\xff" * 2**22
    assert masked_bytes(clean, mask) == clean and max(sizes) < 2**20
    for place in (0, 2**19 - 3, len(clean)):
        assert masked_bytes(clean[:place] + b"a-secret" + clean[place:], mask).index(b"[secret]") == place


async def test_set_up_keeps_a_token_of_its_own_for_the_projects_host(bot, model, tmp_path):
    service = await FakeService(tmp_path / "service").start(tls=False)
    try:
        new_repository(service, "acme/shop")
        bot.env |= {"GITHUB_TOKEN": TOKEN, "GIT_TOKEN": "reads-the-dependencies"}
        keys = [f'project = "{service.url}/acme/shop.git"', f"setup = 'git ls-remote {service.url}/a/lib.git; true'"]
        keys += ['credentials = ["GITHUB_TOKEN"]', 'setup_credentials = ["GIT_TOKEN"]']
        await bot.start("\n".join(["[defaults]", *keys]))
        await sh(model, (await bot.begin())[1], "true")
        logins = {each.headers.get("authorization") for each in service.received if "lib.git" in each.target}
        assert logins == {None, f"Basic {base64.b64encode(b'x-access-token:reads-the-dependencies').decode()}"}
    finally:
        await service.close()


async def test_a_pull_request_names_everyone_who_approved_it(bot, chat, model, internet):
    new_repository(internet, "acme/shop")
    forge = FakeForge(internet, "github", "acme/shop")
    bot.env["GH_TOKEN"] = TOKEN
    keys = ['project = "https://github.com/acme/shop.git"', 'credentials = ["GH_TOKEN"]', "approvals = 2"]
    await bot.start("\n".join(["[defaults]", *keys]))
    thread, request = await bot.begin()
    (await sh(model, request, "git commit -q --allow-empty -m One")).call("pull_request", title="One", body="")
    prompt = await bot.approval(thread)
    for name in ("alice", "bob"):
        await chat.react(prompt, "✅", name)
    await model.next()
    assert forge.pulls[0]["body"].endswith("Approved by `alice`, `bob`.")
