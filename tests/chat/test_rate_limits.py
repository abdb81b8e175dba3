"""The limiter on a clock that jumps, so that each wait is exact."""

import asyncio
from contextlib import closing

import pytest

from bot.chat.adapter import Limits, Rate, RateLimited
from bot.chat.rate_limits import RateLimiter, Urgency
from bot.core.inputs import ThreadRef
from tests.proof.simulation import Loop

REF = ThreadRef("test", "1", "c")


def play(rate, scene):
    """Returns who was served, and at which second."""
    limiter, served = RateLimiter(Limits(100, {"send": rate})), []

    async def send(name, urgency, times=1, after=0, told_to_wait=()):
        waits = list(told_to_wait)

        async def call():
            if waits:
                raise RateLimited(waits.pop())
            served.append((name, round(loop.time())))

        await asyncio.sleep(after)
        for _ in range(times):
            await limiter.call("send", REF, urgency, call)

    async def main():
        await asyncio.gather(*scene(send, limiter))

    with closing(Loop()) as loop:
        loop.run_until_complete(main())
    return served


def test_threads_take_turns():
    served = play(Rate(1, 1), lambda send, _: [send("a", Urgency.BULK, 4), send("b", Urgency.BULK, 2, after=0.5)])
    assert "".join(name for name, _ in served) == "aababa"


def test_a_flood_leaves_room_for_a_prompt_to_go_at_once():
    served = play(Rate(1, 3), lambda send, _: [send("file", Urgency.BULK, 60), send("prompt", Urgency.PROMPT, 1, 10.1)])
    assert ("prompt", 10) in served


@pytest.mark.parametrize("urgency", list(Urgency)[1:])
def test_nothing_yields_for_ever(urgency):
    prompts = int(urgency.yields_for) + 10
    served = play(Rate(1, 3), lambda send, _: [send("prompt", Urgency.PROMPT, prompts), send("it", urgency, after=0.5)])
    assert urgency.yields_for < dict(served)["it"] <= urgency.yields_for + 2


def test_a_burst_goes_at_once_and_no_window_exceeds_its_quota():
    times = [at for _, at in play(Rate(1, 20, quota=50, window=60), lambda send, _: [send("", Urgency.PROMPT, 120)])]
    assert times[:21] == [0] * 20 + [1] and times[50] == 60
    assert all(later - earlier >= 60 for earlier, later in zip(times, times[50:], strict=False))


def test_courtesies_leave_half_of_the_quota():
    def scene(send, _):
        return [send("courtesy", Urgency.COURTESY, 30), send("prompt", Urgency.PROMPT, 25, after=40)]

    served = play(Rate(100, 100, quota=50, window=60), scene)
    assert served[:50] == [("courtesy", 0)] * 25 + [("prompt", 40)] * 25


def test_everyone_waits_as_long_as_the_platform_says():
    def scene(send, _):
        return [send("a", Urgency.PROMPT, told_to_wait=[7]), send("b", Urgency.PROMPT, after=1)]

    assert play(Rate(1, 3), scene) == [("a", 7), ("b", 8)]


def test_a_draft_has_no_spare_budget_once_the_burst_or_half_the_quota_is_used():
    spare = []

    async def look(limiter, at):
        await asyncio.sleep(at)
        spare.append(limiter.has_spare("send", REF))

    def scene(send, limiter):
        sends = [send("", Urgency.PROMPT, 10, after=1), send("", Urgency.PROMPT, 15, after=21)]
        return [*sends, *(look(limiter, at) for at in (0, 2, 20, 50, 65))]

    play(Rate(1, 20, quota=50, window=60), scene)
    assert spare == [True, False, True, False, True]
