"""SIGKILL at random moments, with real adapters, LiteLLM and sandboxed commands."""

import asyncio
import random
from contextlib import suppress

import pytest

from tests.proof.process import eventually
from tests.proof.traffic import NO_FAULTS, traffic_on

_AT_ONCE = 3  # threads
_SHUT_DOWN_EVERY = 4  # kills; before one of these comes a SIGTERM and a restart
_COLD_EVERY = 10  # these starts are the installed command itself, with its rate limits


async def kill_repeatedly(platform, folder, kills, seed=0):
    """Returns the faults, and how much happened."""
    chance = random.Random(seed)
    async with traffic_on(platform, folder) as traffic:
        bot, active, busy, mid_command, shutdowns = traffic.bot, [], 0, 0, 0

        async def act(down=False):
            active[:] = [thread for thread in active if not traffic.shown("answer-|Failed: ", [thread])]
            if len(active) < _AT_ONCE:
                active.append(await traffic.begin())
            elif (prompts := traffic.waiting()) and chance.random() < 0.7:
                verdicts = ["approve", "approve", "deny", "regret" if down else "approve"]
                await traffic.respond(chance.choice(prompts), chance.choice(verdicts))
            elif chance.random() < (0.5 if down else 0.15):
                openings = ["", "", "!fyi ", "!urgent ", "!now ", "!later "]
                await traffic.say(chance.choice(active), chance.choice(openings))

        async def keep_acting():
            while True:
                await act()
                await asyncio.sleep(chance.uniform(0, 0.2))

        await bot.fork()
        await bot.in_service()
        for number in range(1, kills + 1):
            people = asyncio.create_task(keep_acting())
            if number % _SHUT_DOWN_EVERY == 2:
                await eventually(traffic.command_running, 5)
                bot.terminate()
                assert await eventually(lambda: not bot.alive), "it does not shut down"
                await traffic.kill()  # which finds whatever it left running
                shutdowns += 1
                await bot.fork()
            if chance.random() < 0.8:  # otherwise the kill lands in start-up or recovery
                asked = len(bot.model.requests)
                await eventually(lambda: len(bot.model.requests) > asked, 20)  # noqa: B023 (awaited at once)
            await asyncio.sleep(chance.uniform(0, 0.8))
            busy, mid_command = busy + (not bot.idle), mid_command + traffic.command_running()
            people.cancel()
            await traffic.kill()
            with suppress(asyncio.CancelledError):
                await people
            for _ in range(chance.randrange(4)):
                await act(down=True)
            await (bot.fork() if number % _COLD_EVERY else bot.start())
        await traffic.kill()
        await bot.fork()
        await traffic.wind_down(20 + kills)
        counts = {
            "kills": kills,
            "with a live thread": busy,
            "during a command": mid_command,
            "shutdowns": shutdowns,
            "threads": len(traffic.threads),
            "messages": len(traffic.sent),
            "gated actions": len(traffic.deployed()),
            "answers": len(traffic.shown("answer-")),
            "runs failed after three restarts": len(traffic.shown("Failed: I restarted")),
        }
        return await traffic.faults(), counts


@pytest.mark.parametrize("platform", ["slack", "discord"])
async def test_kill_9_under_traffic_loses_repeats_and_leaves_nothing(platform, tmp_path):
    faults, counts = await kill_repeatedly(platform, tmp_path, kills=2)
    assert faults == NO_FAULTS
    assert counts["with a live thread"] and counts["answers"]


@pytest.mark.parametrize("milliseconds", [2, 5])
async def test_a_sandbox_that_is_still_being_built_dies_with_the_bot(milliseconds, tmp_path):
    async with traffic_on("slack", tmp_path) as traffic:
        await traffic.bot.fork(("after", "launch", milliseconds))
        await traffic.bot.in_service()
        await traffic.begin()
        assert await eventually(lambda: traffic.bot.crashed and not traffic.bot.alive)
        await traffic.kill()
        assert traffic.strays == []
