"""A message's fate is decided by the state in which it is stored."""

import asyncio

from bot.core.inputs import Message, Person, ThreadRef
from bot.core.rules import routing


async def test_a_command_for_the_channel_that_waits_behind_its_threads_opening_is_carried_out(bot, chat):
    await bot.start()
    root = await chat.chatter("a thread")
    ref = ThreadRef(chat.name, root.thread, chat.channel)
    handle = await bot.host.engine.thread(ref)
    thread, alice, now = handle._thread, Person(chat.ids["alice"], "alice"), handle._thread.clock.now()
    opening = Message(ref, "1", alice, "!help", now, names_bot=True)
    intake = bot.connection._intake

    async with thread._lock:
        first = asyncio.create_task(thread.transact(lambda tx: routing.route(tx, opening)))
        second = asyncio.create_task(intake._route(Message(ref, "2", alice, "!remember use tabs", now + 1)))
        while len(thread._lock._waiters or ()) < 2:
            await asyncio.sleep(0)
    await asyncio.gather(first, second)
    assert "use tabs" in (await chat.slash("notes")).text
