"""Turns a save of `STEERING.md` into a steer."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from bot.core.errors import SteerbotError
from bot.core.events import SteeringSeen
from bot.core.spec import STEERING_FILE, LoopJob
from bot.core.state import Run
from bot.engine.handle import ThreadHandle
from bot.loop.project import STEERING, Project
from bot.run.context import RunContext

_POLL_SECONDS = 0.05


@asynccontextmanager
async def watching(context: RunContext, project: Project) -> AsyncIterator[None]:
    watcher = asyncio.create_task(_watch(context, project))
    try:
        yield
    finally:
        watcher.cancel()
        await asyncio.wait([watcher])


async def _watch(context: RunContext, project: Project) -> None:
    previous = None
    dealt_with = None
    while True:
        with suppress(SteerbotError):  # it is reported when the next item is due
            text = await project.steering_text()
            # It is read twice, since a save may begin by emptying the file.
            if text == previous and text != dealt_with:
                await _hear_save(context, tuple(await project.items_in(text)))
                dealt_with = text
            previous = text
        await asyncio.sleep(_POLL_SECONDS)


async def _hear_save(context: RunContext, items: tuple[str, ...]) -> None:
    run = context.run
    if items == run.steering_items:
        return
    if text := _news(run, items):
        # The same after a crash that comes before the save is noted as seen, so it steers once.
        key = hashlib.sha256(f"{run.id} {run.steering_looks} {text}".encode()).hexdigest()[:12]
        # As a follow-up it would be done twice, since it stays in the file.
        await ThreadHandle(context.thread).steer(text, by=STEERING_FILE, key=key, past_cap=True)
    await context.record(SteeringSeen(items))


def _news(run: Run, items: Sequence[str]) -> str:
    assert isinstance(run.spec.job, LoopJob)
    in_hand = run.spec.job.item
    seen = set(run.steering_items)
    parts = []
    if added := [item for item in items if item not in seen]:
        when = "Heed it now; each item is given to you in its turn" if in_hand else "Do it before the rest of the task"
        parts += [f"This was just saved in {STEERING}. {when}.", *added]
    if in_hand in seen and in_hand not in items:
        parts.append(f"The item that you were given is no longer in {STEERING} as it was. Drop that version of it.")
    return "\n\n".join(parts)
