"""A journal that cannot be written, as on a full disk."""

import asyncio
from contextlib import suppress

import pytest

from bot.core.errors import StoreError
from bot.core.spec import RunSpec
from bot.engine import outage
from bot.store import thread as stored_thread
from tests.contract import in_teams
from tests.fakes.disk import FailingDisk

pytestmark = in_teams


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(outage, "_LOOK_EVERY", 0.02)
    monkeypatch.setattr(stored_thread, "_RETRY_SECONDS", 0.02)


async def test_a_stop_that_cannot_be_stored_closes_the_model_call_and_is_stored_later(bot, chat, model):
    thread, request = await bot.begin()
    disk = FailingDisk(bot)
    stop = await chat.say(thread, "stop", wait=False)
    await request.closed()
    await disk.has_refused("Spent")
    disk.mend()
    await bot.post(thread, "Stopped by alice")
    handle = await bot.handle(thread)
    await bot.until(lambda: any(stop.id in id for id in handle.state.seen))
    await bot.idle(thread)
    assert len(model.requests) == 1
    assert bot.said(thread, "Nothing is running") == []


async def test_a_stop_kills_a_call_though_the_journal_cannot_even_be_read(bot, chat, model):
    bot.probes.hold("a")
    thread, request = await bot.begin()
    request.calls(("change", {"what": "a"}), ("change", {"what": "b"}))
    await bot.running("a")
    handle = await bot.handle(thread)
    disk = FailingDisk(bot, readable=False)
    with pytest.raises(StoreError):  # after which the thread cannot be read back
        await handle.start(RunSpec(), by=handle.state.run.requester, key="any")
    await chat.say(thread, "stop", wait=False)
    await bot.until(lambda: disk.refused and bot.probes.killed)
    disk.mend()
    await bot.post(thread, "Stopped by alice")
    assert bot.probes.started == ["a"]


async def test_a_stop_that_was_never_stored_holds_through_a_restart(bot, chat, model):
    thread, request = await bot.begin()
    card = await bot.card(thread, button="Stop")
    disk = FailingDisk(bot)
    click = asyncio.create_task(chat.click(card, "Stop"))  # which no catch-up can find, and is never acknowledged
    await request.closed()
    await bot.until(lambda: disk.refused and any(bot.folder.glob("data/stops/*")))
    click.cancel()
    await bot.start()
    await bot.post(thread, "Stopped by alice")
    await bot.idle(thread)
    assert len(model.requests) == 1
    assert list(bot.folder.glob("data/stops/*")) == []


async def test_a_mention_is_caught_up_though_the_platform_does_not_send_it_again(bot, chat, model, monkeypatch):
    submit = bot.connection.submit

    async def only_once(item):
        with suppress(StoreError):
            return await submit(item)

    await bot.begin()  # by when the bot has noted from where to catch up
    monkeypatch.setattr(bot.connection, "submit", only_once)
    disk = FailingDisk(bot)
    await chat.mention("the missed task", wait=False)
    await disk.has_refused("the missed task")
    disk.mend()
    assert "the missed task" in (await model.next()).last
