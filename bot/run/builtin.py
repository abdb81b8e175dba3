"""The built-in driver. Steers are read in one place, just before each model call."""

from contextlib import suppress

from bot.core.events import CallPlanned
from bot.run import tool_call
from bot.run.context import RunContext
from bot.run.model_call import call_model
from bot.run.reading import read_inbox
from bot.run.tool_loading import reload_if_changed
from bot.store.thread import Interrupted


class BuiltInDriver:
    async def step(self, context: RunContext, name: str) -> None:
        await reload_if_changed(context)
        await read_inbox(context, name)
        if context.state.contexts[name].owes_reply:  # what was unread may have been deleted since
            with suppress(Interrupted):
                await call_model(context, name)

    async def complete(self, context: RunContext, call: CallPlanned) -> None:
        await tool_call.complete(context, call, self)
