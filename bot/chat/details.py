"""Posts the page of each run whose Details someone has asked for. A request is stored, so a crash loses none."""

import logging
from collections.abc import Sequence
from functools import partial

from bot.chat.client import ChatClient
from bot.concurrency import in_own_thread
from bot.core.errors import SteerbotError
from bot.core.events import Record
from bot.core.posts import Post, notice
from bot.core.rules import details
from bot.store.journal import Journal
from bot.store.thread import StoredThread

log = logging.getLogger(__name__)


class Details:
    def __init__(self, thread: StoredThread, client: ChatClient, journal: Journal) -> None:
        self._thread = thread
        self._journal = journal
        self._posting = client.on_demand(self._post_all)

    def hear(self, records: Sequence[Record]) -> None:
        if self._thread.state.details_wanted:
            self._posting.request()

    async def _post_all(self) -> None:
        while run := await self._thread.commit(lambda tx: next(iter(tx.thread.details_wanted), "")):
            try:
                post = await self._page_of(run)
            except SteerbotError as error:
                post = notice(f"I could not make the details of run {run}. {error}")
            except Exception:  # trying again would fail again, and keep the thread live for ever
                log.exception("Cannot make a run's details.", extra={"run": run})
                post = notice(f"I could not make the details of run {run}. The log says why.")
            await self._thread.commit(partial(details.deliver, run=run, post=post))

    async def _page_of(self, run: str) -> Post:
        from bot.audit.details import details_page
        from bot.audit.trail import Trail

        ref = self._thread.ref
        records = await self._journal.records(ref.key)
        trail = await in_own_thread(lambda: Trail.of(run, ref, records))
        if not trail.records:
            return notice("That run is no longer kept.")
        page = await details_page(self._journal, trail, self._thread.mask)
        return Post("notice", file=await self._journal.save_upload(ref, f"run-{run}.html", page))
