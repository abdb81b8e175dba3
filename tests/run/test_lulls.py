"""Routine work waits for a quiet event loop and for steers, but never for good."""

import asyncio
from contextlib import closing

import pytest

from bot.run.lulls import Lulls
from tests.proof.simulation import Loop


@pytest.fixture
def loop():
    with closing(Loop()) as simulated:
        yield simulated


def test_a_steer_does_not_queue_behind_the_steps_that_were_waiting(loop):
    lulls, done = Lulls(), []

    async def step():
        await lulls.wait()
        loop.select(0.01)  # its CPU time
        done.append("step")

    async def steer():
        lulls.make_way("run")
        for _ in range(3):
            await asyncio.sleep(0.005)  # a write
        lulls.steer_is_leaving("run")
        done.append("steer")

    async def both():
        await asyncio.gather(*(step() for _ in range(50)), steer())

    loop.run_until_complete(both())
    assert done == ["steer"] + ["step"] * 50


def test_steps_go_on_in_a_loop_that_is_never_quiet_and_past_one_that_was_cancelled(loop):
    async def wait_amid_steers():
        lulls = Lulls()
        cancelled, waiting = asyncio.create_task(lulls.wait()), asyncio.create_task(lulls.wait())
        lulls.make_way("run")
        await asyncio.sleep(0)
        cancelled.cancel()
        while not waiting.done() and loop.time() < 10:
            lulls.make_way("run")
            await asyncio.sleep(0.01)

    loop.run_until_complete(wait_amid_steers())
    assert 0.05 < loop.time() < 0.2
