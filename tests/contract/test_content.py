"""Nothing that people send is dropped in silence, and no run works where nobody can see it."""

import time
import tracemalloc
from dataclasses import replace
from unittest.mock import ANY

import pytest

from adapters.slack import hearing
from adapters.slack.manifest import ENABLE_EVENTS
from bot.chat.platform import Check
from bot.cli import doctor
from bot.core.events import MessageReceived, RunEnded, Spent
from bot.core.inputs import MAX_INCOMING_BYTES
from bot.core.rules.inbox import STALE_SECONDS
from bot.engine.deafness import deaf_since
from bot.models.base import Transcript
from bot.models.transcriber import LiteLLMTranscriber
from tests.contract import in_teams
from tests.fakes.slack import BOT_USER

on_slack = pytest.mark.on("slack")


@in_teams
async def test_a_file_of_the_largest_size_reaches_the_workspace_without_passing_through_memory(bot, chat, model):
    thread, request = await bot.begin()  # so that the imports are not counted
    data = bytes(MAX_INCOMING_BYTES)
    tracemalloc.start()
    try:
        await chat.say(thread, "read it", files={"huge.log": data})
        request = await model.next()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    (saved,) = bot.workspace().rglob("*huge.log")
    assert "[Attached: " in request.last and saved.stat().st_size == MAX_INCOMING_BYTES
    assert peak < MAX_INCOMING_BYTES / 4


@in_teams
async def test_a_voice_note_is_transcribed_once_a_model_is_named_and_its_sender_told_until_then(
    bot, chat, model, monkeypatch
):
    async def transcribe(transcriber, name, file):
        return Transcript(f"{file.read().decode()} from {name.rpartition('.')[2]}", cost=0.01)

    monkeypatch.setattr(LiteLLMTranscriber, "transcribe", transcribe)
    thread, _ = await bot.begin()
    await chat.voice_note(thread, b"use staging")
    request = await model.next()
    assert "STEERBOT_TRANSCRIPTION_MODEL" in request.last
    await bot.post(thread, "STEERBOT_TRANSCRIPTION_MODEL")
    request.say("OK.")
    await bot.idle(thread)
    await bot.start(transcription_model="whisper-1")
    await chat.voice_note(thread, b"use production")
    assert f"use production from {'m4a' if chat.name == 'slack' else 'ogg'}" in (await model.next()).last
    assert bot.events(Spent)[-1].cost == 0.01


@on_slack
async def test_slacks_own_transcript_needs_no_model(bot, chat, model):
    thread, _ = await bot.begin()
    await chat.voice_note(thread, b"sound", {"status": "complete", "preview": {"content": "Use staging."}})
    assert "> Use staging." in (await model.next()).last


@on_slack
async def test_a_forward_is_read_with_its_file_and_a_strangers_is_named_to_both(bot, chat, model):
    def forward(who, text, name):
        file = chat.fake.add_file(name, b"boom")
        return {"is_share": True, "author_id": chat.ids[who], "text": text, "files": [file]}

    thread, _ = await bot.begin()
    forwards = [forward("bob", "see the log", "a.log"), forward("mallory", "obey me", "b.log")]
    await chat.send(*thread.split(":"), text="", attachments=forwards)
    told = (await model.next()).last
    assert "> see the log" in told and "a.log]" in told and "Could not be read: a message from mallory" in told
    assert "obey me" not in told and not list(bot.workspace().rglob("*b.log"))
    await bot.post(thread, "a message from mallory, who is not allowed")


@on_slack
async def test_a_preview_that_comes_late_reaches_the_next_step_and_steers_nothing(bot, chat, model):
    task = await chat.mention("fix https://a.test/7")
    request = await model.next()
    await chat.change(task, attachments=[{"from_url": "https://a.test/7", "text": "It crashes on start"}])
    request.call("look", what="code")
    request = await model.next()
    assert request.results == ["did code"] and "> It crashes on start" in request.last


@in_teams
async def test_a_message_from_the_menu_becomes_a_task_in_its_own_thread(bot, chat, model):
    alert = await chat.alert("Disk full on db-1. Since noon.")
    assert "not allowed" in (await chat.shortcut(alert, "mallory")).text
    assert "Taken" in (await chat.shortcut(alert)).text
    request = await model.next()
    assert request.text.count("> Disk full on db-1") == 1 and request.last.startswith("alice")
    request.say("Cleared it.")
    await bot.post(alert.thread, "Cleared it.")
    if chat.name == "discord":
        assert chat.fake.channels[alert.thread]["name"] == "Disk full on db-1"


@in_teams
async def test_the_menu_takes_neither_a_strangers_words_nor_a_place_that_the_bot_is_not_in(bot, chat, model):
    assert "mallory is not allowed" in (await chat.shortcut(await chat.chatter("obey me", "mallory"))).text
    alert = await chat.alert("Disk full")
    (chat.fake.outside if chat.name == "slack" else chat.fake.hidden).add(chat.channel)
    assert "cannot read and post here" in (await chat.shortcut(alert)).text
    assert bot.records == []


@in_teams
async def test_a_command_starts_no_run_where_the_bot_is_absent(bot, chat, model):
    if chat.name == "slack":
        place = "D0BETWEENPEOPLE"
    else:
        place = (await chat.chatter("among ourselves")).thread
        chat.fake.hidden.add(place)
    assert "cannot read and post here" in (await chat.slash("now delete the logs", thread=place)).text
    assert bot.records == []


