import asyncio
import gc
from contextlib import aclosing

import pytest

from bot import Agent, Delta, Question, RunFailed, SetupError, SteerbotError, events, irreversible
from tests.agent.conftest import begin


async def test_many_agents_share_an_engine_and_each_keeps_its_own_conversation(model, tmp_path):
    model.auto = lambda request: request.say(request.messages[0]["text"].split()[-1])
    agents = [Agent(name=f"Agent {number}", instructions="Be brief.") for number in range(40)]
    await asyncio.gather(*(agent.astart(f"remember {number}") for number, agent in enumerate(agents)))
    assert await asyncio.gather(*(agent.astart("which?") for agent in agents)) == [str(n) for n in range(40)]
    assert "Your name is Agent" in model.requests[0].system and "Be brief." in model.requests[0].system
    assert not model.requests[0].tools
    assert sorted(path.name for path in (tmp_path / "data").iterdir()) == ["locks", "python-1"]
    del agents
    async with asyncio.timeout(30):
        while any((tmp_path / "data/python-1/workspaces").iterdir()):
            gc.collect()
            await asyncio.sleep(0.05)


async def test_misuse_is_explained(model, monkeypatch):
    agent = Agent()
    with pytest.raises(SetupError, match=r"Use astart\(\)"):
        agent.start("go")
    with pytest.raises(SetupError, match="The task must"):
        await agent.astart(" ")
    run = begin(agent)
    request = await model.next()
    with pytest.raises(SteerbotError, match="already running"):
        await agent.astart("again")
    request.say("<promise>BLOCKED:no password</promise>")
    with pytest.raises(RunFailed, match="Blocked: no password"):
        await run
    assert not agent.stop()
    for name in model.env:
        monkeypatch.delenv(name)
    with pytest.raises(SetupError, match="No model is set"):
        await Agent().astart("go")


async def test_cancelling_closes_the_model_call_and_the_agent_can_go_on(model):
    agent = Agent(llm="openai/another")
    run = begin(agent)
    request = await model.next()
    run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run
    run = begin(agent, "next")
    await request.closed()
    request = await model.next()
    request.say("done")
    assert await run == "done" and "was stopped" in request.text and request.model == "another"


async def test_a_stream_gives_events_in_order_and_closing_it_stops_the_run(model):
    agent = Agent(message_steering=True)
    id = agent.steer("note")
    model.auto = lambda request: request.say("done")
    seen = [event async for event in agent.astream("go")]
    assert [id in event.ids for event in seen if isinstance(event, events.Told)] == [True]
    assert seen.index(events.RunEnded("completed", "done")) > [type(it) for it in seen].index(events.ModelReplied)
    model.auto = None
    async with aclosing(agent.astream("again")) as stream:
        await anext(stream)
        request = await model.next()
    await request.closed()
    assert not agent.stop()


@pytest.fixture
def pay():
    @irreversible
    def pay(euros: int):
        pay.paid.append(euros)

    pay.paid = []
    return pay


async def yes(approval):
    return (approval.tool, approval.arguments) == ("pay", {"euros": 3})


@pytest.mark.parametrize(("callback", "paid"), [(None, []), (lambda _: "no", []), (lambda _: True, [3]), (yes, [3])])
async def test_only_true_approves(model, pay, callback, paid):
    run = begin(Agent(tools=[pay], on_approval=callback))
    (await model.next()).call("pay", euros=3)
    request = await model.next()
    request.say("done")
    await run
    assert pay.paid == paid and ("denied" in request.results[0]) == (not paid)


async def test_a_steer_during_an_approval_beats_it(model, pay):
    agent = Agent(tools=[pay], message_steering=True, on_approval=lambda _: bool(agent.steer("wait", 1)))
    run = begin(agent)
    (await model.next()).call("pay", euros=3)
    (await model.next()).say("done")
    await run
    assert not pay.paid


async def test_a_callback_that_raises_fails_the_run(model, pay):
    model.auto = lambda request: request.call("pay", euros=3)
    with pytest.raises(RunFailed, match="on_approval raised") as failure:
        await Agent(tools=[pay], on_approval=lambda _: 1 / 0).astart("go")
    assert isinstance(failure.value.__cause__, ZeroDivisionError) and not pay.paid


async def test_a_question_goes_to_the_callback(model):
    asked = []
    run = begin(Agent(on_question=lambda question: asked.append(question) or "stop"))
    (await model.next()).call("decide", question="Which?", options=["go", "stop"])
    request = await model.next()
    request.say("done")
    await run
    assert asked == [Question("Which?", ("go", "stop"))] and "answered: stop" in request.results[0]


async def test_a_question_with_no_callback_ends_the_run_and_is_named(model):
    model.auto = lambda request: request.say("<promise>DECIDE:Which region?</promise>")
    with pytest.raises(RunFailed, match=r"on_question.*Which region"):
        await Agent().astart("go")


async def test_undo_restores_the_workspace(model, tmp_path):
    (notes := tmp_path / "work/notes.txt").parent.mkdir()
    notes.write_text("mine")
    agent = Agent(tools=["write_file"], workspace=notes.parent)
    assert "no run to undo" in await agent.aundo()
    run = begin(agent)
    (await model.next()).call("write_file", path="notes.txt", content="lost")
    (await model.next()).say("done")
    assert await run == "done" and notes.read_text() == "lost"
    assert "as they were" in await agent.aundo() and notes.read_text() == "mine"


async def test_a_stream_has_the_replys_pieces_as_they_come_only_if_they_are_asked_for(model):
    agent = Agent(tools=[])
    stream = agent.astream("do the job", deltas=True)
    while not isinstance(await anext(stream), events.Told):
        pass
    request = await model.next()
    request.write(f"Use {model.key[:9]}")
    assert await anext(stream) == Delta("text", "Use ")
    request.say(f"{model.key[9:]} as keys")
    rest = [news async for news in stream]
    assert [news for news in rest if isinstance(news, Delta)] == [
        Delta("text", "[secret] as key"),
        Delta("text", "s"),
        Delta("end"),
    ]
    model.auto = lambda request: request.say("Again.")
    assert not [news async for news in agent.astream("once more") if isinstance(news, Delta)]
