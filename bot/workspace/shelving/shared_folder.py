"""A folder of the bot's own whose master copy is on the shelf, where other bot processes may change it too."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from bot.workspace.halting import haltable
from bot.workspace.shelving.heads import Head, Heads
from bot.workspace.shelving.listing import Listing
from bot.workspace.shelving.parts import Manifest, Transfer, transferring
from bot.workspace.shelving.reading import Reader
from bot.workspace.shelving.replica import Replica


class SharedFolder:
    """One call at a time. Either raises `Overtaken` or `PartGone` if another process came between: pull again."""

    def __init__(self, heads: Heads, root: Path, *, names: Sequence[str], appended: str = "") -> None:
        """It is made of these files and folders of `root`, and of one file that only grows."""
        self.head = Head()
        self.is_whole = True  # False from when a pull begins to write until one has finished
        self.heads = heads
        self._names = names
        self._appended = appended
        self._replica = Replica(root)
        self.listing: Listing = {}  # of the head
        self._is_unsure = False

    async def pull(self) -> bool:
        """If the shelf has a newer save, that replaces what is here. Returns whether it had one."""
        head = await self.heads.latest()
        if head == self.head and self.is_whole:
            return False
        self.is_whole = False
        update = partial(self._replica.update, head.manifest, tops=self._names, appended=self._appended)
        await transferring(self.heads, update)
        self._note_stored(head)
        self.is_whole = True
        return True

    async def push(self, note: bytes = b"", *, writer: str = "") -> None:
        """Unless nothing differs but times."""
        if self._is_unsure:
            stored = await self.heads.sizes()
            await haltable(lambda _: self._replica.recover(stored))
        self._is_unsure = True
        if manifest := await transferring(self.heads, partial(self._store, note)):
            self._note_stored(await self.heads.follow(self.head, Head(0, writer, manifest, note)))
        self._is_unsure = False

    def _store(self, note: bytes, transfer: Transfer) -> Manifest | None:
        self._replica.look(self._read, transfer)
        if _contents(self._replica.sight.listing) == _contents(self.listing) and note == (self.head.note or b""):
            return None
        return self._replica.store(transfer)

    def _read(self, reader: Reader) -> None:
        for name in self._names:
            reader.read(name)
        if self._appended:
            reader.read_appended(self._appended, (self._replica.root / self._appended).stat().st_size)

    def _note_stored(self, head: Head) -> None:
        self.head = head
        self.listing = dict(self._replica.sight.listing)


def _contents(listing: Listing) -> dict[str, object]:
    return {path: entry.substance for path, entry in listing.items()}
