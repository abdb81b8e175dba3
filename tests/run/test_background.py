"""Background processes, as the model and the thread meet them."""

import re

import pytest

from bot.run import context
from bot.tools.background import MAX_RUNNING
from tests.workspace.conftest import alive, nap, until
from tests.workspace.test_shared_sandbox import SERVER, daemon


async def answered(model, request, tool, **arguments):
    request.call(tool, **arguments)
    return await model.next()


async def start(model, request, command):
    """The process's id, and the next request."""
    request = await answered(model, request, "shell", command=command, background=True)
    return re.fullmatch(r"Started as (p\w+)\.", request.last)[1], request


async def serving(bot, mark):
    thread, request = await bot.begin()
    id, request = await start(bot.model, request, f"{daemon(mark)}; {SERVER.format(port=8000)}")
    request = await answered(bot.model, request, "process", id=id, action="wait", pattern="^listen")
    assert request.last == "listening\n[It is running.]"
    return thread, id, request


@pytest.mark.on("slack", "discord")
async def test_a_server_from_one_step_answers_in_the_next_shows_on_the_card_and_dies_before_the_answer(bot, model):
    mark = nap()
    thread, id, request = await serving(bot, mark)
    request = await answered(model, request, "shell", command="curl -s localhost:8000")
    assert request.last == "hello"
    await bot.card(thread, "in the background: (setsid")
    request = await answered(model, request, "process", id=id)
    assert request.last == "[No output.]\n[It is running.]" and alive(mark)
    request.say("It serves.")
    await bot.post(thread, "It serves.")
    assert not alive(mark) and "in the background" not in (await bot.card(thread, "Done")).text


async def test_now_kills_the_foreground_only_and_the_model_gets_its_output_so_far(bot, chat, model):
    mark, foreground = nap(), nap()
    thread, _, request = await serving(bot, mark)
    request.call("shell", command=f"echo halfway; touch started; sleep {foreground}")
    await bot.file_appears("started")
    await chat.say(thread, "!now look at the page instead")
    request = await model.next()
    assert "Its output so far:\nhalfway" in request.results[-1] and not alive(foreground)
    assert (await answered(model, request, "shell", command="curl -s localhost:8000")).last == "hello"


@pytest.mark.parametrize("is_waiting", [False, True])
async def test_a_stop_kills_the_background_before_the_thread_is_told(bot, chat, is_waiting):
    mark = nap()
    thread, _, request = await serving(bot, mark)
    if is_waiting:
        request.call("decide", question="Does it look right?")
        await bot.post(thread, "Does it look right?")
    await chat.say(thread, "stop")
    await bot.post(thread, "Stopped by")
    assert not alive(mark)


async def test_a_process_lives_through_a_question_but_not_a_long_one(bot, chat, model, monkeypatch):
    mark = nap()
    thread, id, request = await serving(bot, mark)
    request.call("decide", question="Blue?")
    await bot.post(thread, "Blue?")
    await chat.say(thread, "red")
    request = await answered(model, await model.next(), "shell", command="curl -s localhost:8000")
    assert request.last == "hello"

    monkeypatch.setattr(context, "BACKGROUND_WAIT_SECONDS", 0)
    request.call("decide", question="Green?")
    await bot.post(thread, "Green?")
    await until(lambda: not alive(mark))
    await chat.say(thread, "fine")
    request = await answered(model, await model.next(), "shell", command="true")
    assert f"[Background process {id} was killed: the run waited" in request.last


async def test_nothing_runs_while_an_outside_command_awaits_approval(bot, chat, model):
    mark = nap()
    thread, id, request = await serving(bot, mark)
    request.call("shell", command="echo released", outside=True)
    prompt = await bot.approval(thread)
    assert not alive(mark)
    await chat.react(prompt, "✅")
    request = await model.next()
    assert request.last.startswith(f"released\n[Background process {id} was killed: none may run beside")
    request = await answered(model, request, "shell", command="true", outside=True, background=True)
    assert "cannot run in the background" in request.last


async def test_an_outside_command_that_needs_no_approval_runs_alone_too(bot, model):
    await bot.start('[defaults.tools]\nshell = "allow"')
    mark = nap()
    _, _, request = await serving(bot, mark)
    await answered(model, request, "shell", command="true", outside=True)
    assert not alive(mark)


async def test_waiting_reading_and_killing_say_what_became_of_a_process(bot, model):
    mark = nap()
    _, request = await bot.begin()
    failing, request = await start(model, request, "until [ -e go ]; do sleep 0.01; done; echo broken; exit 2")
    sleeping, request = await start(model, request, f"echo dozing; sleep {mark}")

    request = await answered(model, request, "process", id=failing, action="wait", pattern="ready", timeout=0.05)
    assert request.last == "[No output.]\n[No match in 0.05 s.]\n[It is running.]"
    request.calls(("write_file", {"path": "go", "content": ""}), ("process", {"id": failing, "pattern": "ready"}))
    request = await model.next()
    assert request.last == "broken\n[It exited with code 2.]"
    request = await answered(model, request, "process", id=sleeping, action="kill")
    assert request.last == "dozing\n[It was killed: you asked for that.]" and not alive(mark)
    request = await answered(model, request, "process", id="p1")
    assert "There is no process p1" in request.last
    request = await answered(model, request, "process", id=sleeping, pattern="(")
    assert "not a regular expression" in request.last


async def test_a_run_may_have_only_so_many(bot, model):
    _, request = await bot.begin()
    request.calls(*[("shell", {"command": f"sleep 30{n}", "background": True}) for n in range(MAX_RUNNING + 1)])
    *started, refused = (await model.next()).results
    assert all(result.startswith("Started") for result in started) and "First kill one" in refused


async def test_a_secret_that_is_read_in_two_parts_shows_in_neither(bot, model):
    bot.env["DEPLOY_TOKEN"] = "abcdefgh-12345678"
    await bot.start()
    _, request = await bot.begin()
    halves = "printf 'is ABCDEFGH-' | tr A-H a-h; until [ -e go ]; do sleep 0.01; done; echo 12345678"
    id, request = await start(model, request, halves)
    request = await answered(model, request, "process", id=id, pattern="is")
    assert request.last == "is \n[It is running.]"
    request.calls(("write_file", {"path": "go", "content": ""}), ("process", {"id": id, "action": "wait"}))
    assert (await model.next()).last == "[secret]\n[It exited with code 0.]"


async def test_the_sandbox_starts_while_the_model_is_still_writing_its_command(bot):
    _, request = await bot.begin()
    folder = str(bot.workspace())
    assert not alive(folder)
    request.add_call("shell", {"command": "true"})
    await until(lambda: alive(folder))


async def test_after_a_crash_no_process_is_left_and_the_model_can_learn_why(served, model):
    mark = nap()
    await served.start()
    _, id, _ = await serving(served, mark)
    await served.kill()
    await until(lambda: not alive(mark))
    await served.start()
    request = await answered(model, await model.next(), "process", id=id)
    assert "when the bot restarts" in request.last
