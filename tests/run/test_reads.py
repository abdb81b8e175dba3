"""Reads that run together, and what results bring with them."""

import base64

import pytest
from mcp import types

from bot.tools.mcp_results import result_from
from tests.fakes.documents import pdf
from tests.fakes.pictures import picture

REDRAWS = r"for n in $(seq 6000); do printf '\r\033[32m%s%%\033[0m' $n; [ $n != 3000 ] || printf '\nerror: no\n'; done"


def probes(*calls):
    return [(tool, {"what": what}) for tool, what in map(str.split, calls)]


async def test_reads_in_a_row_run_together_and_their_results_keep_their_order(bot, model):
    _, request = await bot.begin()
    bot.probes.hold("a")
    request.calls(*probes("look a", "look b", "change c", "look d"))
    await bot.until(lambda: "b" in bot.probes.finished)
    assert bot.probes.started == ["a", "b"]
    bot.probes.let_finish("a")
    assert (await model.next()).results == ["did a", "did b", "did c", "did d"]
    assert bot.probes.finished == ["b", "a", "c", "d"]


async def test_a_steer_holds_the_reads_that_have_not_started_and_a_stop_kills_the_others(bot, chat, model):
    thread, request = await bot.begin()
    for number in range(12):
        bot.probes.hold(str(number))
    request.calls(*probes(*(f"look {number}" for number in range(12))))
    await bot.running("9")
    await bot.receipt(await chat.say(thread, "look elsewhere"), "👀")
    for number in range(12):
        bot.probes.let_finish(str(number))
    request = await model.next()
    assert [result[:7] for result in request.results[9:]] == ["did 9", "Not run", "Not run"]
    bot.probes.hold("x")
    bot.probes.hold("y")
    request.calls(*probes("look x", "look y"))
    await bot.running("y")
    await chat.say(thread, "stop")
    await bot.idle(thread)
    assert bot.probes.killed == ["x", "y"]


@pytest.mark.parametrize("wire", ["openai", "anthropic"])
async def test_the_model_sees_a_picture_that_it_fetched_even_after_a_restart(bot, model, site):
    await bot.start(allowed_hosts=site.host)
    _, request = await bot.begin()
    shot = site.serve("/shot", body=picture(), content_type="application/octet-stream")
    request.calls(("web_fetch", {"url": shot}), *probes("look a"))
    assert (await model.next()).images == 1
    await bot.start()
    request = await model.next()
    assert request.images == 1 and request.results == ["[Picture 1]", "did a"]


async def test_an_mcp_result_gives_its_pictures_and_documents():
    def resource(name, data):
        blob = types.BlobResourceContents(uri=f"file:///{name}", blob=base64.b64encode(data).decode())
        return types.EmbeddedResource(resource=blob)

    shot = types.ImageContent(data=base64.b64encode(picture()).decode(), mime_type="image/jpeg")
    content = [types.TextContent(text="Here"), shot, resource("a", pdf("Alpha", "Beta")), resource("b", b"\0\1")]
    result = await result_from(types.CallToolResult(content=content), str)
    assert result.text.startswith(
        "Here\n[Picture 1]\n[Page 1 of 2]\nAlpha\n[Page 2 of 2]\nBeta\n[file:///b: not shown."
    )
    assert len(result.images) == 1 and not result.failed


async def test_a_commands_redraws_do_not_bury_its_error_even_if_it_is_killed(bot, chat, model):
    thread, request = await bot.begin()
    request.calls(
        ("shell", {"command": REDRAWS}), ("shell", {"command": f"{REDRAWS}; sleep 0.1; touch done; sleep 60"})
    )
    await bot.file_appears("done")
    await chat.say(thread, "!now enough")
    whole, killed = (await model.next()).results
    assert whole == "3000%\nerror: no\n6000%" and killed.endswith(f"so far:\n{whole}")
