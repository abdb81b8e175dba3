"""A command that waits for room on the machine has not started."""

import pytest

from bot.run.room import WAITING
from bot.slots import Slots


@pytest.fixture
async def room(bot):
    bot.host.workspaces.room = Slots(0)
    return bot.host.workspaces.room


async def waiting_command(bot):
    thread, request = await bot.begin()
    request.call("shell", command="touch ran")
    await bot.card(thread, WAITING)
    return thread


async def test_it_runs_once_there_is_room_and_leaves_it_free(bot, model, room):
    await waiting_command(bot)
    room.resize(1)
    await model.next()
    assert (bot.workspace() / "ran").exists() and not room.taken


async def test_a_steer_holds_it(bot, chat, model, room):
    await chat.say(await waiting_command(bot), "do not")
    request = await model.next()
    assert "Not run" in request.results[0] and "do not" in request.last
    assert not (bot.workspace() / "ran").exists()


async def test_a_stop_ends_the_wait(bot, chat, room):
    thread = await waiting_command(bot)
    await chat.say(thread, "stop")
    await bot.post(thread, "Stopped by")
    room.resize(1)
    assert not room.taken and not (bot.workspace() / "ran").exists()


async def test_an_approval_is_asked_for_without_room(bot, room):
    thread, request = await bot.begin()
    request.call("shell", command="touch ran", outside=True)
    assert "touch ran" in (await bot.approval(thread)).text
