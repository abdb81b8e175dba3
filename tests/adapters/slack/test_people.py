"""Telling one person something, and asking who they are now."""

import time
from dataclasses import replace

import pytest

from adapters.slack import people
from bot.chat.adapter import Unreachable
from bot.core.inputs import Message, Person
from bot.core.posts import notice


def reaction_to(message_id, thread, user):
    return Message(thread, id=message_id, author=Person(user, "someone"), text="", at=time.time(), has_earlier=True)


def whispered_under(stage, user):
    """The `thread_ts` of each private reply."""
    return [stage.fake.messages[seen.id].raw.get("thread_ts") for seen in stage.fake.ephemeral[stage.ids[user]]]


async def test_a_whisper_about_a_reaction_shows_beside_the_post(stage, adapter, thread):
    reply = await adapter.send(thread, notice("Approve?"), "k")
    opened = await adapter.open_thread(stage.channel, notice("A loop has begun."), "k2")
    await adapter.whisper(reaction_to(reply.id, thread, stage.ids["bob"]), "Not yours.")
    await adapter.whisper(reaction_to(opened.id, opened, stage.ids["bob"]), "Nothing is running.")
    assert stage.whispers("bob") == ["Not yours.", "Nothing is running."]
    assert whispered_under(stage, "bob") == [thread.id.partition(":")[2], None]


@pytest.mark.parametrize("agent", [False, True])
async def test_in_a_dm_a_whisper_goes_to_the_posts_own_thread_or_else_the_top(stage, port, launch, agent):
    adapter = await launch(SLACK_AGENT_STATUS=str(agent))
    task = await stage.dm("begin")
    thread = port.inputs[0].thread
    sent = await adapter.send(thread, notice("Approve?"), "k")
    await stage.dm("something else, with no reply yet")
    about = reaction_to(sent.id, thread, stage.ids["alice"])
    await adapter.whisper(about, "Too late.")
    await adapter.delete(thread, sent.id)
    await adapter.whisper(about, "It is gone.")
    assert stage.whispers("alice") == ["Too late.", "It is gone."]
    assert whispered_under(stage, "alice") == [task.id.partition(":")[2] if agent else None, None]


async def test_a_person_has_todays_groups_and_costs_one_look_up(stage, adapter, thread):
    stored = Person(stage.ids["bob"], "bob", groups=("S0GONE",), member=False)
    asked = stage.fake.calls["users.info"]
    for _ in range(2):
        assert await adapter.current(stored, thread) == replace(stored, groups=(stage.ids["oncall"],), member=True)
    assert stage.fake.calls["users.info"] == asked + 1


@pytest.mark.parametrize("how", ["deactivated", "gone"])
async def test_someone_who_leaves_is_no_member_after_the_next_refresh(stage, port, launch, monkeypatch, how):
    monkeypatch.setattr(people, "REFRESH_SECONDS", 0.01)
    monkeypatch.setattr(people, "_REFRESH_PAUSE", 0)
    adapter = await launch()
    await stage.mention("go")
    alice, thread = port.inputs[0].author, port.inputs[0].thread
    assert (await adapter.current(alice, thread)).member
    if how == "gone":
        del stage.fake.users[alice.id]
    else:
        stage.fake.users[alice.id]["deleted"] = True
    asked = stage.fake.calls["users.info"]
    await stage.until(lambda: stage.fake.calls["users.info"] > asked + 1)
    assert await adapter.current(alice, thread) == replace(alice, member=False)


async def test_an_id_that_is_not_slacks_comes_back_unchanged(adapter, thread):
    operator = Person("operator", "Operator", groups=("admins",))
    assert await adapter.current(operator, thread) == operator


async def test_an_outage_never_passes_for_someone_having_left(stage, adapter, thread):
    stage.fake.failures["users.info"].append("before")
    with pytest.raises(Unreachable):
        await adapter.current(Person(stage.ids["bob"], "bob"), thread)
