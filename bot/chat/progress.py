"""Cards, receipts and the busy indicator. Each shows the latest state, and yields to everything in the outbox."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from bot.chat.adapter import CLOCK_SKEW, Activity, Refused, Sent
from bot.chat.budget import Urgency
from bot.chat.card import card, stop_button
from bot.chat.courier import look_up
from bot.chat.postroom import Lane, Postroom
from bot.core.events import (
    CardClosed,
    CardPosted,
    MessageMoved,
    MessageReceived,
    Record,
    RunStarted,
    StopRequested,
    Told,
)
from bot.core.posts import Emoji, Post
from bot.core.state import Entry
from bot.core.transaction import Tx
from bot.store.thread import StoredThread

_BURIED_UNDER = 6  # messages
_TICK_SECONDS = 15  # keeps the elapsed time moving during a long call
_RECEIPT_SECONDS = 120  # a later one tells nobody anything, and a backlog of them would grow without bound
_SETTLE_SECONDS = 0.05  # lets a steer's model request go first, and a 🧭 overtake its 👀


class Progress:
    def __init__(self, thread: StoredThread, room: Postroom) -> None:
        self._thread, self._room = thread, room
        self._cards, self._receipts = Lane(room, self._refresh_cards), Lane(room, self._add_receipts)
        self._indicator = Lane(room, self._update_indicator)
        self._owed: dict[str, Emoji] = {}
        self._activity = ""
        self._indicated: Activity | None = None
        self._sure: set[str] = set()  # runs with no card in doubt
        self._refused: set[str] = set()
        self._next_edit = 0.0
        self._tick: asyncio.TimerHandle | None = None

    def doing(self, activity: str) -> None:
        """What the run is busy with, when the journal does not say."""
        if activity != self._activity:
            self._activity = activity
            self._cards.kick()

    def resume(self) -> None:
        for entry in self._thread.state.inbox.values():
            if not entry.read_by:
                self._owe(entry)
        self._indicator.kick()
        self.notice(())

    def notice(self, records: Sequence[Record]) -> None:
        state = self._thread.state
        for record in records:
            match record.event:
                case RunStarted(id=id):
                    self._sure.add(id)
                case StopRequested():  # it may come from the platform's own indicator, which must then be reset
                    self._indicated = None
                    self._indicator.kick()
                case MessageReceived(fate="thanks" | "answer" as fate, source=source) if source:
                    self._owed[source] = Emoji.THUMBS_UP if fate == "thanks" else Emoji.STORED
                case MessageReceived(id=id) | MessageMoved(id=id) if id in state.inbox:
                    self._owe(state.inbox[id])
                case Told(ids=ids):
                    for entry in (state.inbox[id] for id in ids if id in state.inbox):
                        if len(entry.read_by) == 1:
                            self._owe(entry)
        if self._owed:
            self._receipts.kick()
        if state.cards:
            self._cards.kick()
            if self._wanted_indicator() != self._indicated:
                self._indicator.kick()

    def _owe(self, entry: Entry) -> None:
        if entry.source and entry.fate != "aside":
            unread = Emoji.QUEUED if entry.fate == "followup" else Emoji.STORED
            self._owed[entry.source] = Emoji.READ if entry.read_by else unread

    async def _add_receipts(self) -> None:
        await asyncio.sleep(_SETTLE_SECONDS)
        while self._owed:
            state = self._thread.state
            # Whoever steers is watching for the receipt; a task's is only a courtesy.
            urgency = Urgency.ANSWER if state.entries("steer", "followup") else Urgency.PROGRESS
            try:
                async with asyncio.timeout(_RECEIPT_SECONDS):
                    await self._room.budget.spend("react", state.ref, urgency, self._add_receipt)
            except TimeoutError:
                self._owed.clear()

    async def _add_receipt(self) -> None:
        message_id, emoji = next(iter(self._owed.items()))
        with suppress(Refused):  # the message may be gone
            await self._room.adapter.react(message_id, emoji)
        if self._owed[message_id] == emoji:
            del self._owed[message_id]

    def _wanted_indicator(self) -> Activity:
        run = self._thread.state.run
        return "idle" if run is None else "waiting" if run.open_prompt else "working"

    async def _update_indicator(self) -> None:
        async def show() -> None:
            wanted = self._wanted_indicator()
            with suppress(Refused):
                await self._room.adapter.show_activity(self._thread.state.ref, wanted)
            self._indicated = wanted

        while self._wanted_indicator() != self._indicated:
            await self._room.budget.spend("status", self._thread.state.ref, Urgency.PROGRESS, show)

    async def _refresh_cards(self) -> None:
        if self._tick:
            self._tick.cancel()
        for run_id in await self._thread.persist(lambda tx: list(tx.thread.cards)):
            final = await self._refresh(run_id)
            if final:
                await self._thread.persist(partial(Tx.emit, event=CardClosed(run_id)))
                self._refused.discard(run_id)
                self._sure.discard(run_id)
        if self._wanted_indicator() == "working":
            self._tick = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._cards.kick)

    async def _refresh(self, run_id: str) -> bool:
        """Whether the card is now as it will stay."""
        run = self._thread.state.cards[run_id]
        refused = run_id in self._refused
        if run.start.job == "undo" or (refused and not (run.end and run.card_id)):
            return run.end is not None
        # Once the run is over a card is not reposted, but a repost that is in doubt is still looked for.
        may_move = not refused and (run_id not in self._sure if run.end else not run.open_prompt)
        try:
            if not run.card_id or (run.below_card >= _BURIED_UNDER and may_move):
                await self._post(run_id, f"{run_id}-card{run.cards_posted}")
                return not self._thread.state.cards[run_id].card_id
            await asyncio.sleep(max(self._next_edit - time.monotonic(), _SETTLE_SECONDS))
            edit = partial(self._edit, run_id)
            return await self._room.budget.spend("edit", self._thread.state.ref, Urgency.PROGRESS, edit)
        except Refused:
            self._refused.add(run_id)
            self._cards.kick()
            return refused

    async def _post(self, run_id: str, key: str) -> None:
        thread, room = self._thread, self._room
        ref, old_id = thread.state.ref, thread.state.cards[run_id].card_id
        since = thread.state.cards[run_id].started_at - CLOCK_SKEW
        likeness = Post("card", buttons=(stop_button(thread.state, thread.state.cards[run_id]),))

        async def send() -> Sent | None:
            if thread.state.cards[run_id].end:  # it would only follow the answer
                return None
            self._sure.discard(run_id)
            with room.sending(ref.key, likeness):
                return await record(await room.adapter.send(ref, self._render(run_id), key))

        async def record(sent: Sent) -> Sent:
            self._next_edit = time.monotonic() + room.adapter.limits.card_interval
            await thread.persist(partial(Tx.emit, event=CardPosted(run_id, sent.id)))
            self._sure.add(run_id)
            return sent

        sent = None if run_id in self._sure else await look_up(room, thread, likeness, key, since)
        if sent:
            await record(sent)
        elif not thread.state.cards[run_id].end:
            sent = await room.budget.spend("send", ref, Urgency.PROGRESS, send)
        else:
            self._sure.add(run_id)
            self._cards.kick()
        if sent and old_id not in ("", sent.id):
            with suppress(Refused):
                await room.budget.spend("delete", ref, Urgency.PROGRESS, partial(room.adapter.delete, ref, old_id))

    async def _edit(self, run_id: str) -> bool:
        run = self._thread.state.cards[run_id]
        final = run.end is not None
        await self._room.adapter.edit(self._thread.state.ref, run.card_id, self._render(run_id))
        self._next_edit = time.monotonic() + self._room.adapter.limits.card_interval
        return final

    def _render(self, run_id: str) -> Post:
        state, hint = self._thread.state, self._room.adapter.limits.stop_hint
        whole = card(state, state.cards[run_id], self._thread.policy, time.time(), self._activity, hint)
        return replace(self._room.pages(whole)[0], buttons=whole.buttons)
