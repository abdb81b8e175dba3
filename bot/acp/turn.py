"""One prompt, watched until it ends. The protocol cannot steer a turn, so a steer or a refusal cancels it."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from bot.acp.agent import Agent
from bot.acp.ledger import Ledger, Report
from bot.core.events import Noted, Spent
from bot.core.posts import notice
from bot.core.priority import SteeringPriority
from bot.core.rules import calls
from bot.core.state import MAIN
from bot.core.text import duration
from bot.engine.execution import must_die
from bot.engine.session import Session
from bot.store.thread import Interrupted

CANCEL_SECONDS = 5
MAX_SAID_CHARS = 4_000_000
MAX_OPEN_CALLS = 500
TOTALS = "agent's totals"  # a note: the tokens and dollars that its session had used when it last said
_NAMED_HOSTS = "agent's refused hosts"  # a note
_TICK_SECONDS = 0.25
_BILLING_SECONDS = 15


class Turn:
    def __init__(self, session: Session, agent: Agent) -> None:
        self._session, self._agent, self._news = session, agent, asyncio.Event()
        self.ledger = Ledger(session, self._news)
        self.cancelled_at = 0.0
        self.responded = False  # so the prompt is known to be in the agent's history
        self._awaited: set[Report] | None = None  # the calls that were running when the turn became outdated
        self._totals: dict[str, float] = {}
        self._heard_at = time.monotonic()
        self._thinking, self._said_chars, self._priced = 0.0, 0, False

    async def run(self, prompt: list[dict[str, str]]) -> str | None:
        """Why the agent ended the turn, or None if it ignores the cancellation."""
        session, agent = self._session, self._agent
        await self.bill()  # the cost is unknown until the agent says
        agent.listener = self._hear
        reply = asyncio.create_task(agent.request("session/prompt", sessionId=agent.session_id, prompt=prompt))
        reply.add_done_callback(lambda _: self._news.set())
        try:
            while not reply.done():
                await self._wait()
                session.check_stop()
                await self.ledger.record(cancelled=bool(self.cancelled_at))
                if self._must_cancel():
                    self.cancelled_at = self.cancelled_at or time.monotonic()
                    await agent.cancel()  # and again at each look, since one that overtakes the prompt is ignored
                for request in self.ledger.refused:
                    request.choose("" if self.cancelled_at else "reject_once")
                if 0 < self.cancelled_at < time.monotonic() - CANCEL_SECONDS:
                    return None
                await self._name_refused_hosts()
                await self._keep_within_limits()
            await self.ledger.record(cancelled=bool(self.cancelled_at))
            if self.cancelled_at and reply.exception():  # some agents report their aborted model call as an error
                return None if agent.gone else "cancelled"
            return str(reply.result().get("stopReason"))
        finally:
            agent.listener = None
            session.thread.progress.doing("")
            reply.cancel()
            await asyncio.gather(reply, self.ledger.leave_gate(), return_exceptions=True)

    async def bill(self) -> None:
        known = self._session.state.notes.get(TOTALS, {})
        totals, seconds, self._totals, self._thinking = self._totals, self._thinking, {}, 0
        # An agent that was started again may count from zero.
        new = {name: now - known.get(name, 0) if now >= known.get(name, 0) else now for name, now in totals.items()}
        self._priced |= "cost" in new
        spent = Spent(
            MAIN, int(new.get("tokens", 0)), 0, new.get("cost", 0 if self._priced else None), seconds, "cost" in new
        )
        await self._session.record(spent, Noted(TOTALS, known | totals))

    async def _wait(self) -> None:
        began, thinking = time.monotonic(), not self.ledger.open
        self._session.thread.progress.doing("thinking" if thinking else "")
        with suppress(Interrupted, TimeoutError):
            async with self._session.unless(lambda: not self.cancelled_at and self._must_cancel()):
                async with asyncio.timeout(_TICK_SECONDS):
                    await self._news.wait()
        self._news.clear()
        if self._session.run.open_prompt:
            self._heard_at = time.monotonic()
        elif not any(call.running for call in self._session.state.unfinished_calls()):  # those count their own time
            self._thinking += time.monotonic() - began

    def _must_cancel(self) -> bool:
        session = self._session
        if not (self.cancelled_at or self.ledger.refused or calls.steer_holds(session.state, MAIN)):
            self._awaited = None  # a steer can be deleted
            return False
        running = self.ledger.running()
        self._awaited = running if self._awaited is None else self._awaited & running
        now = session.state.steered(MAIN, SteeringPriority.INTERRUPT)
        return bool(self.cancelled_at) or all(must_die(session, r.id) if r.id else now for r in self._awaited)

    async def _name_refused_hosts(self) -> None:
        named = self._session.state.notes.get(_NAMED_HOSTS, [])
        if new := [host for host in self._agent.refused_hosts if host not in named]:
            text = f"The agent could not reach {', '.join(new)}. The operator can allow that in STEERBOT_ALLOWED_HOSTS."
            await self._session.commit(lambda tx: tx.post(notice(text)))
            await self._session.record(Noted(_NAMED_HOSTS, named + new))

    async def _keep_within_limits(self) -> None:
        session, limits = self._session, self._session.engine.settings
        patience, setting = (limits.command_timeout, "COMMAND") if self.ledger.open else (limits.model_timeout, "MODEL")
        if time.monotonic() - self._heard_at > patience:
            raise self._agent.failure(
                f"was silent for {duration(patience)} (STEERBOT_{setting}_TIMEOUT), so I ended it"
            )
        if self._said_chars > MAX_SAID_CHARS:
            raise self._agent.failure(f"wrote more than {MAX_SAID_CHARS:,} characters in one turn, so I ended it")
        if len(self.ledger.open) > MAX_OPEN_CALLS:
            raise self._agent.failure(f"began more than {MAX_OPEN_CALLS} calls at once, so I ended it")
        busy = sum(time.time() - call.started_at for call in session.state.unfinished_calls() if call.running)
        if session.run.seconds + self._thinking + busy >= limits.max_run_seconds:
            self.cancelled_at = self.cancelled_at or time.monotonic()  # the next prompt finds the budget spent
        elif self._totals or self._thinking > _BILLING_SECONDS:
            await self.bill()
            if not self.ledger.open:  # the last step that the budget allows may finish
                await session.check_budget()

    async def _hear(self, method: str, params: dict[str, Any]) -> dict[str, Any] | None:
        self._heard_at = time.monotonic()
        if method == "session/request_permission":
            options = {option["kind"]: option["optionId"] for option in params["options"]}
            request = self.ledger.hear(params["toolCall"], options).request
            assert request
            self.responded = True
            self._news.set()
            choice = await asyncio.shield(request.choice)
            return {
                "outcome": {"outcome": "cancelled"} if choice is None else {"outcome": "selected", "optionId": choice}
            }
        match update := params["update"]:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                self.responded, self._said_chars = True, self._said_chars + len(text)
                self.ledger.said.append(text)
            case {"sessionUpdate": "tool_call" | "tool_call_update"}:
                self.responded = True
                self.ledger.hear(update)
                self._news.set()
            case {"sessionUpdate": "usage_update"}:
                if (cost := update.get("cost")) and cost["currency"] == "USD" and cost["amount"] > 0:
                    self._totals["cost"] = float(cost["amount"])  # zero is how agents say that they know no price
                if usage := update.get("cumulativeUsage"):
                    self._totals["tokens"] = int(usage["totalTokens"])
        return None
