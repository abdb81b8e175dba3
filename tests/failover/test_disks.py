"""With a local sandbox, a thread's files stay on the machine that made them."""

from tests.fakes.postgres import sql

MOVED = "stayed on the last one"


async def move(bot, machine):
    await bot.start(data_dir=bot.folder / machine)


async def with_a_draft(bot, model):
    thread, request = await bot.begin()
    request.call("shell", command="echo first > draft")
    return thread, await model.next()


async def test_an_approval_does_not_run_on_other_files_and_old_files_do_not_come_back(bot, chat, model):
    thread, request = await with_a_draft(bot, model)
    request.call("deploy", what="the draft")
    prompt = await bot.approval(thread)

    await move(bot, "elsewhere")
    await chat.react(prompt, "✅")
    request = await model.next()
    assert "Not run: the workspace lost files" in request.results[-1] and MOVED in request.last
    await bot.post(thread, MOVED)
    request.call("shell", command="ls; touch second")
    request = await model.next()
    assert request.last == "[No output.]" and not bot.probes.started
    request.say("Made again.")
    await bot.idle(thread)

    await move(bot, "data")
    await chat.say(thread, "go on")
    (await model.next()).call("shell", command="ls")
    assert (await model.next()).last == "[No output.]"
    assert len(bot.said(thread, MOVED)) == 2


async def test_files_are_still_there_if_the_thread_did_nothing_while_another_machine_led(bot, chat, model):
    thread, request = await with_a_draft(bot, model)
    request.say("Drafted.")
    await bot.idle(thread)
    await move(bot, "elsewhere")
    await move(bot, "data")
    await chat.say(thread, "go on")
    (await model.next()).call("shell", command="cat draft")
    assert (await model.next()).last == "first" and not bot.said(thread, MOVED)


async def test_a_thread_that_had_no_files_hears_of_no_loss(bot, chat, model):
    thread, _ = await bot.begin()
    await move(bot, "elsewhere")
    request = await model.next()
    assert MOVED not in request.text
    request.say("Hello.")
    await bot.idle(thread)
    assert not bot.said(thread, MOVED)


async def test_undo_says_that_the_files_are_gone_even_in_a_thread_from_before_the_shared_database(bot, chat, model):
    thread, request = await with_a_draft(bot, model)
    request.say("Drafted.")
    await bot.idle(thread)
    await bot.stop()
    await sql(bot.database_url, """UPDATE journal SET event = '{"disk": ""}' WHERE kind = 'DiskChosen'""")
    await move(bot, "elsewhere")
    await chat.say(thread, "!undo")
    await bot.post(thread, "nothing left to undo")
    assert bot.said(thread, MOVED)
