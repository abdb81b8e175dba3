"""Keeps an agent's session level with the journal, so that the driver can start again from any point.

The agent's process lives only while it works. It is dead before an answer is posted or a command runs outside.
"""

import asyncio
import json
from contextlib import AsyncExitStack
from functools import partial
from importlib import import_module
from typing import Any

from bot.acp.offered_calls import NOT_NOW, Deferred, offered_tools
from bot.acp.presets import Launch
from bot.acp.process import AgentError, AgentProcess
from bot.acp.prompt import instructions_digest, prompt_for, untold_in
from bot.acp.results import change_session, tell_results
from bot.acp.turn import Patience, Turn
from bot.acp.usage import Meter
from bot.core.events import ModelReplied
from bot.core.posts import notice
from bot.core.state import MAIN
from bot.core.tags import closing_tag
from bot.core.transaction import Transaction
from bot.run.context import RunContext
from bot.run.reading import read_inbox
from bot.run.room import room_for_a_process
from bot.run.tool_loading import reload_if_changed
from bot.run.toolbox import plan_call
from bot.tools.base import Result
from bot.workspace.base import FilesLost, SandboxLost

_BAD_ENDINGS = {
    "refusal": "refused to go on",
    "cancelled": "cancelled its own turn",
    "max_turn_requests": "ran out of steps",
}
_NO_RELAY = (
    "The agent has no MCP tools, since the sandbox cannot make a named pipe in /tmp. Check its image and volume."
)


class Conversation:
    """One life of the agent's process."""

    def __init__(self, context: RunContext, launch: Launch, patience: Patience) -> None:
        self._context = context
        self._launch = launch
        self._patience = patience
        self._meter = Meter(is_expected=bool(launch.providers))
        self._turn: Turn | None = None
        self._told = 0  # how many messages of the history the latest prompt covered

    async def work(self) -> None:
        """Until the agent answers, or must be started again."""
        thread = self._context.thread
        try:
            async with AsyncExitStack() as stack:
                agent = await self._start(stack)
                # A turn may be waiting for the disk, and would not see the stop.
                async with thread.cancel_when(lambda: thread.held_stop):
                    stop_reason = await self._take_turns(agent)
        except asyncio.CancelledError:
            self._turn = None  # the bot is going down, and recovery accounts for the calls
            raise
        except (AgentError, SandboxLost, FilesLost):
            if not self._context.workspace.may_have_lost_files:
                raise
            return  # the step loop says what was lost, and starts the agent again
        finally:
            if self._turn:
                await self._turn.close()
        if stop_reason in _BAD_ENDINGS:
            raise AgentError(f"{agent.name} {_BAD_ENDINGS[stop_reason]}. Reply to carry on, or use !new first.")
        if self._turn and (deferred := self._turn.offered.deferred):
            await self._context.commit(partial(self._ask_for, call=deferred, text=self._turn.answer))
        elif stop_reason and self._turn:
            await self._context.commit(partial(self._answer, text=self._turn.answer, stop_reason=stop_reason))

    async def _start(self, stack: AsyncExitStack) -> AgentProcess:
        context = self._context
        known = context.state.agent_session
        earlier = known.session_id if known.agent == self._launch.argv[0] else ""
        await stack.enter_async_context(room_for_a_process(context))
        await reload_if_changed(context)
        async with context.stoppable():
            await context.checkpoint()  # now, since it may change files without asking
            await context.confiner.look_for_new_paths()
            await context.confiner.update()
            stack.enter_context(context.confiner.with_agent())
            mcp_servers = await self._offer_tools(stack)
            gateway = context.services and context.services.for_agent(self._launch.providers, self._meter.hear)
            starting = AgentProcess.start(context.workspace, self._launch, context.mask, gateway)
            agent = await stack.enter_async_context(starting)
            with context.doing(f"starting {agent.name}"):
                try:
                    await agent.open_session(earlier, mcp_servers)
                except AgentError:
                    # In case it is the session that it cannot get past.
                    await context.commit(partial(change_session, session_id=""))
                    raise
        if agent.session_id != earlier:
            await context.commit(partial(_begin_session, agent=agent))
        return agent

    async def _offer_tools(self, stack: AsyncExitStack) -> list[dict[str, Any]]:
        context = self._context
        tools = list(offered_tools(context).values())
        if not tools or not context.workspace.confined:
            return []
        await asyncio.to_thread(import_module, "bot.acp.tool_relay")  # the SDK's server is slow to load
        from bot.acp.tool_relay import serving

        servers = await stack.enter_async_context(serving(context.workspace, tools, self._call_tool))
        if not servers:
            await context.commit(lambda tx: tx.post(notice(_NO_RELAY)))
        return servers

    async def _call_tool(self, tool: str, arguments: dict[str, Any]) -> Result:
        return await self._turn.offered.call(tool, arguments) if self._turn else NOT_NOW

    async def _take_turns(self, agent: AgentProcess) -> str | None:
        """Why the agent ended a turn that nobody cut, or None if it must be started again."""
        context = self._context
        while True:
            await self._read()
            if context.run.pause or context.confiner.is_outdated:
                return None
            untold = await context.thread.images.put_into(untold_in(context.state))
            prompt = prompt_for(context.state, untold, is_new_process=self._turn is None, sees_images=agent.sees_images)
            self._told = len(context.state.contexts[MAIN].history)
            self._turn = Turn(context, agent, self._patience, self._meter)
            stop_reason = await self._turn.run(prompt)
            if stop_reason is None or (self._turn.was_cut and self._turn.has_open_calls):
                return None  # only its death makes sure that its calls are over
            if self._turn.offered.deferred or not self._turn.was_cut:
                await agent.dismiss()
                return None if self._turn.was_cut else stop_reason
            if self._turn.responded:
                await context.commit(partial(_note_told, told=self._told))
            await self._turn.bill()
            if context.run.pause:
                return None
            await context.take_turn()
            await context.check_budget()

    async def _read(self) -> None:
        async with self._context.stoppable():
            await self._context.chat.catch_up()
        await self._context.commit(tell_results)
        await read_inbox(self._context, MAIN)
        self._context.check_stop()

    def _answer(self, tx: Transaction, text: str, stop_reason: str) -> None:
        tx.emit(ModelReplied(MAIN, {"role": "assistant", "content": text}, cut_off=stop_reason == "max_tokens"))
        _note_told(tx, self._told + 1)
        tag = closing_tag(text)
        if tag and tag.name == "OUTSIDE":
            arguments = json.dumps({"command": tag.payload, "outside": True})
            self._plan_outside(tx, "shell", arguments)

    def _ask_for(self, tx: Transaction, call: Deferred, text: str) -> None:
        tx.emit(ModelReplied(MAIN, {"role": "assistant", "content": text or f"I will call {call.tool}."}))
        _note_told(tx, self._told + 1)
        self._plan_outside(tx, call.tool, call.arguments)

    def _plan_outside(self, tx: Transaction, tool: str, arguments: str) -> None:
        """The bot makes this call itself, once the agent is dead."""
        change_session(tx, outside_call=plan_call(tx, self._context, MAIN, tool, arguments))


def _begin_session(tx: Transaction, agent: AgentProcess) -> None:
    change_session(tx, agent=agent.name, session_id=agent.session_id, told=0, instructions="", tokens=0, cost=0)


def _note_told(tx: Transaction, told: int) -> None:
    change_session(tx, told=told, instructions=instructions_digest(tx.thread))
