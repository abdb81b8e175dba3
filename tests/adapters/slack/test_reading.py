import time

from adapters.slack import reading
from bot.core.posts import notice


async def test_history_pages_through_a_thread_and_quotes_alerts(stage, port, adapter):
    stage.fake.page_size = 2
    blocks = [{"type": "section", "text": {"type": "mrkdwn", "text": "Disk &gt; 90%"}}]
    attachments = [{"title": "db-1", "fields": [{"title": "Free", "value": "2 GB"}]}]
    alert = await stage.write(stage.channel, None, "Disk &gt; 90%", "alertbot", blocks=blocks, attachments=attachments)
    for text in ("one", "two", "three"):
        await stage.say(alert.thread, text, user="bob")
    await stage.say(alert.thread, "why?", mention=True)
    (asked,) = port.inputs
    await adapter.send(asked.thread, notice("Looking"), "key")
    stage.fake.failures["conversations.replies"].extend([None, "ratelimited"])
    history = await adapter.history(asked.thread, 0)
    assert [each.text for each in history] == ["Disk > 90%\ndb-1\nFree\n2 GB", "one", "two", "three", "why?"]
    assert (history[0].author.name, history[0].author.bot) == ("alertbot", True)
    assert await adapter.history(asked.thread, asked.at) == [asked]


async def test_catching_up_finds_what_was_for_the_bot_and_nothing_else(stage, port, adapter, thread):
    old = await stage.chatter("an old topic")
    await stage.drop()
    since = time.time()
    new = await stage.mention("a new task")
    dm = await stage.dm("psst")
    wanted = [
        new,
        dm,
        await stage.say(new.thread, "a steer for it"),
        await stage.say(thread.id, "stop"),
        await stage.write(dm.thread, dm.id.partition(":")[2], "in a DM's thread"),
    ]
    await stage.say(old.thread, "not for the bot", user="mallory")
    await stage.chatter("nor this", user="mallory")
    wanted.append(await stage.say(old.thread, "but this is", mention=True))
    stage.fake.failures["conversations.history"].append("ratelimited")
    missed = await adapter.missed(since, ["C0LEFT"])
    assert [each.id for each in missed] == [seen.id for seen in wanted]
    assert (port.inputs, stage.fake.calls["users.info"]) == ([], 1)


async def test_without_the_listing_scopes_catching_up_covers_the_given_channels(stage, adapter):
    stage.fake.scopes.remove("im:read")
    seen = await stage.mention("hello")
    assert [each.id for each in await adapter.missed(0, [stage.channel])] == [seen.id]


async def test_catching_up_is_bounded_and_says_so(stage, adapter, caplog):
    stage.fake.page_size = 1
    for number in range(30):
        await stage.mention(str(number))
    assert len(await adapter.missed(0, [])) == reading.MAX_PAGES
    assert "Stopped reading" in caplog.text
