import asyncio

import pytest

from adapters.slack import inbound, people
from bot.core.errors import StoreError
from bot.core.inputs import Click, Deletion, Message, Person, Reaction, SlashCommand
from bot.core.posts import Button, notice
from tests.adapters.conftest import download
from tests.fakes.slack import BOT_USER


async def test_a_mention_is_submitted_once_with_its_thread_and_author(stage, port, adapter):
    seen = await stage.mention("fix it")
    await stage.say(seen.thread, "gently")
    first, reply = port.inputs
    assert (first.id, first.thread.id, first.text, first.names_bot) == (seen.id, seen.thread, "fix it", True)
    assert first.author == Person(stage.ids["alice"], "alice")
    assert (reply.thread, reply.names_bot, first.has_earlier, reply.has_earlier) == (first.thread, False, False, True)


@pytest.mark.usefixtures("quick_retries")
async def test_an_event_is_acknowledged_only_once_it_is_stored(stage, port, adapter):
    attempts = []

    async def fail_once(item):
        attempts.append(item)
        if len(attempts) == 1:
            raise StoreError("The disk is full.")

    port.before_submit = fail_once
    seen = await stage.mention("keep this")
    assert len(attempts) >= 2
    assert port.inputs[0].id == seen.id


@pytest.mark.parametrize(
    ("wire", "text"),
    [
        ("a &lt; b &amp;&amp; c &gt; d, &amp;lt; &copy;", "a < b && c > d, &lt; &copy;"),
        ("ask <@U0BOB> or <@U0NOBODY> in <#C1|ops>", "ask @bob or @U0NOBODY in #ops"),
        ("<!here> <!subteam^S0ONCALL|@oncall>", "@here @oncall"),
        ("<https://a.test/?x=1&amp;y=2>", "https://a.test/?x=1&y=2"),
        ("<https://a.test/b|a.test/b> <https://a.test|the docs>", "https://a.test/b the docs (https://a.test)"),
        ("edit <http://setup.py|setup.py>, tell <mailto:a@b.test|a@b.test>", "edit setup.py, tell a@b.test"),
        (f"<@{BOT_USER}>: !stop", "!stop"),
        (f"&lt;@{BOT_USER}&gt;", f"<@{BOT_USER}>"),
    ],
)
async def test_text_is_decoded_once(stage, port, thread, wire, text):
    await stage.write(stage.channel, thread.id.partition(":")[2], wire)
    assert port.inputs[0].text == text


async def test_a_message_to_someone_else_is_marked(stage, port, thread):
    await stage.say(thread.id, "look", to="bob")
    await stage.say(thread.id, "look", mention=True)
    assert [(each.text, each.opens_with_other) for each in port.inputs] == [("@bob look", True), ("look", False)]


async def test_other_peoples_talk_costs_no_look_up(stage, port, adapter):
    seen = await stage.chatter("lunch?")
    await stage.say(seen.thread, "yes", user="bob")
    await stage.react(seen, "👍")
    await stage.write(stage.channel, None, f"<@{BOT_USER}> has joined", subtype="channel_join")
    assert (port.inputs, stage.fake.calls["users.info"]) == ([], 0)


async def test_guests_outsiders_groups_and_bots_are_told_apart(stage, port, adapter):
    for user in ("bob", "guest", "outsider", "alertbot"):
        await stage.mention("hello", user=user)
    assert [(each.author.member, each.author.groups, each.author.bot) for each in port.inputs] == [
        (True, (stage.ids["oncall"],), False),
        (False, (), False),
        (False, (), False),
        (False, ("B0ALERTBOT",), True),
    ]


async def test_without_the_groups_scope_people_have_no_groups(stage, port, launch):
    stage.fake.scopes.remove("usergroups:read")
    await launch()
    await stage.mention("hello", user="bob")
    assert port.inputs[0].author == Person(stage.ids["bob"], "bob")


async def test_a_burst_from_one_person_costs_one_look_up(stage, adapter):
    await asyncio.gather(*(stage.mention(f"task {number}") for number in range(30)))
    assert (stage.fake.calls["users.info"], stage.fake.calls["usergroups.list"]) == (1, 1)


async def test_people_are_refreshed_without_holding_up_their_messages(stage, port, launch, monkeypatch):
    monkeypatch.setattr(people, "REFRESH_SECONDS", 0.01)
    monkeypatch.setattr(people, "_REFRESH_PAUSE", 0)
    await launch()
    await stage.mention("one", user="bob")
    calls, gate = stage.fake.calls, asyncio.Event()
    stage.fake.gates["users.info"], before = gate, calls["users.info"]
    await stage.until(lambda: calls["users.info"] > before)
    await stage.mention("two", user="bob")
    assert port.inputs[-1].author.member
    stage.fake.users[stage.ids["bob"]]["is_restricted"] = True
    stage.fake.groups.clear()
    gate.set()
    await stage.until(lambda: calls["users.info"] > before + 1)
    await stage.mention("three", user="bob")
    assert port.inputs[-1].author == Person(stage.ids["bob"], "bob", member=False)


@pytest.mark.parametrize("failure", ["before", "ratelimited", "access_denied"])
@pytest.mark.usefixtures("quick_retries")
async def test_a_failed_look_up_is_neither_a_refusal_nor_a_loss(stage, port, adapter, failure):
    stage.fake.failures["users.info"].append(failure)
    await stage.mention("hello")
    assert {each.author for each in port.inputs} == {Person(stage.ids["alice"], "alice")}


