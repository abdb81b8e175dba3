"""Does the waiting around the rule for held writes. All that matters is in the journal, so any runner can go on."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from bot.concurrency import Tasks, in_own_thread
from bot.core.errors import Replaced, SteerbotError
from bot.core.events import CallFinished, PullRequestOpened, ServicesRead, WritesReported
from bot.core.masking import Mask, masked_bytes
from bot.core.posts import Upload, notice
from bot.core.rules import calls, writes
from bot.core.state import Call, Credits, Run
from bot.core.text import duration, head_and_tail, visible
from bot.core.transaction import Transaction
from bot.core.writes import Write
from bot.run.chat import Chat
from bot.services.base import Outcome, Proposal, Services
from bot.services.messages import Refusal, Reply
from bot.store.thread import Interrupted, StoredThread

COMMAND_WAIT_SECONDS = 600
GATHERING_SECONDS = 0.15  # writes that a command makes side by side arrive within this
MAX_TEXT_BYTES = 7_000_000  # of one prompt: as a file, it must fit every platform
_INLINE_CHARS = 6_000
_MOST_REPLIES_KEPT = 16


class WriteDesk:
    """A `Holder`."""

    def __init__(
        self,
        thread: StoredThread,
        chat: Chat,
        services: Services | None,
        *,
        may_start: Callable[[], bool],
        upload: Callable[[str, bytes], Awaitable[Upload]],
        on_asked: Callable[[], None],
    ) -> None:
        self._thread = thread
        self._chat = chat
        self._services = services
        self._may_start = may_start
        self._upload = upload
        self._on_asked = on_asked
        self._tasks = Tasks(Replaced)
        self._worker: asyncio.Task[None] | None = None
        self._proposing = asyncio.Lock()  # so that many large requests are not worked on at once
        self._senders: list[tuple[str, float]] = []  # each that waits: its call's id, and since when
        self._replies: dict[str, Reply] = {}
        self._reads: Counter[str] = Counter()

    @property
    def _run(self) -> Run:
        return self._thread.state.live_run

    @property
    def _awaited(self) -> set[str]:
        return {id for id, _ in self._senders}

    def resume(self) -> None:
        if writes.waiting(self._run) and (self._worker is None or self._worker.done()):
            self._worker = self._tasks.spawn(self._work())

    async def aclose(self) -> None:
        await self._tasks.close()

    # For the step loop

    def must_wait(self, *, is_finishing: bool) -> bool:
        """A write whose command has gone must not be overtaken by the next call, nor any by the answer."""
        return any(is_finishing or call.plan.id not in self._awaited for call in writes.waiting(self._run))

    @property
    def has_news(self) -> bool:
        return bool(writes.unreported(self._run, self._awaited))

    async def report(self, context: str) -> None:
        await self._thread.commit(lambda tx: writes.report(tx, context, self._awaited))

    async def store_reads(self) -> None:
        if self._reads:
            counts, self._reads = dict(self._reads), Counter()
            await self._thread.record(ServicesRead(counts))

    # For the gateway

    def count_read(self, service: str) -> None:
        self._reads[service] += 1

    def credits(self) -> Credits:
        return self._thread.state.credits

    async def hold(
        self,
        fingerprint: str,
        propose: Callable[[], Awaitable[Proposal]],
        until_gone: Callable[[], Awaitable[None]],
        check_retry: Callable[[bytes], None] = lambda stored: None,
    ) -> Reply:
        async with self._proposing:
            earlier = writes.retried(self._thread.state, fingerprint)
            if earlier and earlier.outcome == "may have run":
                raise Refusal(f"This was sent before and got no reply, so it is not sent again. {earlier.result}")
            if earlier and earlier.outcome != "denied":
                check_retry(await self._thread.value(earlier.held.key))
            [id] = [earlier.plan.id] if earlier else await self.leave([await propose()])
        with self._awaiting(id):
            collected = asyncio.Event()
            waits = [asyncio.ensure_future(wait) for wait in (self._reply_to(id, collected), until_gone())]
            try:
                await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for wait in waits:
                    wait.cancel()
                ended = await asyncio.gather(*waits, return_exceptions=True)
            if collected.is_set() and not isinstance(ended[0], Reply):  # or its retry would be sent as a new write
                await self._thread.record(WritesReported((id,), is_heard=False))
        return ended[0] if isinstance(ended[0], Reply) else Reply.refusing("It is still waiting for approval.")

    async def leave(self, proposals: Sequence[Proposal]) -> list[str]:
        if len(writes.waiting(self._run)) >= writes.MAX_WAITING:
            raise Refusal(f"{writes.MAX_WAITING} requests are waiting already. Send this when they are done.", 429)
        for proposal in proposals:
            if (earlier := writes.retried(self._thread.state, proposal.write.fingerprint)) and earlier.outcome:
                raise Refusal(f"This repeats request {earlier.plan.id}. {earlier.result}")
        stored = [await self._store(proposal) for proposal in proposals]
        try:
            return await self._thread.commit(partial(writes.hold, writes=stored))
        finally:
            self.resume()

    async def outwait(self, seconds: float) -> str:
        now = asyncio.get_running_loop().time
        began = now()

        def is_held_up() -> bool:
            return any(since >= began and self._run.calls[id].effect is None for id, since in self._senders)

        while True:
            resumed = now()
            if not await self._within(seconds, is_held_up):
                return ""
            seconds -= now() - resumed
            if not await self._within(COMMAND_WAIT_SECONDS, lambda: not is_held_up()):
                waited = duration(COMMAND_WAIT_SECONDS)
                return f"it waited {waited} for an approval. Its request is still held, and you will hear the outcome"

    async def _within(self, seconds: float, condition: Callable[[], bool]) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._thread.until(condition)
                return True
        return False

    @contextmanager
    def _awaiting(self, id: str) -> Iterator[None]:
        sender = id, asyncio.get_running_loop().time()
        self._senders.append(sender)
        self._thread.check_conditions()
        try:
            yield
        finally:
            self._senders.remove(sender)
            self._thread.check_conditions()

    async def _reply_to(self, id: str, collected: asyncio.Event) -> Reply:
        def collect(tx: Transaction) -> Call | None:
            call = tx.run.calls[id]
            if call.outcome and not call.reported:
                tx.emit(WritesReported((id,)))
                collected.set()
            return call if call.outcome else None

        while not (call := await self._thread.commit(collect)):
            await self._thread.until(lambda: self._run.calls[id].outcome)
        return self._replies.get(id) or Reply.refusing(call.result)

    async def _store(self, proposal: Proposal) -> Write:
        text = await in_own_thread(lambda: _checked_text(proposal, self._thread.mask))
        key = await self._thread.save_value(proposal.data)
        return replace(proposal.write, key=key, text_key=await self._thread.save_value(text))

    # Asking and sending

    async def _work(self) -> None:
        while writes.waiting(self._run):
            with suppress(Interrupted):
                async with self._thread.cancel_when(lambda: self._run.stop):
                    await self._chat.catch_up()
            seen = self._progress()
            moves = await self._thread.commit(self._advance, durable=True)
            for id in moves.started:
                self._tasks.spawn(self._send(id))
            if moves.to_ask:
                await self._ask()
            elif not self._chat.is_behind() or self._run.stop:
                await self._thread.until(partial(self._has_moved_on, seen))

    def _progress(self) -> object:
        """All that can give the rule something new to do."""
        state = self._thread.state
        run = state.live_run
        held = [(call.outcome, call.running, call.prompt and call.prompt.verdict) for call in run.writes]
        said = len(state.entries("steer")), state.reports_received
        return held, run.prompt is None, run.stop, run.pause, said, len(state.grants), self._may_start()

    def _has_moved_on(self, seen: object) -> bool:
        return self._progress() != seen

    def _advance(self, tx: Transaction) -> writes.Moves:
        return writes.advance(tx, ready=self._may_start() and not self._chat.is_behind())

    async def _ask(self) -> None:
        await asyncio.sleep(GATHERING_SECONDS)
        moves = await self._thread.commit(self._advance, durable=True)
        for id in moves.started:
            self._tasks.spawn(self._send(id))
        try:
            texts = await self._texts_that_fit(moves.to_ask)
            room = _INLINE_CHARS // max(1, len(texts))
            is_cut = max(map(len, texts.values()), default=0) > room
            whole = await self._upload("requests.txt", _numbered(list(texts.values()))) if is_cut else None
        except SteerbotError as error:
            await self._thread.commit(partial(_fail, ids=moves.to_ask, why=f"Not sent: it cannot be shown. {error}"))
            return
        if texts:
            shown = {id: head_and_tail(text, room, resume="  ") for id, text in texts.items()}
            await self._thread.commit(partial(writes.ask, shown=shown, whole=whole))
            self._on_asked()

    async def _texts_that_fit(self, ids: Sequence[str]) -> dict[str, str]:
        """The rest get the next prompt."""
        texts: dict[str, str] = {}
        size = 0
        for id in ids:
            text = await self._thread.value(self._run.calls[id].held.text_key)
            size += len(text)
            if texts and size > MAX_TEXT_BYTES:
                break
            texts[id] = text.decode()
        return texts

    async def _send(self, id: str) -> None:
        call = self._run.calls[id]
        approvals = call.prompt.approvals if call.prompt and call.prompt.verdict == "approved" else {}
        approvers = [given.by.name for given in approvals.values()]
        has_begun = False
        try:
            async with self._thread.cancel_when(lambda: self._run.stop):
                if self._services is None:
                    raise Refusal(f"{call.held.service} is no longer one of this channel's services.")
                data = await self._thread.value(call.held.key)
                self._thread.tenure.check()
                has_begun = True
                outcome = await self._services.send(call.held, data, approvers)
        except Exception as error:
            outcome = _cut_short(error, has_begun=has_begun)
        self._replies[id] = outcome.reply
        for old in [old for old in self._replies if old not in self._awaited][:-_MOST_REPLIES_KEPT]:
            del self._replies[old]
        await self._thread.commit(partial(_finish, id=id, outcome=outcome))


def _checked_text(proposal: Proposal, mask: Mask) -> bytes:
    """As an approver gets it. It blocks."""
    too_long = Refusal(f"An approver can be shown {MAX_TEXT_BYTES:,} bytes. Send this in smaller parts.", 413)
    if len(proposal.text) > MAX_TEXT_BYTES:
        raise too_long
    if masked_bytes(proposal.data, mask) != proposal.data or mask(proposal.unpacked) != proposal.unpacked:
        raise Refusal("This request holds one of the bot's secrets, which is never stored or sent. Leave it out.")
    text = visible(mask(proposal.text)).encode(errors="replace")
    if len(text) > MAX_TEXT_BYTES:
        raise too_long
    return text


def _cut_short(error: Exception, *, has_begun: bool) -> Outcome:
    why = "the run was stopped" if isinstance(error, Interrupted) else str(error).removesuffix(".")
    text = calls.MAY_HAVE_RUN.format(why=why) if has_begun else f"Not sent: {why}. Nothing was changed."
    return Outcome("may have run" if has_begun else "never started", text, Reply.refusing(text))


def _finish(tx: Transaction, id: str, outcome: Outcome) -> None:
    tx.emit(CallFinished(id, outcome.outcome, outcome.text))
    if opened := outcome.pull_request:
        verb = "Updated" if opened.url in tx.thread.pull_requests else "Opened"
        tx.emit(PullRequestOpened(opened))
        tx.post(notice(f"{verb} {opened.url}"))


def _fail(tx: Transaction, ids: Sequence[str], why: str) -> None:
    for id in ids:
        if tx.run.calls[id].outcome is None:
            tx.emit(CallFinished(id, "never started", why))


def _numbered(texts: Sequence[str]) -> bytes:
    return "\n\n".join(f"=== Request {number} ===\n{text}" for number, text in enumerate(texts, 1)).encode()
