"""What adapters need of the disk: they write a download to it as it arrives, and read an upload from it."""

import asyncio
from collections.abc import AsyncIterable
from pathlib import Path
from typing import BinaryIO

from bot.chat.adapter import Refused
from bot.core.inputs import MAX_INCOMING_BYTES
from bot.core.posts import Upload

SILENCE_SECONDS = 30  # after which a download has stalled
TOO_LARGE = f"The limit is {MAX_INCOMING_BYTES // 2**20} MB a file. Compress or split it."


async def write_chunks(chunks: AsyncIterable[bytes], into: BinaryIO) -> int:
    """Returns how many bytes there were."""
    size = 0
    async for chunk in chunks:
        size += len(chunk)
        if size > MAX_INCOMING_BYTES:
            raise Refused(TOO_LARGE)
        try:
            await asyncio.to_thread(into.write, chunk)
        except OSError as error:  # an adapter would take it for the network's
            raise Refused(f"It cannot be saved: {error.strerror}. Check the data folder's disk.") from None
    return size


async def read_upload(file: Upload) -> bytes:
    try:
        return await asyncio.to_thread(Path(file.path).read_bytes)
    except OSError as error:
        raise Refused(f"The copy of {file.name} cannot be read ({error.strerror}). Ask for it again.") from error