async def test_a_hung_look_up_asks_the_engine_to_catch_up(stage, port, adapter, monkeypatch):
    monkeypatch.setattr(inbound, "LOOK_UP_SECONDS", 0.01)
    stage.fake.gates["users.info"] = asyncio.Event()
    await stage.mention("hello", wait=False)
    await port.until(lambda: port.links[:3] == ["up", "down", "up"])
    assert port.inputs == []


@pytest.mark.parametrize("stage", [{}], indirect=True)
async def test_a_slow_message_is_overtaken_only_by_other_threads(stage, port, adapter, thread):
    await adapter.send(thread, notice("Approve?"), "key")
    gate = stage.fake.gates["users.info"] = asyncio.Event()
    await stage.say(thread.id, "wait", user="bob", wait=False)
    await stage.say(thread.id, "second", wait=False)
    await stage.fake.add_reaction(stage.fake.messages[stage.posts(thread.id)[0].id], "+1", stage.ids["alice"], False)
    await stage.mention("elsewhere")
    gate.set()
    await port.until(lambda: len(port.inputs) == 4)
    assert [getattr(each, "text", "reaction") for each in port.inputs] == ["elsewhere", "wait", "second", "reaction"]


async def test_a_dm_is_one_thread_wherever_the_message_sits(stage, port, adapter):
    seen = await stage.dm("hello")
    await stage.write(seen.thread, seen.id.partition(":")[2], "in a thread")
    await stage.slash("status", thread=seen.thread)
    assert {(each.thread.id, each.thread.direct) for each in port.inputs} == {(seen.thread, True)}
    assert len(port.inputs) == 3


async def test_only_real_edits_and_deletions_count(stage, port, thread):
    seen = await stage.say(thread.id, "one")
    await stage.edit(seen, "two")
    await stage.change(seen, attachments=[{"title": "An unfurl"}])
    await stage.change(stage.fake.messages[thread.id].seen, reply_count=1)
    await stage.delete(stage.fake.messages[thread.id].seen)
    await stage.delete(seen)
    original, edit, previews, *deletions = port.inputs
    assert [quote.text for quote in previews.quotes] == ["An unfurl"]
    assert (edit.id, edit.text, edit.at, original.edited_at) == (seen.id, "two", original.at, None)
    assert edit.edited_at > edit.at
    assert deletions == [Deletion(thread.id), Deletion(seen.id)]


async def test_reactions_arrive_as_plain_unicode(stage, port, adapter, thread):
    sent = await adapter.send(thread, notice("Approve?"), "key")
    await adapter.react(sent.id, "✅")
    for emoji in ("👍🏼", "🎉"):
        await stage.react(stage.posts(thread.id)[0], emoji)
    await stage.react(stage.fake.messages[thread.id].seen, "🛑")
    assert [(type(each), each.message_id, each.emoji) for each in port.inputs] == [
        (Reaction, sent.id, "👍"),
        (Reaction, thread.id, "🛑"),
    ]
    assert [(each.emoji, each.author.name) for each in await adapter.reactions(sent.id)] == [("👍", "alice")]


async def test_a_slash_command_is_answered_privately_and_its_buttons_work(stage, port, adapter):
    port.reply = notice("Which run?", Button("This one", "stop:7", "danger"))
    choice = await stage.slash("stop")
    port.reply = notice("Stopped.")
    reply = await stage.click(choice, "This one")
    command, click = port.inputs
    assert (type(command), command.text, command.thread, command.channel) == (SlashCommand, "stop", None, stage.channel)
    assert (type(click), click.action, reply.text) == (Click, "stop:7", "Stopped.")


async def test_slash_commands_carry_their_text(stage, port, adapter):
    assert [await stage.slash(text) for text in ("remember a < b", "")] == [None, None]
    assert [each.text for each in port.inputs] == ["remember a < b", "help"]


async def test_the_stop_command_can_be_renamed(stage, port, launch):
    await launch(SLACK_STOP_COMMAND=" Halt ")
    payload = {"command": "/halt", "text": "now", "channel_id": stage.channel, "user_id": "U0BOB", "trigger_id": "1"}
    await stage.fake.sockets.deliver("slash_commands", payload)
    assert port.inputs[0].text == "stop"


async def test_a_click_is_acknowledged_before_its_reply_is_sent(stage, port, adapter, thread):
    await adapter.send(thread, notice("Pick", Button("A", "a")), "key")
    port.reply, gate = notice("Too late."), asyncio.Event()
    stage.fake.gates["chat.postEphemeral"] = gate
    assert await stage.click(stage.posts(thread.id)[0], "A", wait=False) is None
    gate.set()
    assert await stage.until(lambda: stage.whispers("alice")) == ["Too late."]


async def test_slacks_own_stop_button_stops_that_thread(stage, port, thread):
    event = {"type": "agent_session_stopped", "channel": stage.channel, "thread_ts": thread.id.partition(":")[2]}
    await stage.fake.event(event | {"user": stage.ids["bob"]})
    (stop,) = port.inputs
    assert (stop.text, stop.thread, stop.author.name) == ("stop", thread, "bob")


async def test_a_file_needs_no_caption(stage, port, adapter, thread):
    await stage.say(thread.id, "", files={"plot.png": b"\x89PNG"})
    (message,) = port.inputs
    assert isinstance(message, Message)
    assert [(file.name, file.media_type, await download(adapter, file)) for file in message.files] == [
        ("plot.png", "image/png", b"\x89PNG")
    ]
