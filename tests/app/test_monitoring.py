"""Health and metrics, as a probe and a Prometheus server see them."""

import asyncio
import logging
import re
import socket

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from bot.app.monitoring import monitor
from bot.core.errors import SetupError, StoreError
from bot.core.events import PageSent, PostQueued
from tests.fakes.disk import FailingDisk
from tests.fakes.stages.discord import DiscordStage


def address(log):
    return re.search(r"(http://\S+)/health", log)[1]


async def get(url):
    async with aiohttp.request("GET", url) as response:
        return response.status, await response.text()


@pytest.fixture
async def scrape(bot, caplog):
    async def samples():
        families = text_string_to_metric_families((await get(f"{url}/metrics"))[1])
        found = (sample for family in families for sample in family.samples)
        return {" ".join([s.name.removeprefix("steerbot_"), *s.labels.values()]): s.value for s in found}

    await bot.start(health_port=0)
    caplog.set_level(logging.INFO, "bot.app.monitoring")
    async with monitor(bot.host.engine, bot.host.configuration.settings, dict):
        url = address(caplog.text)
        yield samples


async def test_health_is_bad_while_either_platform_is_cut_off(served, chat):
    async def becomes(*expected):
        async with asyncio.timeout(30):
            while await get(f"{address(served.log)}/health") != expected:
                await asyncio.sleep(0.02)

    discord = DiscordStage()
    await discord.start()
    served.env |= discord.env
    try:
        await served.start(health_port=0)
        assert address(served.log).startswith("http://127.0.0.1:")
        await becomes(200, '{"Discord": true, "Slack": true}')
        await chat.drop()
        await becomes(503, '{"Discord": true, "Slack": false}')
        assert 'steerbot_platform_up{platform="slack"} 0.0' in (await get(f"{address(served.log)}/metrics"))[1]
        await chat.restore()
        await becomes(200, '{"Discord": true, "Slack": true}')
        await discord.drop()
        await becomes(503, '{"Discord": false, "Slack": true}')
    finally:
        await served.stop()
        await discord.close()


async def test_queues_rise_while_messages_wait_and_fall_when_they_are_read(bot, chat, model, scrape):
    bot.probes.hold("logs")
    thread, request = await bot.begin()
    request.call("look", what="logs")
    await bot.running("logs")
    for text in ("only today's", "and only errors", "!later write it up"):
        await chat.say(thread, text)
    waiting = await scrape()
    assert (waiting["runs active"], waiting["queue_depth steers"], waiting["queue_depth followups"]) == (1, 2, 1)
    assert waiting["steer_latency_seconds_count"] == 0

    bot.probes.let_finish("logs")
    (await model.next()).say("Found it.")
    (await model.next()).say("Written.")
    await bot.post(thread, "Written.")
    await bot.until(lambda: len(bot.events(PageSent)) == len(bot.events(PostQueued)))
    after = await scrape()
    assert not any(value for name, value in after.items() if name.startswith(("runs ", "queue_depth")))
    assert after["steer_latency_seconds_count"] == after["messages_total steer"] == 2
    assert after["steer_latency_seconds_sum"] > 0
    assert after["runs_ended_total completed"] == 2
    assert (after["tokens_total input"], after["tokens_total output"]) == (300, 30)
    assert after["spend_dollars_total"] == pytest.approx(300 * 2e-6 + 30 * 8e-6)


async def test_approvals_are_counted_by_verdict_and_questions_are_not(bot, chat, model, scrape):
    thread, request = await bot.begin()
    request.call("decide", question="Where to?", options=["Staging", "Production"])
    await bot.post(thread, "Where to?")
    assert (await scrape())["runs question"] == 1
    await chat.say(thread, "1")
    for number, emoji in enumerate("✅❌", 1):
        (await model.next()).call("deploy", what=f"build {number}")
        approval = await bot.approval(thread, number)
        assert [(await scrape())[f"runs {state}"] for state in ("active", "question", "approval")] == [0, 0, 1]
        await chat.react(approval, emoji)
    await model.next()
    counted = {name: value for name, value in (await scrape()).items() if name.startswith("approvals_total")}
    assert counted == {"approvals_total approved": 1, "approvals_total denied": 1}


async def test_a_port_in_use_is_named_with_its_setting(bot):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        await bot.start(health_port=port)
        with pytest.raises(SetupError, match=f"port {port}: .*in use.*STEERBOT_HEALTH_PORT"):
            async with monitor(bot.host.engine, bot.host.configuration.settings, dict):
                pass


async def test_health_is_bad_from_a_failed_write_until_the_journal_works_again(bot, caplog):
    await bot.start(health_port=0)
    caplog.set_level(logging.INFO, "bot.app.monitoring")
    async with monitor(bot.host.engine, bot.host.configuration.settings, lambda: {"Slack": True}):
        url = address(caplog.text)
        disk = FailingDisk(bot)
        with pytest.raises(StoreError):
            await bot.host.journal.advance_mark("any", 1)
        assert await get(f"{url}/health") == (503, '{"Slack": true, "journal": false}')
        assert "steerbot_journal_up 0.0" in (await get(f"{url}/metrics"))[1]
        disk.mend()
        assert await get(f"{url}/health") == (200, '{"Slack": true}')
