"""The tool calls of one turn. One that asks passes the gate; one that does not is still journalled as it happened."""

import asyncio
import json
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from bot.core.effects import Effect, rule_for
from bot.core.errors import SteerbotError
from bot.core.events import CallFinished, CallOutcome, CallStarted, ModelReplied
from bot.core.posts import notice
from bot.core.rules import calls, prompts
from bot.core.state import MAIN
from bot.core.text import brief, head_and_tail
from bot.core.transaction import Tx
from bot.engine import gate
from bot.engine.execution import MAX_RESULT_CHARS
from bot.engine.session import Session

ASKING_SECONDS = 0.5  # some agents call a tool "in progress" just before they ask whether it may run
# The sandbox and the checkpoint make these effects true, whatever a call does. The names are what tool rules match.
_KINDS = {
    "read": (Effect.READ, ["read_file"]),
    "search": (Effect.READ, ["search_files", "list_files"]),
    "think": (Effect.READ, ["think"]),
    "execute": (Effect.REVERSIBLE, ["shell"]),
    "fetch": (Effect.IRREVERSIBLE, ["web_fetch", "web_search"]),  # its provider may fetch, outside the sandbox
} | dict.fromkeys(("edit", "delete", "move"), (Effect.REVERSIBLE, ["edit_file", "write_file"]))
_UNKNOWN = (Effect.IRREVERSIBLE, ["agent_tool"])
_STRICTEST_FIRST = ("forbid", "gate", None, "allow")  # a kind that covers several tools answers to the strictest rule
_ASKED_AGAIN = "asked again"
_KILLED: tuple[CallOutcome, str] = "killed", "Killed: it may have done some or all of its work."
_UNREPORTED: tuple[CallOutcome, str] = "may have run", calls.MAY_HAVE_RUN.format(why="the agent was ended")
_LAPSED: tuple[CallOutcome, str] = "never started", "Not run: the request lapsed. Make it again if it is still right."
_WARNING = "The external agent asks to do this, in its sandbox. The description is its own."


@dataclass(slots=True, eq=False)
class Report:
    """A call as the agent describes it."""

    fields: dict[str, Any] = field(default_factory=dict)
    since: float = 0  # when it was first said to be in progress
    id: str = ""  # in the journal
    request: "Request | None" = None

    @property
    def status(self) -> str:
        return str(self.fields.get("status"))

    @property
    def ended(self) -> bool:
        return self.status in ("completed", "failed", _ASKED_AGAIN)


@dataclass(slots=True)
class Request:
    """For permission."""

    fields: dict[str, Any]  # the call as it was then described, which later updates cannot change
    options: dict[str, str]  # their ids, by kind
    choice: asyncio.Future[str | None] = field(default_factory=asyncio.Future)
    admission: asyncio.Task[bool] | None = None

    def choose(self, kind: str) -> None:
        if not self.choice.done():
            self.choice.set_result(self.options.get(kind))


