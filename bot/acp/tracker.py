"""The tool calls of one turn. One that asks passes the gate; one that does not is still journalled as it happened."""

import asyncio
import json
from functools import partial
from typing import Any

from bot.acp.calls import PAUSED, AgentCall, PermissionRequest
from bot.acp.results import UNREPORTED, drop_call
from bot.core.effects import Effect
from bot.core.errors import SteerbotError
from bot.core.events import CallFinished, CallOutcome, CallStarted, ModelReplied
from bot.core.posts import notice
from bot.core.rules import calls
from bot.core.state import MAIN
from bot.core.text import brief, head_and_tail, last_line
from bot.core.transaction import Transaction
from bot.run import gate
from bot.run.context import RunContext
from bot.run.execution import MAX_RESULT_CHARS
from bot.run.toolbox import MAX_SUBJECT_CHARS

ASKING_SECONDS = 0.5  # some agents call a tool "in progress" just before they ask whether it may run
_KILLED = "Killed: it may have done some or all of its work."
_PARTICULARS = gate.Particulars("The external agent asks to do this, in its sandbox. The description is its own.")


class CallTracker:
    def __init__(self, context: RunContext, news: asyncio.Event) -> None:
        self.open: list[AgentCall] = []  # those without a result
        self.refused: list[PermissionRequest] = []
        self._context = context
        self._news = news
        self._now = asyncio.get_running_loop().time
        self._latest: dict[str, AgentCall] = {}  # by the agent's id
        self._warned: set[str] = set()
        self._said: list[str] = []  # since its last call
        self._remark = ""  # what it last said before a call

    @property
    def last_words(self) -> str:
        return "".join(self._said).strip() or self._remark

    def hear_words(self, text: str) -> None:
        self._said.append(text)

    def hear_update(self, update: dict[str, Any]) -> None:
        call = self._latest.get(update["toolCallId"])
        reuses_id = call is not None and call.ended and update.get("sessionUpdate") == "tool_call"
        if call is None or reuses_id:
            call = self._begin(update["toolCallId"])
        _lay_over(call, update)
        if call.status == "in_progress" and call.since is None:
            call.since = self._now()

    def hear_request(self, update: dict[str, Any], options: dict[str, str]) -> PermissionRequest:
        """Each request is a call of its own, since one approval covers one action."""
        call = self._latest.get(update["toolCallId"])
        if call is None or call.id or call.request or call.ended:
            call = self._begin(update["toolCallId"])
        _lay_over(call, update)
        call.request = PermissionRequest(dict(call.fields), options)
        return call.request

    def _begin(self, agents_id: str) -> AgentCall:
        call = AgentCall()
        earlier = self._latest.get(agents_id)
        if earlier and not earlier.ended:
            call.fields = earlier.fields | {"status": "pending"}
            earlier.fields["status"] = PAUSED
        self._latest[agents_id] = call
        self.open.append(call)
        self.end_remark()
        return call

    def end_remark(self) -> None:
        """What is said before a call is no part of the answer."""
        self._remark = self.last_words
        self._said = []

    def running(self) -> set[AgentCall]:
        started = {call.plan.id for call in self._context.state.acting_calls()}
        return {call for call in self.open if call.id in started or (call.since is not None and not call.request)}

    async def record(self, *, cancelled: bool) -> None:
        """Brings the journal up to date, and lets the calls run that the gate has started."""
        for call in list(self.open):
            if not call.id and self._is_settled(call):
                await self._enter(call, cancelled)
            if not call.id:
                continue
            if call.request and not call.request.choice.done():
                await self._follow_request(call, call.request, cancelled)
            if call.ended and call in self.open:
                if cancelled:  # agents report a command that they cancelled as completed
                    await self._finish(call, "killed", _KILLED)
                else:
                    await self._finish_as_reported(call)

    async def close(self) -> None:
        """Once the agent is dead, gives every call that is still open its result."""
        for call in list(self.open):
            if not call.id:
                await self._context.commit(partial(self._plan, call=call))
            if call.request and not call.request.is_granted:
                await self._drop(call, call.request)
            elif call.ended:
                await self._finish_as_reported(call)
            elif (call.request or call.since is not None) and not self._context.workspace.doubt:
                await self._finish(call, "killed", _KILLED)
            else:
                await self._finish(call, "may have run", UNREPORTED)

    async def leave_gate(self) -> None:
        for call in self.open:
            if call.request:
                await call.request.leave_gate()

    def _is_settled(self, call: AgentCall) -> bool:
        """Whether it is known if the agent asks for this call."""
        has_run_unasked = call.since is not None and self._now() - call.since > ASKING_SECONDS
        return bool(call.request) or call.ended or has_run_unasked

    async def _enter(self, call: AgentCall, cancelled: bool) -> None:
        request = call.request
        await self._context.check_budget()
        effect, tool = await self._context.commit(partial(self._plan, call=call))
        if request:
            await self._take_to_gate(call.id, request, effect, tool, cancelled)
        elif call.status != PAUSED:
            await self._object_if_ruled(tool)

    async def _take_to_gate(
        self, id: str, request: PermissionRequest, effect: Effect, tool: str, cancelled: bool
    ) -> None:
        is_forbidden = self._context.rule_for(tool) == "forbid"
        if is_forbidden or "allow_once" not in request.options:
            why = f"the operator forbids {tool}" if is_forbidden else "it cannot be allowed just once"
            await self._context.record(CallFinished(id, "denied", f"Not run: {why}. Nothing was changed."))
        elif not cancelled:
            request.admission = asyncio.create_task(gate.admit(self._context, id, effect, _PARTICULARS))
            request.admission.add_done_callback(lambda _: self._news.set())

    async def _object_if_ruled(self, tool: str) -> None:
        """For a tool that the agent used without asking."""
        rule = self._context.rule_for(tool)
        if rule == "forbid":
            raise SteerbotError(f"the agent used {tool} without asking, and the operator forbids it, so I ended it.")
        if rule == "gate" and tool not in self._warned:
            self._warned.add(tool)
            warning = f"The agent used {tool} without asking, so nobody could approve it. Configure the agent to ask."
            await self._context.commit(lambda tx: tx.post(notice(warning)))

    async def _follow_request(self, call: AgentCall, request: PermissionRequest, cancelled: bool) -> None:
        if call.status == "completed":
            title = brief(self._context.run.calls[call.id].title)
            raise SteerbotError(f"the agent did not wait for permission for “{title}”, so I ended it.")
        if cancelled or call.ended or not request.admission:
            await self._drop(call, request)
        elif request.admission.done() and request.admission.result():
            request.choose("allow_once")
        elif request.admission.done():
            await self._drop(call, request)

    async def _drop(self, call: AgentCall, request: PermissionRequest) -> None:
        await request.leave_gate()
        await self._context.commit(partial(drop_call, id=call.id, ran=call.status == "completed"))
        self.open.remove(call)
        self.refused.append(request)

    def _plan(self, tx: Transaction, call: AgentCall) -> tuple[Effect, str]:
        effect, tool = call.effect_and_tool(self._context.profile.rules)
        remark = brief(tx.mask(self._remark), 200)
        subject = brief(tx.mask(call.subject()), MAX_SUBJECT_CHARS)
        tx.emit(ModelReplied(MAIN, {"role": "assistant", "content": remark}, working=True))
        call.id = calls.plan(tx, MAIN, tool, json.dumps(call.arguments()), subject)
        if not call.request:
            # One of unknown effect may be a sub-agent, whose own requests must not wait for it as for a write.
            tx.emit(CallStarted(call.id, Effect.READ if effect is Effect.IRREVERSIBLE else effect))
        return effect, tool

    async def _finish_as_reported(self, call: AgentCall) -> None:
        if call.status == PAUSED:
            await self._finish(call, "held", "It paused to ask for permission.")
        else:
            output = head_and_tail(self._context.mask(call.output), MAX_RESULT_CHARS)
            await self._finish(call, "ok" if call.status == "completed" else "failed", output)

    async def _finish(self, call: AgentCall, outcome: CallOutcome, text: str) -> None:
        said_last = last_line(text) if outcome == "failed" else ""
        await self._context.record(CallFinished(call.id, outcome, text, last_line=said_last))
        self.open.remove(call)


def _lay_over(call: AgentCall, update: dict[str, Any]) -> None:
    call.fields |= {name: value for name, value in update.items() if value is not None}
