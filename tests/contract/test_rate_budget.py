import asyncio

import pytest

from bot.core.events import CardClosed, PromptOpened, RunEnded
from bot.core.inputs import ThreadRef
from tests.conftest import STAGES
from tests.contract import in_teams


@pytest.fixture
async def chat(platform_name):
    stage = STAGES[platform_name](limited=True, speed=20)
    await stage.start()
    yield stage
    await stage.close()
    assert not stage.faults


@in_teams
async def test_with_thirty_busy_runs_under_real_limits_no_answer_or_prompt_is_lost(bot, chat, model):
    def script(request):
        number = int(request.messages[0]["text"].rpartition(" ")[2])
        if len(request.results) < 4:
            request.call("look", what=f"file {len(request.results)}")
        elif number % 3 == 0:
            request.call("decide", question=f"question {number}?", options=["A", "B"])
        elif number % 3 == 1:
            request.call("deploy", what=f"target {number}.")
        else:
            request.say(f"answer {number}.")

    model.auto = script
    tasks = await asyncio.gather(*(chat.mention(f"job {number}") for number in range(30)))
    for number, task in enumerate(tasks):
        expected = [f"question {number}?", f"target {number}.", f"answer {number}."][number % 3]
        await bot.post(task.thread, expected)
        assert len(bot.said(task.thread, expected)) == 1


def hold(bot, operation, ref, seconds=3600):
    """As if the platform had said to wait. 0 ends the wait."""
    bot.connection.client.rate_limiter._bucket(operation, ref).pause(seconds)


def watch_sends(bot):
    sent, send = [], bot.adapter.send

    async def watched(thread, post, key):
        result = await send(thread, post, key)
        sent.append((thread.id, post))
        bot.stage.changed()
        return result

    bot.adapter.send = watched
    return sent


@in_teams
async def test_an_answer_overtakes_the_cards_that_were_waiting_for_the_budget(bot, chat, model):
    sent = watch_sends(bot)
    thread, request = await bot.begin()
    await bot.card(thread)
    ref = (await bot.state(thread)).ref
    hold(bot, "send", ref)
    for number in range(6):  # buries the card, whose repost then waits
        await chat.say(thread, f"chat {number}", to="bob")
    await chat.say(thread, "!fyi carry on")
    request.say("the answer")
    await model.next()
    await chat.say(thread, "!status")
    hold(bot, "send", ref, 0)
    await bot.until(lambda: len(sent) == 4)
    assert [post.kind for _, post in sent] == ["card", "answer", "notice", "card"]


@pytest.mark.on("slack")
async def test_a_card_that_its_answer_has_overtaken_is_never_sent(bot, chat, model):
    sent = watch_sends(bot)
    hold(bot, "send", ThreadRef("slack", "", chat.channel))
    thread, request = await bot.begin()
    request.say("the answer")
    await bot.until(lambda: bot.events(CardClosed))
    hold(bot, "send", ThreadRef("slack", "", chat.channel), 0)
    await bot.idle(thread)
    assert [post.kind for _, post in sent] == ["answer"]


@in_teams
async def test_files_and_notices_that_wait_go_several_to_a_post(bot, chat, model):
    names = [f"{number}.txt" for number in range(25)]
    thread, request = await bot.begin()
    await bot.card(thread)
    ref = (await bot.state(thread)).ref
    request.calls(*(("write_file", {"path": name, "content": name}) for name in names))
    request = await model.next()
    hold(bot, "send", ref)
    request.calls(*(("send_file", {"path": name}) for name in names))
    await model.next()
    for command in ("!mode queue", "!mode steer", "!undo", "!undo"):
        await chat.say(thread, command)
    hold(bot, "send", ref, 0)
    merged = await bot.post(thread, "!undo needs an idle thread")
    assert [line.partition(".")[0] for line in merged.text.splitlines()] == [
        *("Mode: queue", "Mode: steer", "!undo needs an idle thread")
    ]
    assert [list(post.files) for post in chat.posts(thread) if post.files] == [names[:10], names[10:20], names[20:]]


@pytest.mark.on("slack")
async def test_other_threads_prompts_and_stop_notices_pass_a_flood_and_an_answer(bot, chat, model):
    (flooding, _), (answering, answer), (asking, ask), (stopping, _) = [await bot.begin() for _ in range(4)]
    for thread in (flooding, answering, asking, stopping):
        await bot.card(thread)
    sent, ref = watch_sends(bot), (await bot.state(flooding)).ref
    hold(bot, "send", ref)
    for _ in range(3):
        await chat.say(flooding, "!status")
    answer.say("the answer")
    ask.call("deploy", what="prod")
    await chat.say(stopping, "stop")
    await bot.until(lambda: len(bot.events(RunEnded)) == 2 and bot.events(PromptOpened))
    await chat.say(flooding, "!status")
    hold(bot, "send", ref, 0)
    await bot.until(lambda: any(thread == flooding and post.kind == "notice" for thread, post in sent))
    order = [thread for thread, post in sent if post.kind != "card"]
    assert ({*order[:2]}, order[2:]) == ({asking, stopping}, [answering, flooding])


@pytest.mark.on("slack")
async def test_where_reactions_have_run_out_a_receipt_is_a_private_note_and_an_approval_goes_first(bot, chat, model):
    thread, _ = await bot.begin()
    await bot.card(thread)
    ref = (await bot.state(thread)).ref
    hold(bot, "react", ref)
    steer = await chat.say(thread, "use staging", "bob")
    assert "your message" in (await bot.until(lambda: chat.whispers("bob")))[0]
    (await model.next()).call("deploy", what="staging")
    prompt = await bot.post(thread, "React ✅")
    await chat.say(thread, "!status")
    hold(bot, "react", ref, 0)
    await bot.receipt(prompt, "✅")
    assert (prompt.reactions, steer.reactions) == (["✅"], [])


@pytest.mark.on("slack")
async def test_one_refused_file_does_not_cost_the_others_in_its_post(bot, chat, model):
    thread, request = await bot.begin()
    names = [f"{number}.txt" for number in range(4)]
    request.calls(*(("write_file", {"path": name, "content": name}) for name in names))
    request = await model.next()
    gate = chat.fake.gates["files.completeUploadExternal"] = asyncio.Event()
    request.calls(*(("send_file", {"path": name}) for name in names))
    request = await model.next()
    chat.fake.failures["files.getUploadURLExternal"].append("blocked_file_type")
    gate.set()
    request.say("done")
    await bot.post(thread, "done")
    await bot.idle(thread)
    assert sorted(name for post in chat.posts(thread) for name in post.files) == names
