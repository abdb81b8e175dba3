"""Whether a thread's pod may hold changes that are not saved, and whether a loss of such changes is yet to be told."""

import time
from dataclasses import dataclass, replace

from bot.core.files import Loss
from bot.workspace.kubernetes.contract import Note
from bot.workspace.kubernetes.link import pack, unpack
from bot.workspace.kubernetes.site import SCOPE, Site

GIVE_UP_SECONDS = 600  # for which saves may fail before the pod is deleted all the same
_LOST = "This thread's pod was lost, as happens when it is deleted or its node fails."


@dataclass(frozen=True, slots=True)
class _Entry:
    pod: str = ""  # the one that may hold unsaved changes
    open_since: float = 0
    failing_since: float = 0
    loss: Loss | None = None


class Account:
    """It is on the shelf, so it outlasts the pod and this process."""

    def __init__(self, site: Site, scope: str) -> None:
        self._site = site
        self._scope = scope
        self._entry = _Entry()

    @property
    def pod(self) -> str:
        return self._entry.pod

    @property
    def is_open(self) -> bool:
        return bool(self.pod)

    @property
    def loss(self) -> Loss | None:
        return self._entry.loss

    async def load(self) -> None:
        stored = await self._site.shelf.get(SCOPE, self._scope)
        self._entry = unpack(_Entry, stored) if stored else _Entry()

    async def open(self, pod: str) -> None:
        """Before that pod's first change."""
        if not self.is_open:
            await self._store(replace(self._entry, pod=pod, open_since=time.time()))

    async def settle(self) -> None:
        """All is saved."""
        await self._store(_Entry(loss=self.loss))

    async def write_off(self, why: str = _LOST) -> None:
        if self.is_open:
            saved = await self._site.depot.note(self._scope)
            since = max(self._entry.open_since, unpack(Note, saved).at if saved else 0)
            await self._store(_Entry(loss=self.loss or Loss(why, since)))

    async def gives_up_after(self, failure: Exception) -> bool:
        """Notes that a last save has failed. True if they have for so long that the pod is now written off."""
        since = self._entry.failing_since or time.time()
        if time.time() - since < GIVE_UP_SECONDS:
            await self._store(replace(self._entry, failing_since=since))
            return False
        await self.write_off(f"This thread's pod was deleted, since its files could not be saved. {failure}")
        return True

    async def forget_loss(self) -> None:
        await self._store(replace(self._entry, loss=None))

    async def _store(self, entry: _Entry) -> None:
        if entry == self._entry:
            return
        if entry == _Entry():
            await self._site.shelf.remove(SCOPE, [self._scope])
        else:
            await self._site.shelf.put(SCOPE, self._scope, pack(entry))
        self._entry = entry
