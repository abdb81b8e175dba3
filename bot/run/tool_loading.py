"""Gives a run its tools. They stay the same throughout, unless an MCP server announces others."""

from contextlib import suppress

from bot.core.effects import rule_for
from bot.core.masking import masked
from bot.run.context import RunContext
from bot.store.thread import Interrupted
from bot.tools.base import McpTool


async def load_tools(context: RunContext) -> None:
    tools = await context.profile.tools()
    # Their descriptions are all that a model is sent without passing through the journal.
    allowed = (masked(tool, context.mask) for tool in tools if rule_for(tool.name, context.profile.rules) != "forbid")
    context.tools = {tool.name: tool for tool in allowed}


async def reload_if_changed(context: RunContext) -> None:
    if any(isinstance(tool, McpTool) and tool.is_outdated() for tool in context.tools.values()):
        with suppress(Interrupted):
            async with context.stoppable():
                await load_tools(context)
