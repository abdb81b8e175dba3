"""A crash or a full disk at every commit and every send of one run, which has a steer, a question and an approval."""

import asyncio
import itertools
from contextlib import closing
from functools import partial

import pytest

from bot.core.events import RunEnded
from bot.core.inputs import SlashCommand
from bot.core.writes import Write
from bot.services.base import Proposal
from tests.proof.chat import PEOPLE, THREAD
from tests.proof.services import Services
from tests.proof.traffic import NO_FAULTS, traffic_on
from tests.proof.world import World

PLACES = [(side, kind) for kind in ("commit", "send") for side in ("before", "after")]
_STEPS = [("change", {"what": "act1"}), ("decide", {"question": "Which?"}), ("deploy", {"what": "act2"})]


def _script(world, request):
    step = sum(message["role"] == "assistant" for message in request.messages)
    return ("", [_STEPS[step]], False) if step < len(_STEPS) else ("the answer", [], False)


def crash_simulated(point, downtime, disaster=World.crash):
    """Whether the run reached the point. People carry on while the process is down."""
    with closing(World(script=_script)) as world:
        world.calm, world.doom, world.downtime = True, point, downtime
        world.disaster = partial(disaster, world)
        world.say("{}", names_bot=True)
        world.run(30, until=("before", "model"))
        steer, replied = world.say("{}"), False
        for _ in range(60):
            world.run(0.2)
            if world.chat.of_kind("approval"):
                world.cooperate()
            elif world.chat.of_kind("question") and not replied:
                replied = world.say("{}")
        world.come_to_rest()
        assert world.ledger.fates[steer.id] == "steer"
        assert [len(world.chat.of_kind(kind)) for kind in ("card", "question", "approval", "answer")] == [1, 1, 1, 1]
        doubts = [shown.text for shown in world.chat.of_kind("notice") if "may have run" in shown.text]
        assert "act2" in world.promises.actions or "act2" in str(doubts)
        return world.points[point[:2]] >= point[2]


@pytest.mark.parametrize("downtime", [0, 2])
@pytest.mark.parametrize(("side", "kind"), PLACES)
def test_a_run_survives_a_crash_at_every_point(side, kind, downtime):
    beyond = next(number for number in itertools.count(1) if not crash_simulated((side, kind, number), downtime))
    assert beyond > {"commit": 25, "send": 4}[kind]


def _write_once(world, request):
    has_called = any(message["role"] == "assistant" for message in request.messages)
    return ("the answer", [], False) if has_called else ("", [("post", {"what": "act1"})], False)


def crash_around_a_write(point):
    """Whether the run reached the point. The promises check that nothing is sent unapproved, altered or twice."""
    with closing(World(script=_write_once)) as world:
        world.calm, world.doom = True, point
        world.say("{}", names_bot=True)
        for _ in range(10):
            world.run(0.5)
            world.cooperate()
        world.come_to_rest()
        writes = world.ledger.thread.last_run.writes
        assert all(call.outcome in ("ok", "may have run") and call.reported for call in writes)
        return world.points[point[:2]] >= point[2]


@pytest.mark.parametrize(("side", "kind"), [*PLACES, ("before", "tool"), ("after", "tool")])
def test_a_held_write_survives_a_crash_at_every_point(side, kind):
    beyond = next(number for number in itertools.count(1) if not crash_around_a_write((side, kind, number)))
    assert beyond > {"commit": 15, "send": 2, "tool": 2}[kind]


async def _give_up_as_the_reply_is_stored(services, body, what):
    services._promises.request_made(body, by=what, is_allowed=True)
    write = Write("ops", body, "", "", fingerprint=body, is_allowed=True)
    propose = partial(asyncio.sleep, 0, Proposal(write, body.encode(), ""))
    thread = services._holder._thread

    def is_being_stored():
        return any(call.reported for call in thread.state.run.writes if call.held.title == body)

    for until_gone in (partial(thread.until, is_being_stored), asyncio.Event().wait):
        reply = await services._holder.hold(body, propose, until_gone)
    services._promises.need(3, reply.status == 200, "the retry did not get the first reply")


def test_a_retry_is_not_sent_though_its_sender_gave_up_just_as_the_reply_came(monkeypatch):
    monkeypatch.setattr(Services, "_sender", _give_up_as_the_reply_is_stored)
    with closing(World(script=_write_once)) as world:
        world.calm = True
        world.say("{}", names_bot=True)
        world.come_to_rest()
        assert "write0-act1" in world.promises.actions


def _fill_disk(world):
    world.fill_disk(2)


def test_a_run_survives_a_full_disk_at_every_commit():
    points = (("before", "commit", number) for number in itertools.count(1))
    beyond = next(point for point in points if not crash_simulated(point, 0, _fill_disk))
    assert beyond[2] > 25


@pytest.mark.parametrize("restarts", [False, True])
def test_a_stop_holds_wherever_the_disk_fills(restarts):
    for commits in range(2, 16):
        with closing(World(script=_script)) as world:
            world.calm = True
            world.say("{}", names_bot=True)
            for _ in range(commits):
                world.run(1, until=("after", "commit"))
            world.fill_disk(5)
            world.deliver(SlashCommand("slash", THREAD.channel, THREAD, PEOPLE["alice"], "stop", world.now))
            world.run(2)
            if restarts:  # which loses the command: the platform sends it no more, and no catch-up finds it
                world.crash()
            world.run(30)
            assert world.promises.unstored_stops == 1
            assert [ended.outcome for ended in world.ledger.of_kind(RunEnded)] == ["stopped"]


async def crash_for_real(platform, folder, point):
    """As `crash_simulated`, with SIGKILL, the real adapter, LiteLLM and the sandbox."""
    async with traffic_on(platform, folder) as traffic:
        bot, steered = traffic.bot, asyncio.Event()

        async def reply(request):
            """The first call stays open until a steer cuts it."""
            if not steered.is_set():
                steered.set()
                await asyncio.shield(traffic.say(*traffic.threads))
            elif traffic.sent[1] in request.text:
                traffic.reply(request)

        bot.model.auto = reply
        await bot.fork(point)
        await bot.in_service()
        await traffic.begin()
        await traffic.wind_down()
        assert await traffic.faults() == NO_FAULTS, (platform, point, bot.log)
        assert [len(traffic.shown(text)) for text in ("question-", "Approval needed", "answer-")] == [1, 1, 1], point
        assert traffic.deployed() or traffic.shown(r"(?s)may have run.*deploy-"), point
        return bot.crashed


@pytest.mark.parametrize(("platform", "send"), [("slack", 3), ("discord", 4)])
async def test_a_real_process_killed_as_it_posts_does_not_post_again(platform, send, tmp_path):
    assert await crash_for_real(platform, tmp_path, ("after", "send", send))