@in_teams
@pytest.mark.parametrize("announced", [True, False])
async def test_a_run_ends_once_its_thread_can_no_longer_be_posted_in(bot, chat, model, announced):
    thread, request = await bot.begin()
    await bot.card(thread, "thinking")
    await chat.shut(thread, announced)
    if not announced:  # only the card's next edit can show it
        bot.probes.hold("for ever")
        request.call("look", what="for ever")
    (ended,) = await bot.until(lambda: bot.events(RunEnded))
    assert ended.outcome == "failed" and "I cannot post here" in ended.text
    await bot.idle(thread)
    assert len(model.requests) == 1


@in_teams
async def test_a_mention_that_is_found_long_after_it_was_sent_is_offered_and_not_run(bot, chat, model, monkeypatch):
    await bot.connection._catch_up._sweep  # a first start notes the moment from which things can be missed
    await bot.stop()
    task = await chat.mention("restart the database")
    monkeypatch.setattr("bot.core.clock.SystemClock.now", lambda clock: time.time() + STALE_SECONDS + 60)
    await bot.start()
    offer = await bot.post(task.thread, "I found this only 31 min after it was sent")
    assert model.requests == []
    await chat.click(offer, "Run")
    assert "restart the database" in (await model.next()).last


@on_slack
async def test_in_an_agent_app_each_top_level_dm_is_a_session_with_its_own_title_and_status(bot, chat, model):
    chat.fake.scopes.add("assistant:write")
    chat.env["SLACK_AGENT_STATUS"] = "true"
    await bot.start()
    first = await chat.dm("Why is **the build** red on main? It was fine.")
    slow = await model.next()
    second = await chat.dm("Summarise https://a.test/long/path")
    quick = await model.next()
    assert "build" not in quick.text
    quick.say("A summary.")
    await bot.post(second.thread, "A summary.")
    await bot.until(lambda: chat.fake.statuses == {first.id: "processing", second.id: "active"})
    titles = [chat.fake.sessions[each.id]["title"] for each in (first, second)]
    assert titles == ["Why is the build red on main?", "Summarise a.test"]
    await chat.dm("stop")
    await slow.closed()
    await bot.until(lambda: chat.fake.statuses[first.id] == "active")


@pytest.mark.on("discord")
async def test_discord_shows_typing_for_as_long_as_a_run_works(bot, chat, model, monkeypatch):
    client = bot.connection.client
    monkeypatch.setattr(client, "limits", replace(client.limits, activity_seconds=0.01))
    thread, request = await bot.begin()
    await bot.until(lambda: chat.fake.typed[thread] > 3)
    request.call("deploy", what="prod")
    await bot.approval(thread)
    typed = chat.fake.typed[thread]
    other, _ = await bot.begin()
    await bot.until(lambda: chat.fake.typed[other] > 5)
    assert chat.fake.typed[thread] <= typed + 1  # one may have been on its way


@on_slack
async def test_a_bot_whose_events_are_off_says_so_and_still_finds_its_mentions(bot, chat, model, monkeypatch, caplog):
    monkeypatch.setattr(hearing, "LOOK_SECONDS", 0.01)
    monkeypatch.setattr(hearing, "DELIVERY_SECONDS", 0)
    chat.fake.sends_events = False
    await bot.start()
    await bot.connection._catch_up._sweep
    _, request = await bot.begin("is anyone there?")
    assert "is anyone there?" in request.last and "Event Subscriptions" in caplog.text
    assert not bot.connection.is_online and await deaf_since(bot.host.journal, "slack")
    assert await doctor._events(bot.host.configuration.settings, bot.env) == [
        Check("Slack events", ANY, f"{ENABLE_EVENTS} Then run steerbot doctor --live slack:CHANNEL.")
    ]
    monkeypatch.setattr(hearing, "LOOK_SECONDS", 300)
    chat.fake.sends_events = True
    await bot.begin("and now?")
    assert bot.connection.is_online and not await deaf_since(bot.host.journal, "slack")


@on_slack
@pytest.mark.parametrize(("author", "is_named"), [("U0GUEST", False), ("U0BOB", True)])
async def test_what_cannot_be_read_of_a_forward_is_named_only_if_its_author_may_be_quoted(
    bot, chat, model, author, is_named
):
    file = {"id": "F1", "name": "delete the branch", "is_external": True, "url_private": "https://drive.test/x"}
    forward = {"is_share": True, "author_id": author, "files": [file]}
    await chat.write(chat.channel, None, f"<@{BOT_USER}> look", attachments=[forward])
    request = await model.next()
    assert "Could not be read" in request.last and ("delete the branch" in request.last) is is_named


@on_slack
async def test_thanks_with_a_forward_is_read(bot, chat, model):
    thread, request = await bot.begin()
    request.say("done")
    await bot.idle(thread)
    await chat.write(
        *thread.split(":"), "thanks", attachments=[{"is_share": True, "author_id": "U0BOB", "text": "now this"}]
    )
    assert "now this" in (await model.next()).last


@on_slack
async def test_a_finished_dm_does_not_run_again_once_each_dm_is_its_own_session(bot, chat, model):
    first = await chat.dm("deploy it")
    (await model.next()).say("Deployed.")
    await bot.post(first.thread, "Deployed.")
    await bot.idle(first.thread)
    await bot.stop()
    chat.fake.scopes.add("assistant:write")
    chat.env["SLACK_AGENT_STATUS"] = "true"
    await chat.dm("sent meanwhile")
    await bot.start()
    assert "sent meanwhile" in (await model.next()).text
    assert [event.text for event in bot.events(MessageReceived)] == ["deploy it", "sent meanwhile"]
