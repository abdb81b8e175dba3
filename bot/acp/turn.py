"""One prompt, watched until it ends. The protocol cannot steer a turn, so a steer or a refusal cancels it."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from bot.acp.calls import AgentCall
from bot.acp.offered_calls import OfferedCalls
from bot.acp.plans import steps_of
from bot.acp.process import AgentProcess
from bot.acp.results import change_session
from bot.acp.tracker import CallTracker
from bot.acp.usage import Meter, Usage
from bot.core.drafts import Delta
from bot.core.events import PlanShown
from bot.core.posts import notice
from bot.core.priority import SteeringPriority
from bot.core.rules import budget, calls
from bot.core.state import MAIN
from bot.core.text import duration
from bot.core.transaction import Transaction
from bot.models.sizes import tokens_in
from bot.run.context import RunContext
from bot.run.drafting import Drafting
from bot.store.thread import Interrupted

CANCEL_SECONDS = 5
MAX_SAID_CHARS = 4_000_000
MAX_OPEN_CALLS = 500
_TICK_SECONDS = 0.25
_BILLING_SECONDS = 15


@dataclass(frozen=True, slots=True)
class Patience:
    """How many seconds the agent may be silent: while it thinks, and while a call is open."""

    model: float
    command: float


class Turn:
    def __init__(self, context: RunContext, agent: AgentProcess, patience: Patience, meter: Meter) -> None:
        self.responded = False  # so the prompt is known to be in the agent's history
        self._context = context
        self._agent = agent
        self._patience = patience
        self._now = asyncio.get_running_loop().time
        self._news = asyncio.Event()
        self._plan = context.run.checklist
        self._calls = CallTracker(context, self._news)
        self.offered = OfferedCalls(context, self._news)
        self._usage = Usage(tokens_in(context.state.contexts[MAIN].history), meter)
        self._drafting = Drafting(context.profile.masker, context.thread.show)
        self._cancelled_at: float | None = None
        self._awaited: set[AgentCall] | None = None  # the calls that were running when the turn became outdated
        self._heard_at = self._now()
        self._said_chars = 0

    @property
    def was_cut(self) -> bool:
        return self._is_cancelled or self._has_turned_a_call_away

    @property
    def has_open_calls(self) -> bool:
        return bool(self._calls.open) or self.offered.is_one_on_its_way

    @property
    def answer(self) -> str:
        return self._calls.last_words

    @property
    def _is_cancelled(self) -> bool:
        return self._cancelled_at is not None

    @property
    def _has_turned_a_call_away(self) -> bool:
        return bool(self._calls.refused or self.offered.deferred)

    @property
    def _is_in_a_call(self) -> bool:
        return bool(self._calls.open) or self.offered.is_busy

    async def run(self, prompt: list[dict[str, str]]) -> str | None:
        """Why the agent ended the turn, or None if it ignores the cancellation or must get another sandbox."""
        agent = self._agent
        await self.bill()  # the cost is unknown until the agent says
        self._usage.begin()
        agent.listener = self._hear
        reply = asyncio.create_task(agent.request("session/prompt", sessionId=agent.session_id, prompt=prompt))
        reply.add_done_callback(lambda _: self._news.set())
        try:
            while not reply.done():
                await self._wait_for_news()
                if self._context.confiner.is_outdated:  # it need not ask before a call, so it cannot be left alive
                    return None
                await self._act_on_news()
                if self._cancelled_at is not None and self._now() - self._cancelled_at > CANCEL_SECONDS:
                    return None
                await self._name_refused_hosts()
                await self._keep_within_limits()
            await self._calls.record(cancelled=self._is_cancelled)
            if self._is_cancelled and reply.exception():  # some agents report their aborted model call as an error
                return None if agent.gone else "cancelled"
            if not self._is_cancelled:
                self._drafting.finish()
            return str(reply.result().get("stopReason"))
        finally:
            agent.listener = None
            self._drafting.hear(Delta("end"))
            self._context.chat.show_activity("")
            reply.cancel()
            await asyncio.gather(reply, self._calls.leave_gate(), return_exceptions=True)
            await self.offered.close()

    async def bill(self) -> None:
        await self._context.commit(self._usage.take_bill())

    async def close(self) -> None:
        """Once the agent is dead."""
        await self._calls.close()
        await self.bill()

    async def _wait_for_news(self) -> None:
        began = self._now()
        self._context.chat.show_activity("" if self._is_in_a_call else "thinking")
        with suppress(Interrupted, TimeoutError):
            async with self._context.stoppable(self._must_act):
                async with asyncio.timeout(_TICK_SECONDS):
                    await self._news.wait()
        self._news.clear()
        if self._context.run.open_prompt or self.offered.is_busy:
            self._heard_at = self._now()
        elif not self._context.state.acting_calls():  # those count their own time
            self._usage.think_for(self._now() - began)

    def _must_act(self) -> bool:
        return self._context.confiner.is_outdated or (not self._is_cancelled and self._must_cancel())

    async def _act_on_news(self) -> None:
        self._context.check_stop()
        await self._calls.record(cancelled=self._is_cancelled)
        await self.offered.record()
        if self._plan != self._context.run.checklist:
            await self._context.record(PlanShown(self._plan))
        if self._must_cancel():
            self._cancel()
            await self._agent.cancel()  # and again at each look, since one that overtakes the prompt is ignored
        for request in self._calls.refused:
            request.choose("" if self._is_cancelled else "reject_once")

    def _cancel(self) -> None:
        if self._cancelled_at is None:
            self._cancelled_at = self._now()

    def _must_cancel(self) -> bool:
        """An outdated turn is cancelled once the calls that were running have finished, or must die."""
        if self._is_cancelled:
            return True
        is_steered = calls.steer_holds(self._context.state, MAIN)
        if not (
            self._has_turned_a_call_away or is_steered or self._context.run.pause or self._context.is_shutting_down
        ):
            self._awaited = None  # a steer can be deleted
            return False
        running = self._calls.running() | self.offered.running()
        self._awaited = running if self._awaited is None else self._awaited & running
        return all(map(self._must_die, self._awaited))

    def _must_die(self, call: AgentCall) -> bool:
        thread = self._context.state
        if call.id:
            return calls.steer_kills(thread, thread.live_run.calls[call.id])
        return thread.steered(MAIN, SteeringPriority.INTERRUPT)

    async def _name_refused_hosts(self) -> None:
        named = self._context.state.agent_session.refused_hosts
        new = [host for host in self._agent.refused_hosts if host not in named]

        def name(tx: Transaction) -> None:
            remedy = "The operator can allow that in STEERBOT_ALLOWED_HOSTS."
            tx.post(notice(f"The agent could not reach {', '.join(new)}. {remedy}"))
            change_session(tx, refused_hosts=(*named, *new))

        if new:
            await self._context.commit(name)

    async def _keep_within_limits(self) -> None:
        context = self._context
        if fault := self._fault():
            raise self._agent.failure(f"{fault}, so I ended it")
        in_calls = sum(context.clock.now() - call.started_at for call in context.state.acting_calls())
        if budget.is_out_of_time(context.run, context.policy.budget, self._usage.seconds + in_calls):
            self._cancel()  # the next prompt finds the budget spent
        elif self._usage.has_news or self._usage.seconds > _BILLING_SECONDS:
            await self.bill()
            if not self._is_in_a_call:  # the last step that the budget allows may finish
                await context.check_budget()

    def _fault(self) -> str:
        silence = self._now() - self._heard_at
        if self._calls.open and silence > self._patience.command:
            return f"was silent for {duration(self._patience.command)} (STEERBOT_COMMAND_TIMEOUT)"
        if not self._calls.open and silence > self._patience.model:
            return f"was silent for {duration(self._patience.model)} (STEERBOT_MODEL_TIMEOUT)"
        if self._said_chars > MAX_SAID_CHARS:
            return f"wrote more than {MAX_SAID_CHARS:,} characters in one turn"
        if len(self._calls.open) > MAX_OPEN_CALLS:
            return f"began more than {MAX_OPEN_CALLS} calls at once"
        return ""

    async def _hear(self, method: str, params: dict[str, Any]) -> dict[str, Any] | None:
        self._heard_at = self._now()
        if method == "session/request_permission":
            return {"outcome": await self._ask_permission(params)}
        match update := params["update"]:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                self.responded = True
                self._said_chars += len(text)
                self._calls.hear_words(text)
                self._usage.grow(len(text))
                self._drafting.hear(Delta("text", text))
            case {"sessionUpdate": "agent_thought_chunk", "content": {"text": str(text)}}:
                self._drafting.hear(Delta("reasoning", text))
            case {"sessionUpdate": "tool_call" | "tool_call_update"}:
                self.responded = True
                self._count_step(update)
                if self.offered.announced.recognises(update):
                    self._calls.end_remark()
                else:
                    self._calls.hear_update(update)
                self._news.set()
            case {"sessionUpdate": "plan", "entries": list(entries)}:
                self._plan = steps_of(entries, self._context.mask)
                self._news.set()
            case {"sessionUpdate": "usage_update"}:
                self._usage.hear(update)
        return None

    def _count_step(self, update: dict[str, Any]) -> None:
        """A call ends the words before it, and its result leads to another request to the agent's model."""
        if update["sessionUpdate"] == "tool_call":
            self._drafting.finish()
        if update.get("status") in ("completed", "failed"):
            self._usage.grow(len(str(update.get("content") or update.get("rawOutput") or "")))
            self._usage.step()

    async def _ask_permission(self, params: dict[str, Any]) -> dict[str, str]:
        options = {option["kind"]: option["optionId"] for option in params["options"]}
        self.responded = True
        if "allow_once" in options and self.offered.announced.recognises(params["toolCall"]):
            return {"outcome": "selected", "optionId": options["allow_once"]}
        request = self._calls.hear_request(params["toolCall"], options)
        self._news.set()
        choice = await asyncio.shield(request.choice)
        return {"outcome": "cancelled"} if choice is None else {"outcome": "selected", "optionId": choice}
