"""Telling one person something, and asking who they are now."""

from dataclasses import replace

import pytest

from adapters.discord import directory
from bot.chat.adapter import Unreachable
from bot.core.inputs import Message, Person
from bot.core.posts import notice


def reaction_to(sent, thread, user):
    return Message(thread=thread, id=sent.id, author=Person(user, "someone"), text="", at=sent.at, has_earlier=True)


def last_message(stage, channel):
    return list(stage.fake.messages[channel].values())[-1]


@pytest.mark.parametrize("place", ["channel", "thread", "dm"])
async def test_a_whisper_is_a_dm_that_links_to_its_message(stage, port, adapter, thread, place):
    if place == "thread":
        seen = await stage.say(thread.id, "hi", "mallory")
    else:
        seen = await (stage.dm if place == "dm" else stage.mention)("hi", "mallory")
    await adapter.whisper(port.inputs[-1], "No.")
    server = "@me" if place == "dm" else stage.fake.guild
    told = last_message(stage, stage.fake.direct_channel(stage.ids["mallory"]))
    assert told["content"] == f"No.\nhttps://discord.com/channels/{server}/{seen.id}"


async def test_of_the_whispers_about_one_post_only_a_true_repeat_is_dropped(stage, adapter, thread):
    sent = await adapter.send(thread, notice("Approve?"), "k")
    for user, text in [("alice", "Too late."), ("bob", "Too late."), ("bob", "Not yours."), ("bob", "Too late.")]:
        await adapter.whisper(reaction_to(sent, thread, stage.ids[user]), text)
    assert (stage.whispers("alice"), stage.whispers("bob")) == (["Too late."], ["Too late.", "Not yours."])


async def test_with_dms_closed_a_whisper_is_a_reply_that_names_its_person(stage, port, adapter, thread):
    guest = stage.ids["guest"]
    stage.fake.closed_dms.add(guest)
    await stage.mention("hi", "guest")
    sent = await adapter.send(thread, notice("Approve?"), "k")
    for about in port.inputs[-1], reaction_to(sent, thread, guest):
        await adapter.whisper(about, "No.")
        channel, message = about.id.split("/")
        reply = last_message(stage, channel)
        assert (reply["content"], reply["_pings"]) == (f"<@{guest}>\nNo.", [guest])
        assert reply["message_reference"]["message_id"] == message


@pytest.mark.parametrize("direct", [False, True])
async def test_a_person_is_what_they_are_now_once_the_cache_has_lapsed(stage, port, adapter, monkeypatch, direct):
    await (stage.dm if direct else stage.mention)("go", "bob")
    bob, thread = port.inputs[0].author, port.inputs[0].thread
    asked = stage.fake.calls["get_member"]
    assert await adapter.current(Person(bob.id, "bob", member=False), thread) == bob
    assert bob.groups == (stage.ids["oncall"],) and stage.fake.calls["get_member"] == asked
    monkeypatch.setattr(directory, "MEMBER_SECONDS", -1)
    stage.fake.members[bob.id]["roles"].clear()
    assert await adapter.current(bob, thread) == replace(bob, groups=())
    del stage.fake.members[bob.id]
    assert await adapter.current(bob, thread) == replace(bob, groups=(), member=False)


async def test_an_id_that_is_not_discords_comes_back_unchanged(stage, adapter, thread):
    operator = Person("operator", "Operator", groups=("admins",))
    assert await adapter.current(operator, thread) == operator


async def test_an_outage_never_passes_for_someone_having_left(stage, port, adapter, thread):
    bob = Person(stage.ids["bob"], "bob")
    stage.fake.outages["get_member"] = 1
    with pytest.raises(Unreachable):
        await adapter.current(bob, thread)
    with pytest.raises(Unreachable):
        await stage.adapter().current(bob, replace(thread, direct=True))  # it has yet to learn of any server
    await stage.fake.emit("GUILD_DELETE", {"id": stage.fake.guild, "unavailable": True})
    await stage.dm("by now the bot has heard of the outage")
    with pytest.raises(Unreachable):
        await adapter.current(bob, thread)
