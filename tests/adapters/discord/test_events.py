import asyncio

import pytest

from bot.core.commands import COMMANDS, SHORTCUT_NAME
from bot.core.errors import StoreError
from bot.core.inputs import Deletion, Person, ThreadRef
from bot.core.posts import Button, Emoji, notice
from tests.adapters.discord.conftest import running
from tests.fakes import discord_world as d


async def test_a_mention_names_the_thread_that_it_will_open(stage, port, adapter):
    await stage.chatter("not for the bot")
    seen = await stage.mention(f"ask <@{stage.ids['alice']}> or <@&{stage.ids['oncall']}>", "bob")
    (message,) = port.inputs
    assert (message.id, message.thread) == (seen.id, ThreadRef("discord", seen.thread, stage.channel))
    assert message.text == "ask @alice or @oncall"
    assert message.author == Person(stage.ids["bob"], "bob", (stage.ids["oncall"],))
    assert message.names_bot and not message.has_earlier and not message.opens_with_other
    assert seen.thread not in stage.fake.channels


async def test_the_bots_role_and_a_reply_to_the_bot_name_it_and_talk_to_others_does_not(stage, port, adapter, thread):
    sent = await adapter.send(thread, notice("hello"), "k")
    await stage.say(thread.id, f"<@&{stage.fake.bot_role}> one")
    await stage.post(thread.id, "two", reply_to=sent.id.split("/")[1])
    await stage.say(thread.id, "three", to="bob")
    assert [(m.text, m.names_bot, m.opens_with_other) for m in port.inputs] == [
        ("one", True, False),
        ("two", True, False),
        ("@bob three", False, True),
    ]
    assert all(message.thread == thread and message.has_earlier for message in port.inputs)


@pytest.mark.parametrize(("user", "member"), [("bob", True), ("guest", False), ("stranger", False)])
async def test_in_a_dm_only_a_full_member_of_a_shared_server_counts(stage, port, adapter, user, member):
    seen = await stage.dm("hi", user)
    await stage.react(seen, "👍🏽", user)
    await stage.slash("status", seen.thread, user)
    message, reaction, command = port.inputs
    assert message.thread == command.thread == ThreadRef("discord", seen.thread, seen.thread, direct=True)
    expected = Person(stage.ids[user], user, (stage.ids["oncall"],) if member else (), member)
    assert message.author == reaction.author == command.author == expected
    assert reaction.emoji == "👍"


async def test_a_forum_post_is_its_own_thread(stage, port):
    forum, post = stage.fake.add_channel(d.FORUM), stage.fake.new_id()
    async with running(stage, port) as adapter:
        await stage.fake.add_thread(forum, post, "Help", stage.ids["alice"])
        await stage.post(post, f"<@{stage.fake.bot}> help", id=post)
        (message,) = port.inputs
        assert message.thread == ThreadRef("discord", post, forum) and not message.has_earlier
        await adapter.send(message.thread, notice("on it"), "k")
        assert [seen.text for seen in stage.posts(post)] == ["on it"]
        assert await adapter.history(message.thread, 0) == [message]


async def test_real_edits_and_deletions_arrive_and_other_updates_do_not(stage, port, adapter, thread):
    first, second = await stage.say(thread.id, "a"), await stage.say(thread.id, "b")
    port.inputs.clear()
    await stage.fake.emit_message("MESSAGE_UPDATE", stage.stored(first))
    await stage.edit(first, "c")
    await stage.fake.emit_message("MESSAGE_UPDATE", stage.stored(first))
    await stage.delete(first)
    bulk = {"channel_id": thread.id, "ids": [stage.stored(second)["id"]]}
    await stage.fake.emit_in(thread.id, "MESSAGE_DELETE_BULK", bulk)
    await port.until(lambda: Deletion(second.id) in port.inputs)
    edit, *deletions = port.inputs
    assert (edit.id, edit.text) == (first.id, "c") and edit.edited_at >= edit.at
    assert deletions == [Deletion(first.id), Deletion(second.id)]


async def test_one_threads_events_keep_their_order_and_do_not_hold_up_another(stage, port, adapter, thread):
    gate = port.hold_next()
    await stage.say(thread.id, "first", wait=False)
    await stage.say(thread.id, "second", wait=False)
    await stage.mention("elsewhere")
    gate.set()
    await stage.say(thread.id, "third")
    assert [message.text for message in port.inputs] == ["elsewhere", "first", "second", "third"]


async def test_reactions_carry_roles_live_and_when_read_back_and_our_own_are_left_out(stage, port, adapter, thread):
    sent = await adapter.send(thread, notice("Approve?"), "k")
    await adapter.react(sent.id, Emoji.APPROVE)
    await stage.react(stage.posts(thread.id)[0], "✅", "bob")
    stored = await adapter.reactions(sent.id)
    for (reaction,) in port.inputs, stored:
        assert (reaction.message_id, reaction.emoji, reaction.author.groups) == (sent.id, "✅", (stage.ids["oncall"],))


