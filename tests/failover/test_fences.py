"""What a process does when it wakes from a freeze with its lease gone, before any timer has told it so."""

import time
from contextlib import aclosing

import psutil
import pytest

from adapters.slack import rivals
from bot.config.file import McpServer
from bot.core.errors import Replaced
from bot.core.events import CallStarted
from bot.core.posts import notice
from bot.core.tenure import Tenure, steady_time
from bot.services.upstream import Upstream
from bot.tools.mcp import McpServers
from bot.workspace.dead_mans_switch import DeadMansSwitch
from tests.acp.conftest import alive
from tests.failover.fleet import is_alive
from tests.fakes.postgres import sql
from tests.proof.process import eventually
from tests.services.conftest import begin
from tests.tools.test_mcp import OURS, call


def lapse(bot):
    bot.connection.tenure.until = 0


async def take_over(bot):
    assert await eventually(lambda: bot.connection.tenure.why_ended)
    await bot.stop()
    await sql(bot.database_url, "UPDATE leases SET renewed_at = renewed_at - interval '1 hour'")
    await bot.start()


def frozen_until(condition):
    """Nothing on the event loop runs meanwhile."""
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


async def test_an_approved_call_whose_start_is_stored_does_not_begin(bot, chat, model):
    def lapse_at_the_start(thread, records):
        if any(isinstance(record.event, CallStarted) for record in records):
            lapse(bot)

    thread, request = await bot.begin()
    request.call("deploy", what="production")
    bot.host.engine.add_listener(lapse_at_the_start)
    await chat.react(await bot.approval(thread), "✅")
    await take_over(bot)
    assert "May have run" in (await model.next()).last and not bot.probes.started


async def test_an_approved_request_is_not_sent_on_a_connection_that_came_too_late(
    bot, chat, model, service, monkeypatch
):
    async def client_after_a_freeze(upstream, *arguments, real=Upstream._client):
        lapse(bot)
        return await real(upstream, *arguments)

    thread, request = await begin(bot, service)
    request.call("shell", command=f"curl -sS -d x {service.url}/items")
    prompt = await bot.approval(thread)
    monkeypatch.setattr(Upstream, "_client", client_after_a_freeze)
    await chat.react(prompt, "✅")
    await take_over(bot)
    assert "May have run" in (await model.next()).text and not service.received


@pytest.mark.on("slack", "discord")
async def test_a_post_that_has_had_its_turn_is_not_written(bot, chat):
    thread, _ = await bot.begin()
    ref = (await bot.state(thread)).ref
    await bot.card(thread)
    over = Tenure(chat.name, until=0)
    with over.acting(), pytest.raises(Replaced):
        await bot.adapter.send(ref, notice("too late"), "late")
    await bot.adapter.send(ref, notice("in time"), "early")
    assert bot.said(thread, "in time") and not bot.said(thread, "too late")


@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"])
async def test_commands_die_while_the_bot_is_still_frozen(bot, chat, model, sandbox):
    await bot.start(sandbox=sandbox, lease_seconds=300)
    mark = f"daemon-{time.time_ns()}"
    thread, request = await bot.begin()
    request.call("shell", command=f"setsid bash -c 'exec -a {mark} sleep 600' & touch started; sleep 600")
    if sandbox == "none":
        await chat.react(await bot.approval(thread), "✅")
    await bot.file_appears("started")
    assert alive(mark)
    bot.connection.tenure.extend(steady_time() + 0.1)
    frozen_until(lambda: not alive(mark))
    await bot.stop()
    assert not await sql(bot.database_url, "SELECT 1 FROM journal WHERE kind = 'CallFinished'")


async def test_an_mcp_server_dies_with_any_lease_and_is_started_again_under_the_next():
    async with aclosing(DeadMansSwitch()) as switch, McpServers({"ours": McpServer(command=OURS)}) as servers:
        slack, discord = (Tenure(name, steady_time() + 300) for name in ("slack", "discord"))
        async with switch.tied_to(slack), switch.tied_to(discord):
            server = psutil.Process(int((await call(servers, "ours__pid")).text))
            slack.extend(steady_time() + 0.1)
            frozen_until(lambda: not is_alive(server))
            assert await eventually(lambda: discord.why_ended)
        async with switch.tied_to(Tenure("slack", steady_time() + 300)):
            assert int((await call(servers, "ours__pid")).text) != server.pid


async def test_an_approval_does_not_overtake_an_objection_that_a_frozen_leaders_socket_took(
    bot, chat, model, monkeypatch
):
    monkeypatch.setattr(rivals, "LOOK_AFTER_SECONDS", (600,))
    chat.fake.sockets.rivals = 1
    await bot.start()
    thread, request = await bot.begin()
    request.call("deploy", what="production")
    prompt = await bot.approval(thread)
    chat.fake.sends_events = False
    await chat.say(thread, "wait, not today")
    chat.fake.sends_events = True
    await chat.react(prompt, "✅")
    assert "wait, not today" in (await model.next()).last and not bot.probes.started
