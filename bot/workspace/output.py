"""What a command has written so far."""

import asyncio
import codecs

from bot.concurrency import in_own_thread
from bot.config.secrets import Masker
from bot.core.masking import Mask
from bot.core.screen import as_shown
from bot.workspace import cuts
from bot.workspace.cuts import MAX_SECRET_BYTES

MAX_OUTPUT_BYTES = 32 * 2**20
_INLINE_BYTES = 2**16  # more than this is masked off the event loop
_INLINE_REDRAWN_CHARS = 2**12


async def on_a_screen(output: str, mask: Mask) -> str:
    """Masked before, since a redraw can cover half a secret, and after, since colours can stand inside one."""

    def show() -> str:
        return mask(as_shown(mask(output)))

    return show() if len(output) < _INLINE_REDRAWN_CHARS else await in_own_thread(show)


class Output:
    """It holds what has not been read. A command that fills it is killed."""

    def __init__(self, limit: int = MAX_OUTPUT_BYTES) -> None:
        self.began = asyncio.Event()  # the command is running
        self.grew = asyncio.Event()  # since it was last read
        self._limit = limit
        self._data = bytearray()
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._held = ""  # an end that may be the beginning of a secret
        self._reading = asyncio.Lock()

    @property
    def unread_bytes(self) -> int:
        return len(self._data)

    @property
    def is_full(self) -> bool:
        return self.unread_bytes > self._limit

    @property
    def kill_reason(self) -> str:
        return f"it wrote more than {self._limit >> 20} MiB of output"

    def add(self, chunk: bytes) -> None:
        if not self.is_full:
            self._data += chunk
            self.grew.set()

    async def read_new(self, masker: Masker) -> str:
        """Of a command that may write more, or was killed at any point. Do not cancel it."""
        async with self._reading:
            self.grew.clear()
            if self.is_full:
                return ""
            text = self._held + self._decoder.decode(self._data)
            self._data = bytearray()
            is_short = len(text) < _INLINE_BYTES
            safe, self._held = masker.split(text) if is_short else await in_own_thread(lambda: masker.split(text))
            return safe

    async def rest(self, mask: Mask) -> str:
        """Once the command has ended: all that has not been read. Whole secrets are left for the caller to mask."""
        async with self._reading:
            if not self.is_full:
                text = self._held + self._decoder.decode(self._data, final=True)
                self._held, self._data = "", bytearray()
                return text
            # The kill may have come in the middle of a secret, so the cut is made earlier, where what follows is known.
            length = self._limit - MAX_SECRET_BYTES
            data = self._held.encode() + self._data
            return await in_own_thread(lambda: cuts.decode_head(data, length, mask))
