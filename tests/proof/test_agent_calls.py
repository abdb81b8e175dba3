"""`kill -9` around an external agent's MCP calls: a read, which runs within its turn, and a write, which is gated."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from tests.acp.conftest import install_fake_agent, rig_for
from tests.acp.test_mcp_tools import settings_for
from tests.fakes.mcp_remote import RemoteMcp
from tests.proof.traffic import traffic_on

AT_THE_SERVER = None  # in place of a crash point: while the server has the write and has not answered


def _reply(request):
    """Depends on the history alone. It asks for the write again only if it cannot have run."""
    if "publish ran" in request.text or _doubts_the_write(request):
        request.say("This is the answer.")
    elif "lookup ran" in request.text:
        request.call("wiki__publish", text="the page")
    else:
        request.call("wiki__lookup", text="the page")


def _doubts_the_write(request):
    reports = request.text.split("[Your call ")[1:]
    return any(report.startswith('"wiki__publish') and "may have run" in report.lower() for report in reports)


async def crash_around_agents_calls(folder, point):
    """Whether the run reached the point."""
    async with AsyncExitStack() as stack:
        remote = await stack.enter_async_context(RemoteMcp())
        traffic = await stack.enter_async_context(traffic_on("slack", folder))
        bot, model = traffic.bot, traffic.model
        bot.env = rig_for("fake-agent", bot.stage, model, folder).env | install_fake_agent(folder, model)
        bot.configure(toml=settings_for(remote))
        model.auto = _reply
        approved = set()

        def writes():
            return [name for name, _ in remote.calls].count("publish")

        await bot.fork(point)
        await bot.in_service()
        thread = await traffic.begin()
        async with asyncio.timeout(90):
            while not (bot.said(thread, "This is the answer") and bot.idle):
                assert writes() <= len(approved), point
                is_held_at_the_server = writes() and not remote.answers.is_set()
                if is_held_at_the_server or not bot.alive:
                    await traffic.kill()
                    remote.answers.set()
                    await bot.fork()
                for prompt in traffic.waiting():
                    if prompt.id not in approved:
                        approved.add(prompt.id)
                        if point is AT_THE_SERVER:
                            remote.answers.clear()
                        await bot.stage.react(prompt, "✅")
                await asyncio.sleep(0.02)
        is_in_doubt = any(map(_doubts_the_write, model.requests))
        assert writes() == 1 or (writes() == 0 and is_in_doubt), point
        assert is_in_doubt or point is not AT_THE_SERVER
        await traffic.kill()
        assert len(approved) == len(bot.said(thread, "This is the answer")) == 1, point
        assert not traffic.strays and "Traceback" not in bot.log, point
        return bot.crashed or point is AT_THE_SERVER


@pytest.mark.timeout(120)
async def test_an_agents_approved_write_is_not_repeated_after_a_kill_while_the_server_has_it(tmp_path):
    assert await crash_around_agents_calls(tmp_path, AT_THE_SERVER)
