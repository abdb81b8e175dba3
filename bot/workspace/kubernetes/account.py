"""Whether a thread's pod may hold changes that are not saved, and whether a loss of such changes is yet to be told."""

import time
from dataclasses import dataclass, replace

from bot.core.rules.losses import Loss
from bot.workspace.kubernetes.contract import Note
from bot.workspace.kubernetes.link import pack, unpack
from bot.workspace.kubernetes.site import SCOPE, Site

_WHY = "This thread's pod was lost, as happens when it is deleted or its node fails."


@dataclass(frozen=True, slots=True)
class _Entry:
    open_since: float | None = None
    lost_since: float | None = None


class Account:
    """It is on the shelf, so it outlasts the pod and this process."""

    def __init__(self, site: Site, scope: str) -> None:
        self._site = site
        self._scope = scope
        self._entry = _Entry()

    @property
    def is_open(self) -> bool:
        return self._entry.open_since is not None

    @property
    def loss(self) -> Loss | None:
        return None if self._entry.lost_since is None else Loss(_WHY, self._entry.lost_since)

    async def load(self) -> None:
        stored = await self._site.shelf.get(SCOPE, self._scope)
        self._entry = unpack(_Entry, stored) if stored else _Entry()

    async def open(self) -> None:
        """Before a pod's first change."""
        if not self.is_open:
            await self._store(replace(self._entry, open_since=time.time()))

    async def settle(self) -> None:
        """All is saved."""
        await self._store(replace(self._entry, open_since=None))

    async def write_off(self) -> None:
        """The pod is gone."""
        if self._entry.open_since is not None:
            saved = await self._site.depot.note(self._scope)
            since = max(self._entry.open_since, unpack(Note, saved).at if saved else 0)
            await self._store(_Entry(lost_since=self._entry.lost_since or since))

    async def forget_loss(self) -> None:
        await self._store(replace(self._entry, lost_since=None))

    async def _store(self, entry: _Entry) -> None:
        if entry == self._entry:
            return
        if entry == _Entry():
            await self._site.shelf.remove(SCOPE, [self._scope])
        else:
            await self._site.shelf.put(SCOPE, self._scope, pack(entry))
        self._entry = entry
