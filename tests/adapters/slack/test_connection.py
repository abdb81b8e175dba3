import asyncio
import json
import socket
import time
from urllib.parse import urlencode

import aiohttp
import pytest
from slack_sdk.signature import SignatureVerifier

from adapters.slack import hearing, platform, transport
from adapters.slack.manifest import OPTIONAL_EVENTS, OPTIONAL_SCOPES
from bot.chat.adapter import Unreachable
from bot.core.errors import SetupError, StoreError
from bot.core.posts import notice
from tests.fakes.slack import APP_TOKEN, BOT_TOKEN, BOT_USER, TEAM

SECRET = "a-signing-secret"


async def test_every_loss_and_reconnection_is_reported(stage, port, adapter):
    await stage.drop()
    await port.until(lambda: port.links == ["up", "down"])
    stage.fake.failures["apps.connections.open"].extend(["before", "ratelimited"])
    await stage.restore()
    await port.until(lambda: port.links == ["up", "down", "up"])
    await stage.fake.sockets.current.send_json({"type": "disconnect", "reason": "too_many_websockets"})
    await port.until(lambda: port.links == ["up", "down", "up", "down", "up"])
    await stage.mention("still there?")
    assert port.inputs[0].text == "still there?"


async def test_a_refresh_opens_the_next_socket_first_and_is_no_gap(stage, port, adapter, caplog):
    stage.fake.sockets.open_for_business.clear()
    await stage.fake.sockets.warn()
    await stage.mention("on the old socket")
    await stage.restore()
    await stage.until(lambda: stage.fake.sockets.connections == 2)
    await stage.mention("on the new one")
    await stage.fake.sockets.retire()
    await stage.mention("after the old has gone")
    assert (port.links, len(port.inputs), caplog.text) == (["up"], 3, "")


async def test_a_socket_that_closes_before_the_next_is_open_leaves_a_gap(stage, port, adapter):
    stage.fake.sockets.open_for_business.clear()
    await stage.fake.sockets.warn()
    await stage.fake.sockets.retire()
    await port.until(lambda: port.links == ["up", "down"])
    await stage.restore()
    await port.until(lambda: port.links == ["up", "down", "up"])


async def test_a_quiet_workspace_is_not_taken_for_a_deaf_app(stage, port, launch, monkeypatch):
    monkeypatch.setattr(hearing, "LOOK_SECONDS", 0.01)
    monkeypatch.setattr(hearing, "DELIVERY_SECONDS", 0)
    await launch()
    await stage.chatter("this event arrives")
    looks = stage.fake.calls["conversations.history"]
    await stage.until(lambda: stage.fake.calls["conversations.history"] > looks + 2)
    assert port.links == ["up"]
    stage.fake.sends_events = False
    await stage.chatter("this one does not")
    await port.until(lambda: "deaf" in port.links)


async def test_an_app_without_the_optional_scopes_passes_and_is_told_of_them(stage):
    stage.fake.scopes -= set(OPTIONAL_SCOPES)
    checks = await platform.check(stage.env)
    assert not any(check.fix for check in checks)
    said = " ".join(check.finding for check in checks)
    assert all(name in said for name in (*OPTIONAL_SCOPES, *OPTIONAL_EVENTS))


async def test_a_silent_socket_is_replaced(stage, port, launch, monkeypatch):
    monkeypatch.setattr(transport, "HEARTBEAT_SECONDS", 0.05)
    stage.fake.sockets.answers_pings = False
    await launch()
    await port.until(lambda: len(port.links) >= 3)
    assert port.links[:3] == ["up", "down", "up"]


@pytest.mark.parametrize("stage", [{}], indirect=True)
async def test_an_event_in_hand_when_the_bot_dies_reaches_the_next_one(stage, port, launch):
    arrived = asyncio.Event()

    async def hang(_):
        arrived.set()
        await asyncio.Event().wait()

    port.before_submit = hang
    first = asyncio.create_task(stage.adapter().run(port))
    await stage.ready()
    seen = await stage.mention("keep this", wait=False)
    await arrived.wait()
    first.cancel()
    await asyncio.wait([first])
    port.before_submit = None
    await launch()
    assert (await port.until(lambda: port.inputs))[0].id == seen.id


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"SLACK_BOT_TOKEN": "xoxb-wrong"}, "rejected SLACK_BOT_TOKEN"),
        ({"SLACK_APP_TOKEN": "xapp-wrong"}, "rejected SLACK_APP_TOKEN"),
        ({"SLACK_BOT_TOKEN": APP_TOKEN, "SLACK_APP_TOKEN": BOT_TOKEN}, "swapped"),
        ({"SLACK_BOT_TOKEN": "xoxp-a-user"}, "SLACK_BOT_TOKEN is malformed"),
        ({"SLACK_APP_TOKEN": ""}, "SLACK_APP_TOKEN is not set"),
        ({"SLACK_HTTP_PORT": "eighty"}, "SLACK_HTTP_PORT is malformed"),
    ],
)
async def test_a_bad_setting_is_one_error_and_one_failed_check(stage, port, settings, message):
    with pytest.raises(SetupError, match=message) as raised:
        await stage.adapter(**settings).run(port)
    assert [check.fix for check in await platform.check(stage.env | settings) if check.fix] == [str(raised.value)]
    assert not any(value in str(raised.value) for value in settings.values() if value)


