"""A team in one channel, on a platform that enforces its rate limits. Times are taken at the platform."""

import asyncio
import time
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

from benchmarks.bots import ANSWER, Bot, expect
from benchmarks.report import Figure
from tests.fakes.slack import POST_BURST

ARRIVAL_SECONDS = 20
THINKING_SECONDS = 2  # for each model call
READING_SECONDS = 1  # before a person approves
STEERED = 4  # every fourth task is steered while the model thinks
_LONGEST_WAIT = 300
_REST_SECONDS = 5
_TARGETS = {"sign": 3, "receipt": 2, "prompt": 5, "tick": 5, "answer": 20}
_LABELS = {
    "sign": "first sign of life",
    "receipt": "a steer's receipt",
    "prompt": "approval prompt posted",
    "tick": "its ✅ ready, after that",
    "answer": "answer, once generated",
}


class OneChannel(Bot):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.tasks = {}

    async def _assign(self, number, text):
        self.tasks[number] = await self.stage.mention(text, self.person(number), wait=False)
        return self.tasks[number].thread

    def person(self, number):
        return f"person{number}"


@asynccontextmanager
async def crowded(bench, people):
    """Each task is someone else's, so that a private note shows whose it is."""
    async with AsyncExitStack() as stack:
        bot = await stack.enter_async_context(replace(bench, kind=OneChannel).idle())
        for number in range(people + 1):
            bot.stage.add_person(bot.person(number))
        if bench.platform == "slack":  # the other benchmarks' spare channels would each have to be caught up
            bot.stage.fake.outside.update(bot.stage.channels[1:])
        await bot.launch(allowed_users="*")
        await bot.warm_up()
        bot.stage.fake.limited = True  # only now, since Discord allows a channel just 50 new threads in five minutes
        await asyncio.sleep(bench.size(_REST_SECONDS, 0))
        yield bot
        expect(not bot.stage.faults, f"the platform was sent a malformed request: {bot.stage.faults[:1]}")


async def seconds_until(bot, condition, since):
    await bot.stage.until(condition, _LONGEST_WAIT)
    return time.perf_counter() - since


async def ask_for_approval(bot, run, request):
    """Returns the seconds until the prompt is posted, and from then until its ✅ is there to click."""
    began = time.perf_counter()
    request.call("shell", command="true", outside=True)
    prompt = await seconds_until(bot, lambda: bot.said(run.thread, "React ✅"), began)
    tick = await seconds_until(bot, lambda: "✅" in bot.said(run.thread, "React ✅")[-1].reactions, began + prompt)
    return prompt, tick


async def one_task(bot, delay, is_steered, times):
    await asyncio.sleep(delay)
    stage, began = bot.stage, time.perf_counter()
    run = await bot.begin()
    task, person = bot.tasks[run.number], bot.person(run.number)

    async def note(name, condition, since):
        times[name].append(await seconds_until(bot, condition, since))

    async with asyncio.TaskGroup() as watchers:
        watchers.create_task(
            note("sign", lambda: task.reactions or stage.posts(run.thread) or stage.whispers(person), began)
        )
        request = await run.next()
        if is_steered:
            await asyncio.sleep(THINKING_SECONDS / 2)
            sent, told = time.perf_counter(), len(stage.whispers(person))
            steer = await stage.say(run.thread, "Use staging.", person, wait=False)
            watchers.create_task(note("receipt", lambda: steer.reactions or stage.whispers(person)[told:], sent))
            request = await run.next()
        await asyncio.sleep(THINKING_SECONDS)
        prompt, tick = await ask_for_approval(bot, run, request)
        times["prompt"].append(prompt)
        times["tick"].append(tick)
        await asyncio.sleep(READING_SECONDS)
        await stage.react(bot.said(run.thread, "React ✅")[-1], "✅", person)
        request = await run.next()
        await asyncio.sleep(THINKING_SECONDS)
        generated = time.perf_counter()
        request.say(ANSWER)
        await note("answer", lambda: bot.said(run.thread, ANSWER), generated)


