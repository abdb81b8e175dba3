import time

import pytest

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
    missed = (await adapter.survey(since, ["C0LEFT"])).messages
    assert [each.id for each in missed] == [seen.id for seen in wanted]
    assert (port.inputs, stage.fake.calls["users.info"]) == ([], 1)


async def test_without_the_listing_scopes_catching_up_covers_the_given_channels(stage, adapter):
    stage.fake.scopes.remove("im:read")
    seen = await stage.mention("hello")
    assert [each.id for each in (await adapter.survey(0, [stage.channel])).messages] == [seen.id]


@pytest.mark.parametrize("replies", [1_200, 20_000])
async def test_of_a_long_thread_the_newest_messages_are_read_in_few_requests(stage, port, adapter, replies):
    root = await stage.chatter("an incident")
    channel, _, ts = root.id.partition(":")
    for number in range(replies):
        stage.fake.add(channel, ts, {"user": stage.ids["bob"], "text": str(number)}, "")
    await stage.say(root.thread, "sum it up", mention=True)
    texts = [each.text for each in await adapter.history(port.inputs[0].thread, 0)]
    assert texts[0] == "an incident"
    assert texts[-200:] == [*map(str, range(replies - 199, replies)), "sum it up"]
    assert stage.fake.calls["conversations.replies"] <= 12


async def test_one_request_rereads_a_thread_with_the_reactions_on_it(stage, adapter, thread):
    prompt = await adapter.send(thread, notice("Approve?"), "key")
    await stage.drop()
    await stage.react(stage.posts(thread.id)[0], "❌", "bob")
    await stage.react(stage.fake.messages[thread.id].seen, "🛑")
    reply = await stage.say(thread.id, "wait")
    read = await adapter.reread(thread, float(reply.id.partition(":")[2]), [prompt.id, thread.id])
    assert [each.text for each in read.messages] == ["wait"]
    assert {id: [each.emoji for each in on] for id, on in read.reactions.items()} == {
        prompt.id: ["❌"],
        thread.id: ["🛑"],
    }
    assert stage.reads() == 1


async def test_catching_up_is_bounded_and_says_so(stage, adapter, caplog):
    stage.fake.page_size = 1
    for number in range(30):
        await stage.mention(str(number))
    assert len((await adapter.survey(0, [])).messages) == reading.MAX_PAGES
    assert "Stopped reading" in caplog.text