class Ledger:
    def __init__(self, session: Session, news: asyncio.Event) -> None:
        self.open: list[Report] = []  # those without a result
        self.refused: list[Request] = []
        self.said: list[str] = []  # since its last call
        self.remark = ""  # what it last said before a call
        self._session, self._news = session, news
        self._latest: dict[str, Report] = {}  # by the agent's id
        self._warned: set[str] = set()

    def hear(self, update: dict[str, Any], options: dict[str, str] | None = None) -> Report:
        """With `options`, the agent is asking for permission."""
        report = earlier = self._latest.get(update["toolCallId"])
        reused = report and report.ended and update.get("sessionUpdate") == "tool_call"
        if report is None or reused or (options is not None and (report.id or report.request or report.ended)):
            report = self._latest[update["toolCallId"]] = Report()
            self.open.append(report)
            if earlier and not earlier.ended:  # each request is a call of its own: one approval covers one action
                report.fields = earlier.fields | {"status": "pending"}
                earlier.fields["status"] = _ASKED_AGAIN
            self.remark, self.said = "".join(self.said).strip() or self.remark, []
        report.fields |= {name: value for name, value in update.items() if value is not None}
        if options is not None:
            report.request = Request(dict(report.fields), options)
        elif report.status == "in_progress":
            report.since = report.since or time.monotonic()
        return report

    def running(self) -> set[Report]:
        started = {call.plan.id for call in self._session.state.unfinished_calls() if call.running}
        return {report for report in self.open if report.id in started or (report.since and not report.request)}

    async def record(self, *, cancelled: bool) -> None:
        """Brings the journal up to date, and lets the calls run that the gate has started."""
        for report in list(self.open):
            if not report.id and (
                report.request or report.ended or 0 < report.since < time.monotonic() - ASKING_SECONDS
            ):
                await self._enter(report, cancelled)
            if report.id and report.request and not report.request.choice.done():
                await self._follow_request(report, report.request, cancelled)
            if report.id and report.ended and report in self.open:
                # Agents report a command that they cancelled as completed.
                await self._finish(report, *(_KILLED if cancelled else _result(report)))

    async def close(self) -> None:
        """Once the agent is dead, gives every call that is still open its result."""
        for report in list(self.open):
            if not report.id:
                await self._session.commit(partial(self._plan, report=report))
            if report.request and not (report.request.choice.done() and report.request.choice.result()):
                await self._drop(report, report.request)
            elif report.ended:
                await self._finish(report, *_result(report))
            else:
                await self._finish(report, *(_KILLED if report.request or report.since else _UNREPORTED))

    async def leave_gate(self) -> None:
        for report in self.open:
            await _leave_gate(report.request)

    async def _enter(self, report: Report, cancelled: bool) -> None:
        session, request = self._session, report.request
        await session.check_budget()
        effect, tool = await session.commit(partial(self._plan, report=report))
        rule = rule_for(tool, session.profile.rules)
        if request and (rule == "forbid" or "allow_once" not in request.options):
            why = f"the operator forbids {tool}" if rule == "forbid" else "it cannot be allowed just once"
            await session.record(CallFinished(report.id, "denied", f"Not run: {why}. Nothing was changed."))
        elif request and not cancelled:
            request.admission = asyncio.create_task(gate.admit(session, report.id, effect, _WARNING))
            request.admission.add_done_callback(lambda _: self._news.set())
        elif request or report.status == _ASKED_AGAIN:
            return
        elif rule == "forbid":
            raise SteerbotError(f"the agent used {tool} without asking, and the operator forbids it, so I ended it.")
        elif rule == "gate" and tool not in self._warned:
            self._warned.add(tool)
            warning = f"The agent used {tool} without asking, so nobody could approve it. Configure the agent to ask."
            await session.commit(lambda tx: tx.post(notice(warning)))

    async def _follow_request(self, report: Report, request: Request, cancelled: bool) -> None:
        if report.status == "completed":
            title = brief(self._session.run.calls[report.id].title)
            raise SteerbotError(f"the agent did not wait for permission for “{title}”, so I ended it.")
        if cancelled or report.ended or not request.admission:
            await self._drop(report, request)
        elif request.admission.done() and request.admission.result():
            request.choose("allow_once")
        elif request.admission.done():
            await self._drop(report, request)

    async def _drop(self, report: Report, request: Request) -> None:
        await _leave_gate(request)
        await self._session.commit(partial(drop_call, id=report.id, ran=report.status == "completed"))
        self.open.remove(report)
        self.refused.append(request)

    def _plan(self, tx: Tx, report: Report) -> tuple[Effect, str]:
        fields, clean = (report.request or report).fields, self._session.engine.clean
        effect, tools = _KINDS.get(str(fields.get("kind")), _UNKNOWN)
        tool = min(tools, key=lambda tool: _STRICTEST_FIRST.index(rule_for(tool, self._session.profile.rules)))
        given = fields.get("rawInput")
        action = dict(given) if isinstance(given, dict) else {"input": given} if given else {}
        shown = ("title", "kind", "locations", "content") if report.request else ("title",)
        action |= {f"[{name}]": fields[name] for name in shown if fields.get(name)}
        tx.emit(ModelReplied(MAIN, {"role": "assistant", "content": brief(clean(self.remark), 200)}, working=True))
        subject = brief(clean(str(action.get("command") or fields.get("title", ""))), 200)
        report.id = calls.plan(tx, MAIN, tool, clean(json.dumps(action)), subject)
        if not report.request:
            # One of unknown effect may be a sub-agent, whose own requests must not wait for it as for a write.
            tx.emit(CallStarted(report.id, Effect.READ if effect is Effect.IRREVERSIBLE else effect))
        return effect, tool

    async def _finish(self, report: Report, outcome: CallOutcome, text: str) -> None:
        text = head_and_tail(self._session.engine.clean(text), MAX_RESULT_CHARS)
        await self._session.record(CallFinished(report.id, outcome, text))
        self.open.remove(report)


def drop_call(tx: Tx, id: str, *, ran: bool = False) -> None:
    """For a call that the agent was never told it may run."""
    call = tx.run.calls[id]
    if not (call.outcome or call.running or ran):
        calls.admit(tx, id, Effect.READ, gated=False, ready=False)  # a denial, stop or steer is the better reason
    if call.prompt and call.prompt.in_force:
        prompts.withdraw(tx, "the agent no longer waits for it, and will ask again if it needs to")
    if not call.outcome:
        tx.emit(CallFinished(id, *(_UNREPORTED if ran else _LAPSED)))


async def _leave_gate(request: Request | None) -> None:
    if request and request.admission:
        request.admission.cancel()
        await asyncio.gather(request.admission, return_exceptions=True)


def _result(report: Report) -> tuple[CallOutcome, str]:
    if report.status == _ASKED_AGAIN:
        return "held", "It paused to ask for permission."
    output = report.fields.get("content") or report.fields.get("rawOutput", "")
    return "ok" if report.status == "completed" else "failed", json.dumps(output, ensure_ascii=False)
