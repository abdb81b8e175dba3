"""One turn's calls of the MCP tools that the bot offers an external agent. The bot makes each, through the gate.

A person may take longer than an agent waits for a tool. So a call that needs approval ends the turn and is made after
it, as an `OUTSIDE` command is.
"""

import asyncio
import json
from dataclasses import dataclass
from functools import partial
from typing import Any

from bot.acp.announcements import Announcements
from bot.acp.calls import AgentCall
from bot.acp.results import drop_call
from bot.core.effects import is_gated
from bot.core.events import ModelReplied
from bot.core.state import MAIN
from bot.core.text import brief
from bot.core.transaction import Transaction
from bot.run import gate
from bot.run.context import RunContext
from bot.run.execution import execute, finish
from bot.run.tool_loading import reload_if_changed
from bot.run.toolbox import as_written, plan_call, understand
from bot.tools.base import McpTool, Plan, Result, Tool, ToolError

NOT_NOW = Result("Not run: your turn is being ended. Make the call again afterwards if it is still right.", failed=True)
_MAX_AT_ONCE = 32
_WAITS = Result("This waits for a person's approval. Your turn ends here, and the next message will have the result.")


def offered_tools(context: RunContext) -> dict[str, Tool]:
    return {name: tool for name, tool in context.tools.items() if isinstance(tool, McpTool)}


@dataclass(frozen=True, slots=True)
class Deferred:
    tool: str
    arguments: str


class OfferedCalls:
    def __init__(self, context: RunContext, news: asyncio.Event) -> None:
        self.deferred: Deferred | None = None
        self._context = context
        self._news = news
        self._open: dict[AgentCall, asyncio.Task[None]] = {}
        self.announced = Announcements(offered_tools(context))
        self._received = 0
        self._is_over = False

    @property
    def is_busy(self) -> bool:
        return bool(self._open)

    @property
    def is_one_on_its_way(self) -> bool:
        """It could arrive in the next turn, and pass for one that was planned after a steer."""
        return self.announced.count > self._received

    def running(self) -> set[AgentCall]:
        return {call for call in self._open if call.id and self._context.run.calls[call.id].running}

    async def call(self, tool: str, arguments: dict[str, Any]) -> Result:
        self._received += 1
        await reload_if_changed(self._context)  # the operator may have taken the server from this channel
        if tool not in offered_tools(self._context):
            return Result(f"There is no tool named {brief(tool)!r}.", failed=True)
        if self._is_over or self.deferred or len(self._open) >= _MAX_AT_ONCE:
            return NOT_NOW
        text = json.dumps(arguments, ensure_ascii=False)
        if is_gated(self._plan_of(tool, text).effect, self._context.rule_for(tool)):
            self.deferred = Deferred(tool, text)
            self._news.set()
            return _WAITS
        call = AgentCall()
        task = self._open[call] = asyncio.create_task(self._make(call, tool, text))
        task.add_done_callback(lambda _: self._news.set())
        try:
            await asyncio.wait([task])
        finally:
            self._give_up_unless_running(call, task)  # the agent may have stopped waiting
        made = self._context.run.calls.get(call.id)
        if not made or not made.outcome:
            return NOT_NOW
        return Result(
            made.result, failed=made.outcome != "ok", images=await self._context.thread.images.urls(made.images)
        )

    async def record(self) -> None:
        """Gives a result to each call that was given up, and raises what a call has raised."""
        for call, task in list(self._open.items()):
            if not task.done():
                continue
            del self._open[call]
            if not task.cancelled():
                task.result()
            elif call.id:
                await self._context.commit(partial(drop_call, id=call.id))

    async def close(self) -> None:
        """Running calls finish first, unless the bot is going down: then recovery accounts for them."""
        self._is_over = True
        this_task = asyncio.current_task()
        try:
            if self._open and this_task and not this_task.cancelling():
                for call, task in self._open.items():
                    self._give_up_unless_running(call, task)
                await asyncio.wait(self._open.values())
                await self.record()
        finally:
            for task in self._open.values():
                task.cancel()
            await asyncio.gather(*self._open.values(), return_exceptions=True)

    def _give_up_unless_running(self, call: AgentCall, task: asyncio.Task[None]) -> None:
        if not task.done() and call not in self.running():
            task.cancel()

    async def _make(self, call: AgentCall, tool: str, arguments: str) -> None:
        context = self._context

        def store(tx: Transaction) -> None:
            tx.emit(ModelReplied(MAIN, {"role": "assistant", "content": ""}, working=True))
            call.id = plan_call(tx, context, MAIN, tool, arguments)

        await context.check_budget()
        await context.commit(store)
        stored = context.run.calls[call.id].plan
        try:
            plan = self._plan_of(stored.tool, as_written(context, stored))
        except ToolError as error:  # another call has just found the tool gone
            await finish(context, call.id, Result(str(error), failed=True))
            return
        if await gate.admit(context, call.id, plan.effect, gate.Particulars(plan.warning)):
            await execute(context, stored, plan)

    def _plan_of(self, tool: str, arguments: str) -> Plan:
        plan = understand(self._context, MAIN, tool, arguments)
        assert isinstance(plan, Plan)
        return plan
