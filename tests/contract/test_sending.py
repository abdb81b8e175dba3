"""What the bot has to say arrives in some form, in few messages, and no longer once it is stopped."""

import asyncio
import time
from unittest.mock import patch

import pytest

from bot.core.clock import SystemClock
from bot.core.errors import StoreError
from bot.core.events import CaughtUp, PostsWithheld
from bot.core.inputs import Deletion
from bot.engine.intake import Intake
from tests.contract import in_teams

pytestmark = in_teams


def lines(count):
    return [f"line_{number} = {number}" for number in range(count)]


def code(count):
    return "Here:\n```python\n" + "\n".join(lines(count)) + "\n```\nThe end."


def shown_lines(bot, thread):
    return [line for page in bot.said(thread, "line_") for line in page.text.splitlines() if "line_" in line]


def files(chat, thread):
    return {name: data for post in chat.posts(thread) for name, data in post.files.items()}


def lines_in_pages(bot, pages):
    return int(pages * bot.adapter.limits.max_size / 17)


def refuse_files(chat):
    if chat.name == "slack":
        chat.fake.scopes.remove("files:write")
    else:
        chat.fake.permissions &= ~(1 << 15)


async def test_an_answer_of_a_few_messages_arrives_whole(bot, chat, model):
    count = lines_in_pages(bot, 3)
    thread, request = await bot.begin()
    request.say(code(count))
    await bot.idle(thread)
    assert len(bot.said(thread, "line_")) > 2 and shown_lines(bot, thread) == lines(count)


async def test_a_longer_answer_is_its_opening_and_a_file(bot, chat, model):
    answer = code(lines_in_pages(bot, 6))
    thread, request = await bot.begin()
    request.say(answer)
    await bot.idle(thread)
    opening, _ = bot.said(thread, "")
    assert "line_0 = 0" in opening.text and opening.text.endswith("The whole answer is in answer.md.")
    assert files(chat, thread) == {"answer.md": answer.encode()}


async def test_where_files_are_refused_a_long_answer_goes_on_in_pages(bot, chat, model):
    refuse_files(chat)
    count = lines_in_pages(bot, 6)
    thread, request = await bot.begin()
    request.say(code(count))
    await bot.idle(thread)
    assert shown_lines(bot, thread) == lines(count)


async def test_a_refused_answer_comes_as_plain_text_or_else_as_a_file(bot, chat, model):
    thread, request = await bot.begin()
    await bot.card(thread)
    if chat.name == "slack":
        chat.fake.refuses_blocks = {"markdown"}
    else:
        chat.fake.blocked_words = r"\*\*"
    request.say("It is **done**.")
    await bot.post(thread, "It is **done**.")
    await bot.idle(thread)
    await chat.say(thread, "again")
    request = await model.next()
    await bot.card(thread, "Working")
    if chat.name == "slack":
        chat.fake.refuses_blocks = {"markdown", "rich_text"}
    else:
        chat.fake.blocked_words = "forbidden"
    request.say("A forbidden word.")
    await bot.idle(thread)
    assert files(chat, thread) == {"answer.txt": b"A forbidden word."}


async def test_a_refused_prompt_comes_as_a_file_and_can_still_be_approved(bot, chat, model):
    thread, request = await bot.begin()
    await bot.card(thread)
    if chat.name == "slack":
        chat.fake.failures["chat.postMessage"].extend(["invalid_blocks"] * 2)
    else:
        chat.fake.blocked_words = "what: forbidden"
    request.call("deploy", what="forbidden")
    prompt = await bot.approval(thread)
    assert "approval.txt" in prompt.text and b"what: forbidden" in files(chat, thread)["approval.txt"]
    await chat.react(prompt, "✅")
    assert (await model.next()).results == ["did forbidden"]
    await bot.post(thread, "Approved by alice")


@pytest.mark.parametrize("has_ended", [False, True])
async def test_a_stop_holds_back_pages_and_files_until_someone_asks_for_them(bot, chat, model, has_ended):
    thread, request = await bot.begin()
    await bot.card(thread)
    names = [f"{number}.txt" for number in range(4)]
    request.calls(*(("write_file", {"path": name, "content": name}) for name in names))
    request = await model.next()
    method = "files.completeUploadExternal" if chat.name == "slack" else "send"
    gate = chat.fake.gates[method] = asyncio.Event()
    before = chat.fake.calls[method]
    request.calls(*(("send_file", {"path": name}) for name in names))
    request = await model.next()
    await bot.until(lambda: chat.fake.calls[method] > before)
    count = lines_in_pages(bot, 2) if has_ended else 0
    if has_ended:
        request.say(code(count))
        handle = await bot.handle(thread)
        await bot.until(lambda: handle.state.run is None)
    await chat.say(thread, "stop")
    assert bot.events(PostsWithheld)
    gate.set()
    await bot.idle(thread)
    assert (list(files(chat, thread)), shown_lines(bot, thread)) == (names[:1], [])  # the first was on its way
    await bot.start()
    await chat.click(await bot.post(thread, "I held back"), "Send the rest")
    await bot.until(lambda: len(files(chat, thread)) == len(names), thread)
    await bot.idle(thread)
    assert [name for post in chat.posts(thread) for name in post.files] == names
    assert shown_lines(bot, thread) == lines(count)


async def test_a_routine_reconnection_reads_nothing_and_holds_no_tool(bot, chat, model):
    thread, request = await bot.begin()
    await bot.card(thread)
    reads = chat.reads()
    await chat.refresh()
    request.call("look", what="code")
    assert (await model.next()).results == ["did code"]
    assert (chat.reads(), bot.events(CaughtUp)) == (reads, [])


async def test_a_real_gap_costs_an_idle_thread_no_request_and_a_live_one_few(bot, chat, model):
    idle = []
    for _ in range(3):
        thread, request = await bot.begin()
        request.say("Done.")
        await bot.idle(thread)
        idle.append(thread)
    live, request = await bot.begin()
    request.call("deploy", what="prod")
    prompt = await bot.approval(live)
    await bot.host.journal.advance_mark(f"caught up {chat.name}", bot.host.clock.now())
    await chat.drop()
    await chat.react(prompt, "❌", "bob")
    await chat.say(idle[0], "one more thing")
    reads = chat.reads()
    await chat.restore()
    await model.next()
    await model.next()
    await bot.connection._catch_up._sweep
    # The channel's listing, the live thread and the one with news. Discord also needs the task and who reacted.
    assert chat.reads() - reads <= {"slack": 3, "discord": 6}[chat.name]


@pytest.mark.parametrize("lost_one", [False, True])
async def test_while_events_arrive_and_are_stored_the_next_gap_is_read_from_shortly_before_it(
    bot, chat, model, monkeypatch, lost_one
):
    await bot.connection._catch_up._sweep
    mark, later = f"caught up {chat.name}", time.time() + 1_000
    if lost_one:
        with patch.object(Intake, "submit", side_effect=StoreError("The disk is full.")), pytest.raises(StoreError):
            await bot.connection.submit(Deletion("a message"))
    monkeypatch.setattr(SystemClock, "now", lambda clock: later)
    await bot.begin()
    assert (await bot.host.journal.mark(mark) > time.time()) != lost_one
