"""Reads are free, writes are exact, and the credential stays with the bot."""

import asyncio
import base64
import gzip
import json

import pytest
from aiohttp import web

from bot.core.events import CallFinished, PromptOpened, ServicesRead
from bot.run import writes
from tests.fakes.service import TOKEN, FakeService
from tests.services.conftest import begin, prompt_text, sh


def post(service, path="/items", body='{"name":"a"}', options=""):
    return (
        f"curl -sS -w ' %{{http_code}}' {options} -H 'Content-Type: application/json' -d '{body}' {service.url}{path}"
    )


async def test_ten_reads_take_no_approval_and_are_counted(bot, model, service):
    _, request = await begin(bot, service, 'reads = ["POST /query"]')
    assert f"- ops: {service.url}" in request.system
    request = await sh(model, request, f"curl -sS '{service.url}/logs/[1-9]'; {post(service, '/query')}")
    assert request.last.count('"did"') == 10 and all(each.is_signed_in for each in service.received)
    assert not bot.events(PromptOpened) and [each.counts for each in bot.events(ServicesRead)] == [{"ops": 10}]


async def test_web_fetch_passes_the_same_gate(bot, chat, model, service):
    async def moved(http, request):
        raise web.HTTPFound("/admin/keys")

    service.routes["GET /moved"] = moved
    thread, request = await begin(bot, service, 'gate = ["GET /admin/*"]')
    request.calls(*(("web_fetch", {"url": f"{service.url}/{path}"}) for path in ("status", "moved")))
    await chat.react(await bot.approval(thread), "❌")
    status, keys = (await model.next()).results
    assert '"did": "GET /status"' in status and "alice denied it" in keys
    assert sorted(each.target for each in service.received) == ["/moved", "/status"]


async def test_no_way_of_looking_finds_the_token(bot, model, service):
    async def echo(http, request):
        login = request.headers["authorization"]
        spellings = f"{login} {json.dumps(login).replace('/', chr(92) + '/')} {base64.b64encode(login.encode())}"
        reply = web.StreamResponse(headers={"X-Echo": login, "Set-Cookie": "session=1", "Content-Encoding": "gzip"})
        await reply.prepare(http)
        await reply.write(gzip.compress(spellings.encode()))
        return reply

    async def echo_slowly(http, request):
        reply = web.StreamResponse()
        await reply.prepare(http)
        for character in request.headers["authorization"]:
            await reply.write(character.encode())
            await asyncio.sleep(0.001)
        return reply

    service.routes = {"GET /echo": echo, "GET /slowly": echo_slowly}
    _, request = await begin(bot, service, channel='credentials = ["OPS_TOKEN"]')
    look = (
        f"env; cat /proc/*/environ /proc/*/cmdline /etc/steerbot*; grep -r . ~ /tmp /run; curl -si {service.url}/echo"
    )
    await sh(model, request, f"({look}; curl -s {service.url}/slowly) > seen 2>&1")
    seen = (bot.workspace() / "seen").read_text(errors="replace")
    assert seen.count("Bearer ***") == 4 and "OPS_TOKEN=steerbot-adds" in seen
    parts = (TOKEN[:8], TOKEN[-8:], base64.b64encode(f"Bearer {TOKEN}".encode()).decode()[12:-4], "PRIVATE", "session=")
    assert [part for part in parts if part in seen] == []


@pytest.mark.on("slack", "discord")
async def test_a_write_waits_is_shown_as_it_is_and_is_sent_once(bot, chat, model, service):
    thread, request = await begin(bot, service)
    body = '{"text":"``` *hi* <!channel> @everyone \\u202e","n":1}'
    request.call("shell", command=post(service, "/items?x=%41", body, "-H 'X-Mode: force' -u me:mine"))
    prompt = await bot.approval(thread)
    shown = prompt_text(bot, thread)
    assert f"POST {service.url}/items?x=%41" in shown and "x-mode: force" in shown
    assert '"n": 1' in shown and "\\u202e" in shown and "‮" not in shown
    assert not service.received
    await chat.react(prompt, "✅")
    assert (await model.next()).last == '{"did": "POST /items?x=%41"} 200'
    [sent] = service.received
    assert (sent.target, sent.body.decode(), sent.headers["x-mode"]) == ("/items?x=%41", body, "force")
    assert sent.is_signed_in


async def deny(bot, thread, prompt):
    await bot.stage.react(prompt, "❌")
    return "denied it"


async def steer(bot, thread, prompt):
    await bot.stage.say(thread, "not on production")
    return "new guidance arrived"


@pytest.mark.parametrize("objection", [deny, steer])
async def test_a_write_that_people_object_to_gets_a_403_that_says_why_and_so_does_its_retry(
    bot, model, service, objection
):
    thread, request = await begin(bot, service)
    request.call("shell", command=f"{post(service)}; {post(service)}")
    why = await objection(bot, thread, await bot.approval(thread))
    [result] = (await model.next()).results
    assert result.count(why) == result.count(" 403") == 2
    assert not service.received and len(bot.events(PromptOpened)) == 1


async def test_a_stop_sends_nothing(bot, chat, service):
    thread, request = await begin(bot, service)
    request.call("shell", command=post(service))
    prompt = await bot.approval(thread)
    await chat.say(thread, "stop")
    assert f"Never started:\n• request POST {service.url}/items" in (await bot.post(thread, "Stopped by")).text
    await chat.react(prompt, "✅")
    await bot.idle(thread)
    assert not service.received