def slack_floors(tasks):
    """The waits of the last prompt and the last answer, if the channel's posts were those alone, prompts first."""
    last_prompt_due = THINKING_SECONDS + ARRIVAL_SECONDS * (tasks - 1) / tasks
    last_prompt_posted = max(last_prompt_due, THINKING_SECONDS + tasks - POST_BURST)
    last_answer_due = last_prompt_posted + READING_SECONDS + THINKING_SECONDS
    last_answer_posted = max(last_answer_due, THINKING_SECONDS + 2 * tasks - POST_BURST)
    return last_prompt_posted - last_prompt_due, last_answer_posted - last_answer_due


async def tasks_in_one_channel(bench, tasks, targets):
    times = {name: [] for name in _LABELS}
    async with crowded(bench, tasks) as bot:
        spacing = bench.size(ARRIVAL_SECONDS, 1) / tasks
        await asyncio.gather(*(one_task(bot, n * spacing, n % STEERED == 0, times) for n in range(tasks)))
        in_words = sum(len(bot.stage.whispers(bot.person(number))) for number in range(tasks + 1))
    for name, label in _LABELS.items():
        yield Figure(f"{tasks} tasks, worst: {label}", max(times[name]), "s", targets.get(name))
    yield Figure(f"{tasks} tasks: receipts that went as private notes", in_words)
    if bench.platform == "slack":
        prompt, answer = slack_floors(tasks)
        yield Figure(f"{tasks} tasks, floor: approval prompt posted", prompt, "s")
        yield Figure(f"{tasks} tasks, floor: answer, once generated", answer, "s")


async def crowd(bench):
    async for figure in tasks_in_one_channel(bench, bench.size(20, 2), _TARGETS):
        yield figure


async def throng(bench):
    async for figure in tasks_in_one_channel(bench, bench.size(50, 3), {}):
        yield figure


async def flood(bench):
    async def files(bot, run):
        count = bench.size(60, 3)
        (await run.next()).call("shell", command=f"for n in $(seq {count}); do echo $n > $n.txt; done")
        (await run.next()).calls(*(("send_file", {"path": f"{n}.txt"}) for n in range(1, count + 1)))
        await run.next()

    async def replies(bot, run):
        await run.next()
        for number in range(bench.size(120, 3)):
            await bot.stage.say(run.thread, f"Pasted line {number}", bot.person(run.number))

    for name, cause in {"60 files": files, "120 replies": replies}.items():
        async with crowded(bench, 2) as bot:
            flooding, other = await bot.begin(), await bot.begin()
            request = await other.next()
            await cause(bot, flooding)
            prompt, tick = await ask_for_approval(bot, other, request)
        yield Figure(f"Another thread's prompt during a flood of {name}", prompt, "s", 3)
        yield Figure(f"Its ✅ ready, after that, during a flood of {name}", tick, "s", 5)


async def refresh(bench):
    async def next_calls(runs, requests):
        began = time.perf_counter()
        for request in requests:
            request.call("list_files")
        requests = [await run.next(_LONGEST_WAIT) for run in runs]
        return requests, max(request.at for request in requests) - began

    count = bench.size(32, 2)
    async with crowded(bench, count) as bot:
        runs = [await bot.begin() for _ in range(count)]
        requests, _ = await next_calls(runs, [await run.next() for run in runs])
        await bot.stage.refresh()
        requests, seconds = await next_calls(runs, requests)
        yield Figure(f"Next tool call after a socket refresh, worst of {count} runs", seconds, "s", 1)

        reads = bot.stage.reads()
        await bot.stage.drop()
        await bot.stage.restore()
        await bot.stage.ready()
        _, seconds = await next_calls(runs, requests)
        yield Figure(f"Next tool call after a real gap, worst of {count} runs", seconds, "s")
        yield Figure("Requests that read that gap", bot.stage.reads() - reads)
