from bot.core.commands import COMMANDS
from bot.core.events import Checkpointed
from tests.contract import everywhere, in_teams

pytestmark = everywhere


async def finished(bot, *calls, task="the first job"):
    thread, request = await bot.begin(task)
    if calls:
        request.calls(*calls)
        request = await bot.model.next()
    request.say("all done")
    await bot.idle(thread)
    return thread


async def test_status_and_help_answer_at_once_and_never_reach_the_model(bot, chat, model):
    bot.probes.hold("logs")
    thread, request = await bot.begin()
    request.call("look", what="logs")
    await bot.running("logs")
    await chat.say(thread, "!later then tidy")
    await chat.say(thread, "!Status")
    await chat.say(thread, "/help")
    status = await bot.post(thread, "Running: look logs")
    assert "then tidy" in status.text and "Mode: steer" in status.text
    listing = await bot.post(thread, "!remember")
    assert all(f"!{name}" in listing.text for name in COMMANDS)
    bot.probes.let_finish("logs")
    assert (await model.next()).last == "did logs"


async def test_a_command_without_text_matches_only_as_the_whole_message(bot, chat, model):
    thread, _ = await bot.begin()
    await chat.say(thread, "/status endpoint is the broken one")
    assert "/status endpoint is the broken one" in (await model.next()).last


async def test_a_command_that_needs_text_says_so(bot, chat, model):
    thread = await finished(bot)
    await chat.say(thread, "!later")
    await bot.post(thread, "!later needs text")
    await chat.say(thread, "!mode fast")
    await bot.post(thread, "The mode is steer")


async def test_a_reply_when_idle_has_the_history_until_new(bot, chat, model):
    thread = await finished(bot)
    await chat.say(thread, "the second job")
    (second := await model.next()).say("done again")
    await bot.idle(thread)
    await chat.say(thread, "!new")
    await chat.say(thread, "the third job")
    assert "the first job" in second.text
    assert "first job" not in (await model.next()).text


async def test_a_bare_thanks_gets_a_reaction_and_no_run(bot, chat, model):
    thread = await finished(bot)
    await bot.receipt(await chat.say(thread, "Thanks!"), "👍")
    assert len(model.requests) == 1


async def test_restart_keeps_the_files_the_task_and_its_steers_and_names_what_already_ran(bot, chat, model):
    thread, request = await bot.begin("fix the build")
    request.calls(("write_file", {"path": "kept", "content": "x"}), ("deploy", {"what": "prod"}))
    await chat.react(await bot.approval(thread), "✅")
    await model.next()
    await chat.say(thread, "use make")
    await model.next()
    await chat.say(thread, "!later and tag it")
    await chat.say(thread, "!restart")
    fresh = await model.next()
    assert fresh.results == [] and (bot.workspace() / "kept").exists()
    assert all(text in fresh.text for text in ("fix the build", "use make", "and tag it", "deploy prod"))


async def test_restart_with_text_begins_from_that_text_alone(bot, chat, model):
    thread, _ = await bot.begin("fix the build")
    await chat.say(thread, "!later and tag it")
    await chat.say(thread, "!restart write the docs")
    fresh = await model.next()
    assert "write the docs" in fresh.text and "fix the build" not in fresh.text
    assert "and tag it" in (await bot.post(thread, "parked")).text


async def test_undo_restores_the_files_names_what_it_cannot_and_can_itself_be_undone(bot, chat, model):
    thread = await finished(bot, ("write_file", {"path": "a", "content": "one"}))
    await chat.say(thread, "change it")
    (await model.next()).calls(("shell", {"command": "echo two > a; touch b"}), ("deploy", {"what": "prod"}))
    await chat.react(await bot.approval(thread), "✅")
    await chat.say(thread, "!undo")
    await bot.post(thread, "needs an idle thread")
    (await model.next()).say("changed")
    await bot.idle(thread)
    await chat.say(thread, "!undo")
    assert "cannot be undone:\n• deploy prod" in (await bot.post(thread, "as they were")).text
    assert (bot.workspace() / "a").read_text() == "one" and not (bot.workspace() / "b").exists()
    await chat.say(thread, "!undo")
    await bot.post(thread, "as they were", 2)
    assert (bot.workspace() / "a").read_text() == "two\n"


async def test_a_run_that_only_reads_takes_no_checkpoint(bot, chat, model):
    thread = await finished(bot, ("list_files", {}))
    await chat.say(thread, "!undo")
    await bot.post(thread, "no file changes to undo")
    assert bot.events(Checkpointed) == []


async def test_remember_lasts_in_the_channel_until_forget(bot, chat, model):
    thread = await finished(bot)
    await chat.say(thread, "!remember we use tabs")
    await bot.post(thread, "Remembered")
    await bot.start()
    other, request = await bot.begin()
    assert "we use tabs" in request.system
    await chat.say(other, "!forget")
    await bot.post(other, "Forgot 1 note")
    assert "we use tabs" not in (await bot.begin())[1].system


@in_teams
async def test_notes_and_steers_stay_where_they_were_given(bot, chat, model):
    thread, _ = await bot.begin()
    await chat.say(thread, "a private steer")
    await model.next()
    await chat.slash("remember a channel note")
    await chat.dm("hello")
    request = await model.next()
    assert "a channel note" not in request.system and "a private steer" not in request.text
    assert "a channel note" in (await bot.begin())[1].system


@in_teams
async def test_after_mute_only_mentions_count(bot, chat, model):
    thread = await finished(bot)
    await chat.say(thread, "!mute")
    await chat.say(thread, "talking among ourselves")
    await chat.say(thread, "now you", mention=True)
    request = await model.next()
    assert "> talking among ourselves" in request.last and "now you" in request.last and len(model.requests) == 2


async def test_undo_says_when_the_last_run_changed_nothing_and_then_goes_further_back(bot, chat, model):
    thread = await finished(bot, ("write_file", {"path": "bad", "content": "x"}))
    await chat.say(thread, "have a look")
    (await model.next()).call("shell", command="ls")
    (await model.next()).say("looked")
    await bot.idle(thread)
    await chat.say(thread, "!undo")
    await bot.post(thread, "no file changes to undo. !undo again")
    await chat.say(thread, "!undo")
    await bot.post(thread, "as they were")
    assert not (bot.workspace() / "bad").exists()


async def test_a_dm_cannot_be_muted(bot, chat, model):
    await bot.post((await chat.dm("!mute")).thread, "nothing to mute")
