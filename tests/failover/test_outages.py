"""While the database is silent, and the lease has yet to run out."""

import asyncio

import pytest

from bot.core.events import MessageReceived
from tests.proof.process import eventually


async def busy(bot):
    """Returns the thread and its card."""
    bot.probes.hold("build")
    thread, request = await bot.begin()
    request.call("change", what="build")
    await bot.running("build")
    card = await bot.card(thread, button="Stop")
    handle = await bot.handle(thread)
    await handle.until(lambda: handle.state.run.card_id)
    return thread, card


@pytest.mark.parametrize("how", ["message", "button", "reaction", "slash command"])
async def test_a_stop_kills_at_once_and_is_stored_when_the_database_returns(bot, network, chat, how):
    thread, card = await busy(bot)
    network.go_silent()
    stop = {
        "message": lambda: chat.say(thread, "stop"),
        "button": lambda: chat.click(card, "Stop", wait=False),
        "reaction": lambda: chat.react(card, "🛑"),
        "slash command": lambda: chat.slash("stop"),
    }
    acknowledged = asyncio.create_task(stop[how]())
    assert await eventually(lambda: bot.probes.killed) == ["build"]
    await bot.receipt(card, "🛑")
    assert not acknowledged.done() and not bot.said(thread, "Stopped")
    network.mend()
    await bot.post(thread, "Stopped by alice")
    await bot.idle(thread)
    acknowledged.cancel()
    assert len(bot.said(thread, "Stopped by")) == 1


async def test_a_strangers_stop_kills_nothing_and_a_steer_is_stored_once(bot, network, chat, model):
    thread, card = await busy(bot)
    network.go_silent()
    await chat.say(thread, "stop", "mallory", wait=False)
    steer = await chat.say(thread, "use staging", wait=False)
    other = await chat.mention("stop", "mallory", wait=False)
    await asyncio.sleep(1)  # twice as long as a stop waits for the database
    assert not bot.probes.killed and not steer.reactions and not card.reactions and not chat.posts(other.thread)
    network.mend()
    await bot.receipt(steer, "👀")
    bot.probes.let_finish("build")
    assert (await model.next()).text.count("use staging") == 1
    assert [event.fate for event in bot.events(MessageReceived)] == ["task", "steer"]


async def test_a_run_whose_read_meets_the_outage_goes_on_afterwards(bot, network, chat, model):
    model.auto = lambda request: request.say("All is well.")
    network.lose_answer("FROM spend", stays_down=True)
    thread = (await chat.mention("do the job", wait=False)).thread
    await network.struck.wait()
    assert await eventually(lambda: network.refused > 1)
    network.mend()
    await bot.idle(thread)
    assert bot.said(thread, "All is well.") and not bot.said(thread, "Failed")


@pytest.mark.on("slack", "discord")
async def test_a_click_on_stop_reaches_the_next_leader_though_no_database_or_disk_had_it(fleet, chat, model):
    leader = await fleet.leader(lease_seconds=300)
    standby = await fleet.standby(own_disk=True)
    thread = await fleet.begin_endless_command(leader)
    card = await leader.card(thread, button="Stop")
    await fleet.until_found("SELECT 1 FROM journal WHERE kind = 'CardPosted'")
    leader.wire.go_silent()
    clicking = asyncio.create_task(chat.click(card, "Stop"))
    await leader.receipt(card, "🛑")
    assert await eventually(lambda: not fleet.commands_alive())
    await leader.kill()
    clicking.cancel()

    model.auto = lambda request: request.call("shell", command="touch resumed")
    await fleet.expire_leases()
    await standby.post(thread, "Stopped")
    assert not list(standby.folder.glob("data/workspaces/*/files/resumed"))
