"""A team's controls cover held writes."""

from bot.core.events import CallStarted, PromptClosed
from tests.app.test_reloading import quick_looks, save  # noqa: F401
from tests.services.conftest import begin, listing, sh
from tests.services.test_gate import post


async def test_a_write_needs_both_approvals_waits_out_a_pause_and_shows_in_the_details(bot, chat, model, service):
    thread, request = await begin(bot, service, channel="approvals = 2")
    request.call("shell", command=post(service, body='{"name":"<b>"}'))
    prompt = await bot.approval(thread)
    await chat.click(prompt, prompt.buttons[0])
    await bot.post(thread, "1 more must")
    await chat.say(thread, "!pause")
    await chat.react(prompt, "✅", "bob")
    await bot.post(thread, "Approved by alice and bob.")
    assert not bot.events(PromptClosed)[-1].granted and len(bot.events(CallStarted)) == 1 and not service.received

    await chat.say(thread, "!resume")
    assert (await model.next()).last.endswith("200") and len(service.received) == 1
    await chat.say(thread, "!details")
    [page] = await bot.until(lambda: [data for each in chat.posts(thread) for data in each.files.values()], thread)
    call = page.decode().partition(f"<summary><b>POST {service.url}/items</b>")[2].partition("</details>")[0]
    assert "ok · ops" in call and "&lt;b&gt;" in call


async def test_a_new_forbid_stops_a_held_write_and_the_next_read_of_a_working_run(bot, chat, model, service):
    thread, request = await begin(bot, service)
    request.call("shell", command=post(service))
    prompt = await bot.approval(thread)
    await save(bot, listing(service, 'forbid = ["POST /items", "GET /secret"]'))
    await chat.react(prompt, "✅")
    request = await model.next()
    assert "operator forbids" in request.last
    request = await sh(model, request, f"curl -sS {service.url}/secret {service.url}/open")
    assert "operator forbids" in request.last and len(service.received) == 1
    await save(bot, "# nothing")
    assert "operator forbids" in (await sh(model, request, f"curl -sS {service.url}/open")).last
