"""A run's sandbox starts when a command is on its way, and nothing in it outlives a stop or the run."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager

from bot.core.drafts import Delta
from bot.core.events import Record
from bot.core.posts import notice
from bot.core.state import Thread
from bot.run.context import RunContext

_COMMAND_ON_ITS_WAY = Delta("tool", "shell")


@asynccontextmanager
async def owning_processes(context: RunContext) -> AsyncIterator[None]:
    def warm_up(delta: Delta) -> None:
        if delta != _COMMAND_ON_ITS_WAY or context.profile.room.is_full:
            return
        # A missing protected path gets a placeholder in a sandbox, which must not be taken for the real thing.
        if not context.workspace.confinement.protected:
            context.workspace.warm_up()

    def hear(thread: Thread, records: Sequence[Record]) -> None:
        context.free_slot_if_paused()

    context.workspace.on_wait = context.chat.show_activity
    await context.confiner.update()

    services = context.services
    async with (
        aclosing(context.writes),
        context.workspace.one_sandbox(None if not services or services.is_empty else services),
    ):
        context.writes.resume()
        context.thread.viewers.append(warm_up)
        context.thread.listeners.append(hear)
        stopping = asyncio.create_task(_kill_at_a_stop(context))
        confining = asyncio.create_task(context.confiner.keep_up())
        try:
            yield
        finally:
            stopping.cancel()
            confining.cancel()
            context.thread.listeners.remove(hear)
            context.thread.viewers.remove(warm_up)
            await context.background.kill_all("the run ended")
            if context.run.stop and context.workspace.doubt and not context.is_shutting_down:
                await context.commit(lambda tx: tx.post(notice(context.workspace.doubt)))


async def _kill_at_a_stop(context: RunContext) -> None:
    """Without waiting for the calls to be given their results."""
    await context.thread.until(lambda: context.run.stop)
    await context.workspace.end_sandbox()
    await context.background.kill_all("the run was stopped")
