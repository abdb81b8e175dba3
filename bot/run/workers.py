"""Sub-agents: fresh histories of the same run, which work side by side."""

import asyncio
from collections.abc import Sequence

from bot.core import briefing
from bot.core.events import Told, WorkerClosed, WorkerOpened
from bot.models.base import ModelFailed
from bot.run.context import RunContext
from bot.run.steps import LEFT_TO_MAIN, Driver, drive


async def delegate(context: RunContext, driver: Driver, call_id: str, tasks: Sequence[str]) -> str:
    # Each worker notices a stop or a spent budget by itself, and so gives its own calls their true results.
    with context.awake():
        workers = [_work(context, driver, f"{call_id}.{number}", task) for number, task in enumerate(tasks, 1)]
        reports = await asyncio.gather(*workers, return_exceptions=True)
    for report in reports:
        if isinstance(report, BaseException):
            raise report
    return "\n\n".join(f"Worker {number} reports:\n{report}" for number, report in enumerate(reports, 1))


async def _work(context: RunContext, driver: Driver, name: str, task: str) -> str:
    if name not in context.state.contexts:
        await context.record(WorkerOpened(name, task), Told(name, briefing.worker_task(context.state, task)))
    while (report := context.state.contexts[name].report) is None:
        try:
            answer = await drive(context, driver, name)
        except ModelFailed as error:
            await context.record(WorkerClosed(name, f"I failed, and may have changed files. {error}"))
            continue
        if context.state.unread(name) and answer != LEFT_TO_MAIN:  # the main history reads each steer too
            await context.record(Told(name, "[More arrived before you finished.]"))
        else:
            await context.record(WorkerClosed(name, answer))
    return report
