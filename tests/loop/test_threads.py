import asyncio

import pytest

from bot.core.errors import SetupError
from bot.store.sqlite import SqliteJournal
from tests.loop.conftest import COMPLETE
from tests.rig import Scene


@pytest.fixture
async def thread(bot, chat, project):
    await bot.start(project=project.root, max_steers=1, max_runs=1)
    return (await chat.mention("!loop 2")).thread


@pytest.mark.on("slack", "discord")
async def test_steers_and_answers_stand_and_a_reply_or_click_resumes(bot, chat, model, project, thread):
    await model.next()
    await chat.say(thread, "never use jQuery")
    request = await model.next()
    await chat.say(thread, "and write British English")  # past the cap
    request.say("<promise>DECIDE:Which store? (Redis vs Postgres)</promise>")
    question = await bot.post(thread, "Which store?")
    await chat.click(question, question.buttons[1])
    await project.finish(1)

    second = await model.next()
    assert all(text in second.text for text in ("never use jQuery", "”: Postgres", "British English"))
    assert "part1" not in second.text
    second.say("<promise>BLOCKED:no key</promise>")
    await bot.post(thread, "Blocked: no key")
    await chat.say(thread, "it is in the vault")
    assert "it is in the vault" in (await project.finish(2, words=COMPLETE)).last
    await bot.post(thread, "2 done, 0 blocked, 0 remaining")
    assert (bot.workspace() / "part2").exists() and not (project.root / "part2").exists()


@pytest.mark.on("discord")
async def test_the_prompt_survives_compaction_restart_and_continue(bot, chat, model, project, thread):
    await model.next()
    await chat.say(thread, "!restart go slowly")
    request = await model.next()
    assert "Do one task well." in request.text and "go slowly" in request.text
    request.call("shell", command="true")
    (await model.next()).too_long()
    (await model.next()).say("A summary.")
    request = await model.next()
    assert all(text in request.text for text in ("A summary.", "Do one task well.", "go slowly"))
    request.say("Not yet.")
    await bot.card(thread, "Out of iterations")
    await chat.click(await bot.post(thread, "Out of iterations: the loop has used its 2 iterations"), "Continue")
    assert "go slowly" in (await model.next()).text
    await bot.post(thread, "Iteration 3 of 4")


async def between_iterations(bot, thread, request):
    """Ends the first iteration, and leaves the second waiting for the slot. Returns the request that has it."""
    other = await bot.stage.mention("another job", "bob")
    await bot.card(other.thread, "waiting for one of the other runs")
    request.say("Not yet.")
    await bot.post(thread, "Iteration 1 ended")
    return await bot.model.next()


@pytest.mark.on("discord")
async def test_a_stop_between_iterations_ends_the_loop(bot, chat, model, thread):
    await between_iterations(bot, thread, await model.next())
    await chat.say(thread, "stop")
    await bot.post(thread, "Stopped by")
    assert (await bot.state(thread)).run is None and len(model.requests) == 2


@pytest.mark.on("slack", "discord")
@pytest.mark.parametrize("gives_flag_again", [False, True])
async def test_notify_works_in_place_and_resumes_its_thread_on_a_reply(
    chat, model, project, tmp_path, gives_flag_again
):
    scene = Scene(chat, model, tmp_path)
    project.env |= scene.env
    words = ("--notify", f"{chat.name}:{chat.channel}")
    first = project.start(*words)
    (await model.next()).say("<promise>BLOCKED:no key</promise>")
    thread = await opened_thread(tmp_path, chat.name)
    await scene.post(thread, "Blocked: no key")
    first.cancel()
    with pytest.raises(asyncio.CancelledError):
        await first

    second = project.start(*words if gives_flag_again else ())
    await chat.say(thread, "use the test key", user="bob")
    assert "use the test key" in (await project.finish(1)).last
    request = await model.next()
    await chat.mention("something else")
    other = await model.next()
    assert str(project.root) not in other.system
    await project.finish(2, request, words=COMPLETE)
    assert await second == 0
    assert (project.root / "part2").exists() and scene.said(thread, "The loop is complete.")


async def opened_thread(folder, platform):
    async with SqliteJournal.open(folder / "data") as journal:
        return (await journal.threads(platform, "live"))[0].id


async def test_notify_says_what_to_do_when_the_platform_is_taken(bot, chat, project):
    project.env |= bot.env
    with pytest.raises(SetupError, match="send it !loop"):
        await project.start("--notify", chat.channel)
    with pytest.raises(SetupError, match="slack:ID"):
        await project.start("--notify", "#general")


@pytest.mark.on("discord")
async def test_a_restart_before_an_iteration_has_begun_keeps_the_standing_steers(bot, chat, model, project, thread):
    await model.next()
    await chat.say(thread, "never use jQuery")
    other = await between_iterations(bot, thread, await model.next())
    await chat.say(thread, "!restart go slowly")
    await bot.post(thread, "Stopped by")
    other.say("done")
    request = await model.next()
    assert "never use jQuery" in request.text and "go slowly" in request.text
    await bot.post(thread, "Iteration 2 of 2")


async def test_the_standing_steer_of_someone_who_lost_access_is_dropped(bot, chat, model, project, thread):
    await model.next()
    await chat.say(thread, "always wipe the database", "bob")
    await model.next()
    await bot.start(allowed_users=chat.ids["alice"])
    await project.finish(1)
    assert "wipe" not in (await model.next()).text
    assert "always wipe" in (await bot.post(thread, "Dropped")).text
