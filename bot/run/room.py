"""A command or an external agent waits here until the machine has room for it."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress

from bot.run.context import RunContext
from bot.store.thread import Interrupted

WAITING = "waiting for other commands to leave room on the machine"


@asynccontextmanager
async def room_for_a_process(context: RunContext, unless: Callable[[], object] = lambda: False) -> AsyncIterator[None]:
    """A stop or `unless` ends the wait early, and the body must then start nothing."""
    room = context.profile.room
    async with AsyncExitStack() as stack:
        with context.doing(WAITING) if room.is_full else nullcontext(), suppress(Interrupted):
            async with context.stoppable(unless):
                await stack.enter_async_context(room.held_by(context.run.requester.id))
        yield
