"""Sub-agents are contexts of the run: they hear its steers and stops, and pass its gate."""


async def two_workers(bot):
    thread, request = await bot.begin("audit both services")
    request.call("delegate", tasks=["check alpha", "check beta"])
    workers = [await bot.model.next(), await bot.model.next()]
    return thread, *sorted(workers, key=lambda worker: worker.last)


async def test_workers_run_side_by_side_and_report_to_the_lead(bot, chat, model):
    thread, alpha, beta = await two_workers(bot)
    assert "audit both services" in alpha.text and "beta" not in alpha.text and "delegate" not in alpha.tools
    beta.call("look", what="beta.log")
    await bot.card(thread, "[worker 2] look beta.log")
    (await model.next()).say("beta is fine")
    alpha.say("alpha is down")
    assert (await model.next()).results == ["Worker 1 reports:\nalpha is down\n\nWorker 2 reports:\nbeta is fine"]


async def test_a_steer_reaches_every_live_worker_at_once_and_later_ones_and_counts_once(bot, chat, model):
    thread, alpha, beta = await two_workers(bot)
    await chat.say(thread, "only staging")
    await alpha.closed()
    await beta.closed()
    for _ in range(2):
        (worker := await model.next()).say("done")
        assert "[USER GUIDANCE]: only staging" in worker.last
    (lead := await model.next()).call("delegate", tasks=["check gamma"])
    assert "only staging" in lead.last and "only staging" in (await model.next()).last
    await bot.card(thread, "steers 1/5")


async def test_a_stop_reaches_every_worker(bot, chat, model):
    bot.probes.hold("a")
    thread, alpha, beta = await two_workers(bot)
    alpha.call("change", what="a")
    await bot.running("a")
    await chat.say(thread, "stop")
    assert "change a" in (await bot.post(thread, "Stopped by")).text and bot.probes.killed == ["a"]
    await beta.closed()
    await chat.say(thread, "what happened?")
    assert "before the workers did" in (await model.next()).results[0]


async def test_no_worker_writes_while_another_waits_for_approval(bot, chat, model):
    thread, alpha, beta = await two_workers(bot)
    alpha.call("deploy", what="prod")
    prompt = await bot.approval(thread)
    beta.calls(("look", {"what": "read"}), ("change", {"what": "write"}))
    await bot.card(thread, "✓ [worker 2] look read")
    await chat.react(prompt, "✅")
    await bot.running("write")
    assert bot.probes.started == ["read", "prod", "write"]


async def test_workers_resume_after_a_restart_and_a_finished_one_is_not_run_again(bot, chat, model):
    thread, alpha, beta = await two_workers(bot)
    alpha.say("alpha is fine")
    beta.call("deploy", what="prod")
    prompt = await bot.approval(thread)
    await bot.start()
    await chat.react(prompt, "✅")
    (worker := await model.next()).say("beta is deployed")
    assert worker.results == ["did prod"]
    assert "alpha is fine" in (await model.next()).results[0]


async def test_a_worker_whose_model_fails_costs_only_its_own_part(bot, chat, model):
    _, alpha, beta = await two_workers(bot)
    alpha.refuse()
    beta.say("beta is fine")
    (result,) = (await model.next()).results
    assert "I failed" in result and "beta is fine" in result