async def test_a_wrong_api_url_is_named(stage, port):
    with pytest.raises(SetupError, match="SLACK_API_URL"):
        await stage.adapter(SLACK_API_URL=f"{stage.fake.url}/elsewhere").run(port)


async def test_a_revoked_token_ends_the_run_without_discarding_the_post(stage, port):
    adapter = stage.adapter()
    running = asyncio.create_task(adapter.run(port))
    await stage.ready()
    await stage.mention("hello")
    stage.fake.bot_token = "xoxb-rotated"
    with pytest.raises(Unreachable):
        await adapter.send(port.inputs[0].thread, notice("Hello"), "key")
    with pytest.raises(SetupError, match="SLACK_BOT_TOKEN"):
        await running
    assert port.links == ["up", "down"]


async def test_a_missing_scope_is_named_with_its_fix(stage, port):
    assert not any(check.fix for check in await platform.check(stage.env))
    stage.fake.scopes.remove("users:read")
    (failed,) = (check for check in await platform.check(stage.env) if check.fix)
    assert "users:read" in failed.finding
    with pytest.raises(SetupError, match="users:read"):
        await stage.adapter().run(port)


async def test_oauth_settings_meant_for_another_program_change_nothing(stage, port, launch, monkeypatch, tmp_path):
    for name in ("SLACK_CLIENT_ID", "SLACK_CLIENT_SECRET", "HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    await launch()
    await stage.mention("hello")
    assert (port.inputs[0].text, list(tmp_path.iterdir())) == ("hello", [])


@pytest.fixture
async def post(launch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        number = probe.getsockname()[1]
    await launch(SLACK_APP_TOKEN="", SLACK_SIGNING_SECRET=SECRET, SLACK_HTTP_PORT=str(number))

    async def post(body, secret=SECRET, age=0):
        stamp = str(int(time.time()) - age)
        headers = {
            "X-Slack-Request-Timestamp": stamp,
            "X-Slack-Signature": SignatureVerifier(secret).generate_signature(timestamp=stamp, body=body),
            "Content-Type": "application/json" if body.startswith("{") else "application/x-www-form-urlencoded",
        }
        async with aiohttp.request(
            "POST", f"http://127.0.0.1:{number}/slack/events", data=body, headers=headers
        ) as got:
            return got.status, await got.text()

    return post


async def test_http_mode_takes_only_fresh_signed_requests_and_answers_after_storing(stage, port, post):
    event = {"type": "message", "channel": stage.channel, "user": "U0BOB", "ts": "1.5", "text": f"<@{BOT_USER}> hi"}
    body = json.dumps({"type": "event_callback", "team_id": TEAM, "event": event})
    refused = [await post(body, secret="another"), await post(body, age=600), await post("{not json")]
    assert ([status for status, _ in refused], port.inputs) == ([401, 401, 400], [])
    assert ((await post(body))[0], port.inputs[0].text) == (200, "hi")

    async def fail(_):
        raise StoreError("The disk is full.")

    port.before_submit = fail
    assert (await post(body))[0] == 500


async def test_http_mode_answers_the_challenge_and_commands(stage, port, post):
    assert "abc" in (await post(json.dumps({"type": "url_verification", "challenge": "abc"})))[1]
    port.reply = notice("Nothing is running.")
    command = {"command": "/stop", "channel_id": stage.channel, "user_id": "U0BOB", "trigger_id": "1", "team_id": TEAM}
    assert json.loads((await post(urlencode(command)))[1])["text"] == "Nothing is running."


async def test_a_taken_port_is_named(stage, port):
    taken = stage.fake.url.rpartition(":")[2]
    with pytest.raises(SetupError, match="SLACK_HTTP_PORT"):
        await stage.adapter(SLACK_APP_TOKEN="", SLACK_SIGNING_SECRET=SECRET, SLACK_HTTP_PORT=taken).run(port)