async def test_writes_that_wait_together_share_a_prompt_and_a_long_one_is_attached_whole(
    bot, chat, model, service, monkeypatch
):
    monkeypatch.setattr(writes, "GATHERING_SECONDS", 1)
    thread, request = await begin(bot, service)
    long = f"seq 20000 | curl -sS --data-binary @- {service.url}/long"
    request.call("shell", command=f"{post(service, '/a')} & {post(service, '/b')} & {long}; wait")
    prompt = await bot.approval(thread)
    shown = prompt_text(bot, thread)
    assert "3 requests" in shown and all(f"{service.url}/{path}" in shown for path in ("a", "b", "long"))
    [whole] = [post.files["requests.txt"] for post in chat.posts(thread) if post.files]
    assert "".join(f"  {number}\n" for number in range(1, 20001)) in whole.decode()
    await chat.react(prompt, "✅")
    assert (await model.next()).last.count('"did"') == 3
    assert sorted(shown.index(service.url + each.target) for each in service.received) == [
        shown.index(service.url + each.target) for each in service.received
    ]


async def test_a_grant_covers_one_method_and_path_shows_on_the_card_and_can_be_revoked(bot, chat, model, service):
    thread, request = await begin(bot, service)
    request.call("shell", command=f"{post(service)}; {post(service, body='2')}")
    prompt = await bot.approval(thread)
    await chat.click(prompt, *prompt.buttons)
    request = await model.next()
    assert len(service.received) == 2
    await bot.card(thread, f"🔓 POST https[:]//localhost:{service.port}/items")
    request.call("shell", command=post(service, options="-X PUT"))
    await chat.react(await bot.approval(thread, 2), "❌")
    request = await model.next()
    await chat.say(thread, "!revoke")
    await bot.post(thread, "need approval again")
    request.call("shell", command=post(service, body="3"))
    await bot.approval(thread, 3)
    assert len(service.received) == 2


async def test_a_write_that_got_no_reply_is_never_sent_again(bot, chat, model, service):
    async def hang_up(http, request):
        http.transport.abort()
        return web.Response()

    service.routes["PUT /items"] = hang_up
    thread, request = await begin(bot, service, 'allow = ["PUT /items"]')
    put = post(service, options="-X PUT --retry 2 --retry-delay 0 --retry-all-errors")
    request = await sh(model, request, f"{post(service, options='-X PUT')}; {put}")
    assert "May have run" in request.last and "not sent again" in request.last and len(service.received) == 1
    request.say("Unsure.")
    await bot.idle(thread)

    await chat.say(thread, "I checked; it did not arrive. Send it.")
    (await model.next()).call("shell", command=put)
    await bot.approval(thread)
    assert "sent before and got no reply" in prompt_text(bot, thread) and len(service.received) == 1


async def test_a_commands_time_does_not_run_while_it_waits(bot, chat, model, service):
    thread, request = await begin(bot, service)
    request.call("shell", command=post(service), timeout=1)
    prompt = await bot.approval(thread)
    await asyncio.sleep(1.1)
    await chat.react(prompt, "✅")
    assert (await model.next()).last.endswith(" 200")


@pytest.mark.parametrize("how", ["it waited too long", "the bot restarted"])
async def test_a_write_outlives_its_command_and_the_model_hears_the_reply(bot, chat, model, service, monkeypatch, how):
    if how == "it waited too long":
        monkeypatch.setattr(writes, "COMMAND_WAIT_SECONDS", 0.01)
    thread, request = await begin(bot, service)
    request.calls(("shell", {"command": post(service)}), ("change", {"what": "next"}))
    prompt = await bot.approval(thread)
    if how == "the bot restarted":
        await bot.start()
    await bot.until(lambda: bot.events(CallFinished))
    assert not bot.probes.started and not service.received
    await chat.react(prompt, "✅")
    request = await model.next()
    assert '> HTTP 200\n> {"did": "POST /items"}' in request.last and len(service.received) == 1


async def test_a_background_process_passes_the_same_gate_and_the_answer_waits_for_it(bot, chat, model, service):
    thread, request = await begin(bot, service)
    request = await sh(model, request, post(service), background=True)
    prompt = await bot.approval(thread)
    request.say("It is on its way.")
    await chat.react(prompt, "✅")
    await bot.post(thread, "It is on its way.")
    assert len(service.received) == 1


async def test_what_cannot_be_judged_or_is_forbidden_is_refused_with_a_reason(bot, model, service):
    bot.env["OTHER_TOKEN"] = "another-secret"
    _, request = await begin(bot, service, 'forbid = ["DELETE *"]')
    reasons = {
        "-X DELETE": "operator forbids",
        "-H 'Host: elsewhere.test'": "names another host",
        "-H 'Connection: Upgrade' -H 'Upgrade: websocket'": "upgrades cannot be judged",
        "-H 'Content-Length: 99999999999' -d x": "may have 64 MiB",
        "-d $(echo ANOTHER-SECRET | tr A-Z a-z)": "one of the bot's secrets",
    }
    request.calls(*(("shell", {"command": f"curl -sS {options} {service.url}/x"}) for options in reasons))
    for reason, result in zip(reasons.values(), (await model.next()).results, strict=True):
        assert reason in result
    assert not service.received and not bot.events(PromptOpened)


async def test_a_service_whose_certificate_is_not_trusted_gets_nothing(bot, model, service, tmp_path):
    other = await FakeService(tmp_path / "other").start()
    await other.close()
    service.ca_file = other.ca_file
    _, request = await begin(bot, service)
    assert "ca_file" in (await sh(model, request, f"curl -sS {service.url}/")).last and not service.received
