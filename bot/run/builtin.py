"""The built-in driver. Steers are read in one place, just before each model call."""

import asyncio
from contextlib import suppress

from bot.core.events import CallPlanned
from bot.core.rules import calls
from bot.run import tool_call
from bot.run.context import RunContext
from bot.run.model_call import call_model
from bot.run.reading import read_inbox
from bot.run.together import reads_from
from bot.run.tool_loading import reload_if_changed
from bot.store.thread import Interrupted


class BuiltInDriver:
    async def step(self, context: RunContext, name: str) -> None:
        is_steered = context.make_way_if_steered(name)
        await reload_if_changed(context)
        await read_inbox(context, name)
        if context.state.contexts[name].owes_reply:  # what was unread may have been deleted since
            with suppress(Interrupted):
                await call_model(context, name, is_steered=is_steered)

    async def complete(self, context: RunContext, call: CallPlanned) -> None:
        with suppress(Interrupted):
            async with context.stoppable(lambda: calls.steer_holds(context.state, call.context)):
                await context.lulls.wait()
        completing = [tool_call.complete(context, each, self) for each in reads_from(context, call)]
        if len(completing) == 1:
            await completing[0]
            return
        # Each notices a stop or a steer by itself, and so gets its own true result.
        for outcome in await asyncio.gather(*completing, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
