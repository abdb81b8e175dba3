import asyncio
import threading

import pytest

from bot import (
    Agent,
    AgentSteeringProtocol,
    MessageSteering,
    MessageSteeringProtocol,
    RunFailed,
    RunStopped,
    SetupError,
    SteeringMessage,
)
from bot.agent.mailbox import Mailbox
from tests.agent.conftest import begin, reached


@pytest.mark.parametrize(
    ("priority", "header"), [(-3, "[USER"), (7, "[USER"), (12, "[URGENT USER"), (10**30, "[INTERRUPT USER")]
)
async def test_a_steer_before_a_run_is_in_its_first_request_at_any_priority(model, priority, header):
    agent = Agent(message_steering=True)
    assert agent.steer("use staging", priority)
    assert agent.get_steering_status() == {"enabled": True, "pending_count": 1, "has_pending": True, "parked": []}
    model.auto = lambda request: request.say("done")
    assert await agent.astart("deploy") == "done"
    assert f"{header} GUIDANCE]: use staging" in model.requests[0].last
    assert not agent.get_steering_status()["has_pending"]


async def test_a_steer_from_another_thread_cuts_the_model_call_and_no_text_is_a_command(model):
    agent = Agent(message_steering=True)
    run = asyncio.create_task(asyncio.to_thread(agent.start, "thanks"))
    request = await model.next()
    for text in ("stop", "!new"):
        agent.steer(text)
        await request.closed()
        request = await model.next()
        assert f"[USER GUIDANCE]: {text}" in request.last
    request.say("done")
    assert await run == "done"
    assert "thanks" in request.text


@pytest.mark.parametrize("backend", [True, MessageSteering()])
async def test_a_steer_from_a_tool_holds_the_next_call(model, backend):
    ran = []

    def first():
        agent.steer("not the second")

    def second():
        ran.append("second")

    agent = Agent(tools=[first, second], message_steering=backend, check_interval=3600)
    run = begin(agent)
    (await model.next()).calls(("first", {}), ("second", {}))
    request = await model.next()
    request.say("done")
    await run
    assert not ran and "Held as" in request.results[1] and "not the second" in request.last


async def test_steers_past_the_cap_run_as_a_follow_up_and_both_answers_are_returned(model):
    agent = Agent(message_steering=True)
    for number in range(7):
        agent.steer(f"note {number}")
    run = begin(agent)
    first = await model.next()
    assert "note 4" in first.last and "note 5" not in first.text
    assert agent.get_steering_status()["pending_count"] == 2
    first.say("one")
    second = await model.next()
    assert "note 5" in second.last and "note 6" in second.last
    second.say("two")
    assert await run == "one\n\ntwo"


@pytest.mark.parametrize("ending", ["stop", "failure"])
async def test_unread_steers_stay_parked_until_they_are_taken(model, ending):
    agent = Agent(message_steering=True)
    run = begin(agent)
    request = await model.next()
    agent.steer("for later", 1)
    agent.stop() if ending == "stop" else request.fail(403)
    with pytest.raises(RunFailed) as failure:
        await run
    assert isinstance(failure.value, RunStopped) == (ending == "stop")
    model.auto = lambda request: request.say("done")
    await agent.astart("something else")
    assert "for later" not in model.requests[-1].text
    assert agent.get_steering_status()["parked"] == agent.take_parked() == [SteeringMessage("for later", 1)]
    assert agent.get_steering_status()["pending_count"] == 0


async def test_a_refused_steer_returns_nothing_and_warns(caplog):
    off, full = Agent(), Agent(message_steering=True)
    ids = await asyncio.gather(*(asyncio.to_thread(full.steer, "note") for _ in range(51)))
    assert len(set(ids) - {""}) == 50
    assert (off.steer("note"), Agent(message_steering=True).steer(" ")) == ("", "")
    assert [record.levelname for record in caplog.records] == ["WARNING"] * 3
    assert off.get_steering_status() == {"enabled": False, "pending_count": 0}
    assert isinstance(off, AgentSteeringProtocol) and not off.message_steering_enabled


async def test_only_an_enabled_backend_is_read(model, monkeypatch):
    backend = MessageSteering()
    backend.queue_message("note")
    backend.disable()
    model.auto = lambda request: request.say("done")
    await Agent(message_steering=backend).astart("go")
    assert backend.clear_messages() == 1 and backend.queue_message("note") == ""
    polls = []
    monkeypatch.setattr(Mailbox, "drain", lambda *given: polls.append(given))
    for steering in (False, True):
        await Agent(message_steering=steering, check_interval=1e-6).astart("go")
    assert not polls


class Terse:
    """Only the protocol's members, and it does not say what it consumed."""

    enabled = True

    def __init__(self):
        self.items, self.check = [], lambda: None

    def queue_message(self, message, priority=5):
        self.items.append(SteeringMessage(message, priority))
        return "id"

    def get_pending_messages(self):
        return list(self.items)

    def process_steering(self, context=None):
        return bool(self.items.pop(0))

    def clear_messages(self):
        raise AssertionError("clearing could lose a message")

    def has_pending_messages(self):
        self.check()
        return bool(self.items)


async def test_a_backend_that_blocks_or_fails_delays_no_other_agent_and_loses_nothing(model, caplog):
    backend, blocked, freed = Terse(), threading.Event(), threading.Event()

    def block_then_fail():
        backend.check = lambda: None
        blocked.set()
        freed.wait(30)
        raise ConnectionError("down")

    run = begin(Agent(message_steering=backend, check_interval=0.001))
    await model.next()
    backend.check = block_then_fail
    await reached(blocked)
    other = begin(Agent())
    (await model.next()).say("unhindered")
    assert await other == "unhindered"
    backend.items += [SteeringMessage(text) for text in ("same", "other", "same")]
    model.auto = lambda request: request.say("done")
    freed.set()
    await run
    heard = [line.partition(": ")[2] for line in model.requests[-1].text.splitlines() if "GUIDANCE" in line]
    assert heard == ["same", "other", "same"] and "down" in caplog.text


async def test_steers_that_race_the_ends_of_runs_are_each_read_once(model):
    agent = Agent(message_steering=True, max_messages=100)
    model.auto = lambda request: request.say("done")

    async def send():
        for number in range(60):
            assert await asyncio.to_thread(agent.steer, f"<{number}>", (1, 5, 30)[number % 3])
            await asyncio.sleep(number % 7 / 1000)

    sending = asyncio.create_task(send())
    while not sending.done() or agent.get_steering_status()["has_pending"]:
        await agent.astart("go")
    await sending
    assert [model.requests[-1].text.count(f"<{number}>") for number in range(60)] == [1] * 60


def test_a_backend_must_have_the_protocols_members():
    assert isinstance(MessageSteering(), MessageSteeringProtocol)
    with pytest.raises(SetupError, match="MessageSteeringProtocol"):
        Agent(message_steering="yes")