async def test_a_button_works_after_a_restart_and_commands_are_registered_once(stage, port):
    async with running(stage, port) as adapter:
        await stage.mention("go")
        thread = port.inputs[0].thread
        await adapter.send(thread, notice("Which?", Button("One", "pick:1")), "k")
        await stage.until(lambda: stage.fake.commands)
    async with running(stage, port) as adapter:
        port.reply = notice("Sure?", Button("Yes", "sure"))
        private = await stage.click(stage.posts(thread.id)[0], "One")
        port.reply = None
        assert await stage.click(private, "Yes") is None
        await adapter.client.commands.register()
    assert [click.action for click in port.inputs[1:]] == ["pick:1", "sure"]
    assert [command["name"] for command in stage.fake.commands] == [*COMMANDS, SHORTCUT_NAME]
    for command, spec in zip(stage.fake.commands[:-1], COMMANDS.values(), strict=True):
        options = [(each["name"], each["description"], "required" in each) for each in command.get("options", ())]
        assert command["description"] == spec.summary
        assert options == ([] if spec.text == "none" else [("text", spec.placeholder, spec.text == "required")])
    assert stage.fake.commands[0]["name"] == "stop" and stage.fake.calls["put_commands"] == 1


async def test_a_slash_command_knows_its_thread_and_gets_all_of_a_long_reply(stage, port, adapter, thread):
    assert (await stage.slash("later run the tests", thread.id)).text == "Received."
    port.reply = notice("word " * 900)
    assert (await stage.slash("stop")).text.split() == ["word"] * 900
    assert [(c.text, c.thread, c.channel) for c in port.inputs] == [
        ("later run the tests", thread, stage.channel),
        ("stop", None, stage.channel),
    ]


async def test_a_slow_command_is_deferred_in_time_and_answered_later(stage, port, adapter):
    adapter.client.defer_after = 0
    gate = port.hold_next()
    port.reply = notice("Idle.")
    reply = asyncio.create_task(stage.slash("status"))
    await stage.until(lambda: any(each["response"] == 5 for each in stage.fake.interactions.values()))
    gate.set()
    assert (await reply).text == "Idle."


async def test_an_event_that_was_not_stored_is_reported_as_a_gap_and_found_again(stage, port, adapter):
    port.refuse(StoreError("The disk is full."))
    seen = await stage.mention("go")
    await port.until(lambda: port.links == ["up", "down", "up"])
    assert [message.id for message in (await adapter.survey(0, [])).messages] == [seen.id]
    assert "Try again" in (await stage.slash("stop")).text


async def test_a_resume_replays_what_happened_meanwhile(stage, port, adapter):
    await stage.fake.cut(resumable=True)
    await stage.mention("go")
    await stage.restore()
    await port.until(lambda: port.inputs and port.links == ["up", "down", "resumed"])
    assert stage.fake.identifies == 1


async def test_catching_up_covers_channels_threads_archived_threads_and_known_dms(stage, port, adapter, thread):
    direct, other = await stage.dm("old"), await stage.chatter("people talking")
    await stage.say(other.thread, "more talk")
    await stage.drop()
    await stage.mention("new task")
    await stage.say(thread.id, "steer", "bob")
    await stage.fake.archive(thread.id)
    await stage.say(other.thread, "before the mention")
    await stage.say(other.thread, "join us", mention=True)
    await stage.say(other.thread, "and this")
    await stage.dm("new dm")
    await stage.restore()
    await port.until(lambda: port.links[-1] == "up" and stage.fake.identifies == 2)
    found = (await adapter.survey(port.inputs[0].at, [stage.channel, direct.thread, "1"])).messages
    texts = [message.text for message in found if message.text != "fix the build"]
    assert texts == ["old", "new task", "steer", "join us", "and this", "new dm"]
    assert found[-4].author.groups == (stage.ids["oncall"],)
    assert (await adapter.survey(found[-1].at + 1, [stage.channel, direct.thread])).messages == []


async def test_history_starts_with_the_alert_that_the_thread_grew_from(stage, port, adapter):
    embed = {"title": "Disk full", "description": "db-1", "fields": [{"name": "used", "value": "99%"}]}
    alert = await stage.post(stage.channel, "", "alertbot", embeds=[embed])
    await stage.say(alert.thread, "look into it", mention=True)
    thread = port.inputs[0].thread
    await adapter.send(thread, notice("on it"), "k")
    found = await adapter.history(thread, 0)
    assert [(m.text, m.author.bot) for m in found] == [("Disk full\ndb-1\nused: 99%", True), ("look into it", False)]
    assert {message.thread for message in found} == {thread}


async def test_history_of_a_long_thread_is_its_start_and_its_newest_messages(stage, adapter, thread):
    await adapter.send(thread, notice("on it"), "k")
    for number in range(1100):
        stage.fake.add_message(thread.id, stage.ids["alice"], str(number))
    texts = [message.text for message in await adapter.history(thread, 0)]
    assert texts == ["fix the build", *map(str, range(100, 1100))]
