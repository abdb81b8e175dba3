"""Posts and edits a thread's cards. Each shows the latest state, and yields to everything in the outbox."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from bot.chat.adapter import CLOCK_SKEW, Refused, Sent, ShutOut
from bot.chat.card_text import DRAFT_CHARS, card, stop_button
from bot.chat.client import ChatClient
from bot.chat.rate_limits import Urgency
from bot.core.drafts import Delta, Draft
from bot.core.events import CardClosed, CardPosted, Record, RunStarted
from bot.core.posts import Post
from bot.core.rules.outbox import lose_sight
from bot.core.spec import UndoJob
from bot.core.state import Run
from bot.store.thread import Interrupted, StoredThread

_BURIED_UNDER = 6  # messages
_TICK_SECONDS = 15  # keeps the elapsed time moving during a long call
_SOONEST_EDIT_SECONDS = 0.05  # lets a steer's model request go first
_DRAFT_SECONDS = 1.0  # between edits that show only new words, and before the first of them


class Cards:
    def __init__(self, thread: StoredThread, client: ChatClient) -> None:
        self._thread = thread
        self._client = client
        self._refreshes = client.on_demand(self._refresh_all)
        self._activity = ""
        self._background: Sequence[str] = ()
        self._draft = Draft()
        self._draft_timer: asyncio.TimerHandle | None = None
        self._changes = 0  # to what the card shows, other than the draft
        self._changes_shown = 0
        self._sure: set[str] = set()  # runs with no card in doubt
        self._refused: set[str] = set()
        self._next_edit = 0.0
        self._tick: asyncio.TimerHandle | None = None

    def hear(self, records: Sequence[Record]) -> None:
        self._sure |= {record.event.id for record in records if isinstance(record.event, RunStarted)}
        if self._thread.state.cards:
            self._changed()

    def show_activity(self, activity: str) -> None:
        """What the run is busy with, when the journal does not say."""
        activity = self._thread.mask(activity)  # before the card cuts it
        if activity != self._activity:
            self._activity = activity
            self._changed()

    def show_background(self, commands: Sequence[str]) -> None:
        self._background = [self._thread.mask(command) for command in commands]
        self._changed()

    def show_delta(self, delta: Delta) -> None:
        self._draft = self._draft.after(delta, keep=DRAFT_CHARS + 1)  # one more shows that there was more
        if self._draft_timer is None and delta.kind != "end":
            self._draft_timer = asyncio.get_running_loop().call_later(_DRAFT_SECONDS, self._offer_draft)

    def _offer_draft(self) -> None:
        self._draft_timer = None
        if self._draft != Draft():
            self._refreshes.request()

    def _changed(self) -> None:
        self._changes += 1
        self._refreshes.request()

    def _must_skip(self, run: Run) -> bool:
        """An edit that would show only a newer draft is made from spare rate budget, or not at all."""
        is_only_draft = not run.end and self._changes == self._changes_shown
        return is_only_draft and not self._client.rate_limiter.has_spare("edit", self._thread.ref)

    def _run(self, run_id: str) -> Run:
        return self._thread.state.cards[run_id]

    async def _refresh_all(self) -> None:
        if self._tick:
            self._tick.cancel()
        for run_id in await self._thread.commit(lambda tx: list(tx.thread.cards)):
            is_final = await self._refresh(run_id)
            if is_final:
                await self._thread.record(CardClosed(run_id))
                self._refused.discard(run_id)
                self._sure.discard(run_id)
        if self._thread.state.run and not self._thread.state.run.awaits_person:
            self._tick = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._changed)

    async def _refresh(self, run_id: str) -> bool:
        """Whether the card is now as it will stay."""
        run = self._run(run_id)
        was_refused = run_id in self._refused
        is_last_edit = bool(run.end and run.card_id)  # worth one more try after a refusal
        if not self._thread.state.is_placed:
            return run.end is not None
        if isinstance(run.spec.job, UndoJob) or (was_refused and not is_last_edit):
            return run.end is not None
        try:
            if not run.card_id or self._must_move(run):
                await self._post(run_id)
                return not self._run(run_id).card_id
            await asyncio.sleep(max(self._next_edit - asyncio.get_running_loop().time(), _SOONEST_EDIT_SECONDS))
            if self._must_skip(self._run(run_id)):
                return False
            # A card that still says Working after the end misleads, so its last edit is no mere progress.
            urgency = Urgency.BULK if self._run(run_id).end else Urgency.PROGRESS
            return await self._client.call("edit", self._thread.ref, urgency, partial(self._edit, run_id))
        except Refused as refusal:
            if isinstance(refusal, ShutOut) and not self._run(run_id).end:
                await self._thread.commit(partial(lose_sight, reason=str(refusal)))
            self._refused.add(run_id)
            self._refreshes.request()
            return was_refused

    def _must_move(self, run: Run) -> bool:
        if run.below_card < _BURIED_UNDER or run.id in self._refused:
            return False
        if run.end:  # it is not reposted now, but a repost that is in doubt is still looked for
            return run.id not in self._sure
        return not run.open_prompt

    async def _post(self, run_id: str) -> None:
        client = self._client
        ref = self._thread.ref
        run = self._run(run_id)
        old_id = run.card_id
        key = f"{run_id}-card{run.cards_posted}"
        sent = None
        if run_id not in self._sure:
            likeness = Post("card", buttons=(stop_button(self._thread.state, run),))
            sent = await client.look_up(ref, likeness, key, run.started_at - CLOCK_SKEW)
        if sent:
            await self._record(run_id, sent)
        elif not self._run(run_id).end:
            until_overtaken = partial(self._thread.cancel_when, lambda: self._run(run_id).end)
            with suppress(Interrupted):
                send = partial(self._send, run_id, key)
                sent = await client.call("send", ref, Urgency.PROGRESS, send, until_overtaken)
        else:
            self._sure.add(run_id)
            self._refreshes.request()
        if sent and old_id not in ("", sent.id):
            with suppress(Refused):
                await client.call("delete", ref, Urgency.PROGRESS, partial(client.adapter.delete, ref, old_id))

    async def _send(self, run_id: str, key: str) -> Sent | None:
        if self._run(run_id).end:  # it would only follow the answer
            return None
        self._sure.discard(run_id)
        with self._client.sending(self._thread.ref, "card"):
            sent = await self._client.adapter.send(self._thread.ref, self._render(run_id), key)
            await self._record(run_id, sent)
        return sent

    async def _record(self, run_id: str, sent: Sent) -> None:
        self._delay_next_edit()
        await self._thread.record(CardPosted(run_id, sent.id))
        self._sure.add(run_id)

    async def _edit(self, run_id: str) -> bool:
        run = self._run(run_id)
        is_final = run.end is not None
        changes = self._changes
        await self._client.adapter.edit(self._thread.ref, run.card_id, self._render(run_id))
        if not is_final:
            self._changes_shown = changes
        self._delay_next_edit()
        return is_final

    def _delay_next_edit(self) -> None:
        self._next_edit = asyncio.get_running_loop().time() + self._client.limits.card_interval

    def _render(self, run_id: str) -> Post:
        thread = self._thread
        whole = card(
            thread.state,
            self._run(run_id),
            thread.policy,
            now=thread.clock.now(),
            activity=self._activity,
            background=self._background,
            draft=self._draft,
            stop_hint=self._client.limits.stop_hint,
        )
        return replace(self._client.pages(whole)[0], buttons=whole.buttons)
