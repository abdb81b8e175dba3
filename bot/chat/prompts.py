"""Keeps a posted prompt up to date: the reactions to click while it is open, and its verdict afterwards."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from bot.chat.adapter import Refused
from bot.chat.client import ChatClient
from bot.chat.pages import defang
from bot.chat.rate_limits import Urgency
from bot.core import reports
from bot.core.events import PromptShown, Record
from bot.core.posts import Emoji, plain
from bot.core.state import Prompt
from bot.core.transaction import Transaction
from bot.store.thread import Interrupted, StoredThread

# Most requests are approved, and whoever denies one can add the reaction or simply reply.
_OFFERED = {Emoji.APPROVE: Urgency.PROMPT, Emoji.DENY: Urgency.COURTESY}


class Prompts:
    def __init__(self, thread: StoredThread, client: ChatClient) -> None:
        self._thread = thread
        self._client = client
        self._updates = client.on_demand(self._update_all)

    def hear(self, records: Sequence[Record]) -> None:
        if any(prompt.outdated for prompt in self._thread.state.prompts.values()):
            self._updates.request()

    async def _update_all(self) -> None:
        while prompt := await self._thread.commit(_first_outdated):
            with suppress(Refused, Interrupted):
                if prompt.closed:
                    await self._show_verdict(prompt)
                elif prompt.opened.kind == "approval":
                    await self._offer_reactions(prompt)
            await self._thread.record(PromptShown(prompt.id, prompt.verdict))

    async def _show_verdict(self, prompt: Prompt) -> None:
        client = self._client
        ref = self._thread.ref
        page = (await client.pages_of(prompt.post))[-1]
        page = replace(page, blocks=(*page.blocks, plain(defang(reports.verdict(prompt)))), buttons=())
        await client.call("edit", ref, Urgency.PROMPT, partial(client.adapter.edit, ref, prompt.message_id, page))

    async def _offer_reactions(self, prompt: Prompt) -> None:
        thread = self._thread

        def is_closed() -> bool:
            still_open = thread.state.open_prompt
            return still_open is None or still_open.id != prompt.id

        for emoji, urgency in _OFFERED.items():
            react = partial(self._client.adapter.react, prompt.message_id, emoji)
            await self._client.call("react", thread.ref, urgency, react, partial(thread.cancel_when, is_closed))


def _first_outdated(tx: Transaction) -> Prompt | None:
    """A copy, since its verdict can change while it is being shown."""
    return next((replace(prompt) for prompt in tx.thread.prompts.values() if prompt.outdated), None)
