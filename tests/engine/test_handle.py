"""A program's way into a thread, here on a chat platform, where people can act on the same run."""

import pytest

from bot.core.events import RunEnded, RunStarted
from bot.core.inputs import Person
from bot.core.posts import notice
from bot.core.rules.requests import ThreadBusy
from bot.core.spec import Role, RunSpec


@pytest.fixture
def alice(chat):
    return Person(chat.ids["alice"], "alice")


@pytest.fixture
async def thread(bot, chat):
    return await bot.host.engine.thread(
        await bot.connection.open_thread(
            chat.channel,
            notice("Nightly check"),
        )
    )


async def test_a_start_with_the_same_key_changes_nothing_even_after_a_restart(bot, model, thread, alice):
    assert await thread.start(RunSpec(), "stop", by=alice, key="night 1")
    assert (await model.next()).last.endswith(": stop")  # text, and no command
    assert not await thread.start(RunSpec(), "stop", by=alice, key="night 1")
    with pytest.raises(ThreadBusy):
        await thread.start(RunSpec(), "another", by=alice, key="night 2")
    await bot.start()
    thread = await bot.handle(thread.ref.id)
    (await model.next()).say("done")
    await thread.wait_until_idle()
    assert not await thread.start(RunSpec(), "stop", by=alice, key="night 1")
    assert len(bot.events(RunStarted)) == 1 and bot.said(thread.ref.id, "done")


async def test_a_run_and_its_follow_up_keep_their_spec_through_a_restart(bot, chat, model, thread, alice):
    spec = RunSpec(role=Role("Only read.", ("read_file",)), model="openai/gpt-4.1-mini")
    await thread.start(spec, "check the logs", by=alice, key="k")
    await model.next()
    await chat.say(thread.ref.id, "!later and the metrics", "bob")
    await bot.start()
    for _ in range(2):
        request = await model.next()
        assert request.model == "gpt-4.1-mini" and "Only read." in request.system
        assert set(request.tools) == {"read_file", "decide", "release"}
        request.say("done")


async def test_a_program_steers_answers_approves_and_stops(bot, model, thread, alice, chat):
    heard = []
    with thread.events(lambda state, records: heard.extend(record.event for record in records)):
        assert not await thread.steer("too early", by=alice, key="s0")
        await thread.start(RunSpec(), "ship it", by=alice, key="k")
        await model.next()
        for _ in range(2):
            assert await thread.steer("gently", by=alice, key="s1")
        (request := await model.next()).call("decide", question="Where?", options=["Staging", "Production"])
        assert request.text.count("gently") == 1
        question = await thread.next_prompt()
        assert not await thread.decide(question.id, approved=True, by=alice)
        assert await thread.answer(question.id, "2", by=alice)
        (request := await model.next()).call("deploy", what="prod")
        approval = await thread.next_prompt()
        assert not await thread.decide(approval.id, approved=True, by=Person(chat.ids["bob"], "bob"))
        assert await thread.decide(approval.id, approved=True, by=alice)
        assert (await model.next()).results == ["alice answered: Production", "did prod"]
        assert await thread.stop(by=alice)
        await thread.wait_until_idle()
    assert [event.outcome for event in heard if isinstance(event, RunEnded)] == ["stopped"]
    assert not await thread.stop(by=alice)


async def test_a_run_is_not_resumed_in_a_folder_that_this_process_was_not_given(bot, model, thread, alice, tmp_path):
    await thread.start(RunSpec(folder=str(tmp_path)), "tidy up", by=alice, key="k")
    await bot.post(thread.ref.id, f"works in {tmp_path}")
    assert not model.requests
