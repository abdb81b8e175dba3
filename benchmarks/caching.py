"""How much of a long run's input is read from a provider's cache, which the fake bills by the documented rules."""

import asyncio
import json
from dataclasses import replace

from benchmarks.bots import expect
from benchmarks.report import Figure
from tests.fakes.providers.cache import PromptCache
from tests.rig import clean_environment

ROUTES = {
    "anthropic": "Claude",
    "bedrock": "Claude on Bedrock",
    "claude gateway": "Claude at a compatible address",
    "openrouter": "Claude on OpenRouter",
    "responses": "OpenAI",
}
_SECONDS_A_STEP = 10
_APPROVAL_SECONDS = 20 * 60


async def _long_run(bot, cache, steps):
    """With five steers and one approval. The provider's clock is moved, so that nobody has to wait."""
    run = await bot.begin()
    request = await run.next()
    steered_at = {steps * number // 6 for number in range(1, 6)}
    for step in range(steps):
        cache.now += _SECONDS_A_STEP
        if step in steered_at:
            await bot.say(run, f"Mind point {step}.")
            request = await run.next()
        is_gated = step == steps * 3 // 4
        request.call("shell", command=f"seq {step} {step + 400}", outside=is_gated)
        if is_gated:
            prompt = await bot.approval(run.thread)
            cache.now += _APPROVAL_SECONDS
            await bot.stage.react(prompt, "✅")
        request = await run.next()
    await bot.finish(run, request)
    return run


async def _as_listed(bot):
    command = (str(bot.checkout.steerbot), "runs", "--json", "--limit", "1")
    process = await asyncio.create_subprocess_exec(*command, env=clean_environment() | bot.env, stdout=-1)
    output, _ = await process.communicate()
    return float(json.loads(output)[0]["cached"].rstrip("%")) / 100


async def caching(bench):
    steps = bench.size(100, 12)
    for wire in bench.size(ROUTES, ["anthropic"]):
        async with replace(bench, wire=wire).idle() as bot:
            bot.env |= {"AWS_REGION_NAME": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
            await bot.launch(max_run_cost=0)
            cache = bot.model.wire.cache = PromptCache()
            run = await _long_run(bot, cache, steps)
            share = sum(bill.cached for bill in cache.bills) / sum(bill.input for bill in cache.bills)
            expect(abs(await _as_listed(bot) - share) < 0.03, "`steerbot runs` shows another share")
            cache.now += _APPROVAL_SECONDS
            await bot.say(run, "One more thing.")
            later = (await run.next()).input
        yield Figure(f"{ROUTES[wire]}: input not read from the cache, in {steps} steps", 1 - share, "%", 0.1)
        yield Figure(f"{ROUTES[wire]}: the same for a later run's first request", 1 - later.cached / later.input, "%")
