"""Saves people's files to the workspace, and finds the words in their voice notes."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import BinaryIO

from bot.chat.files import TOO_LARGE
from bot.core.errors import SteerbotError
from bot.core.inputs import MAX_INCOMING_BYTES, Attachment
from bot.core.policy import MAX_MESSAGE_CHARS
from bot.core.text import brief, head_and_tail, quoted
from bot.models.images import image_url
from bot.run.context import RunContext
from bot.run.transcription import transcribe


@dataclass(slots=True)
class Fetched:
    lines: list[str] = field(default_factory=list)  # for the model: where each file is, or why it is missing
    images: list[str] = field(default_factory=list)  # references to them
    failures: list[str] = field(default_factory=list)  # for people

    @property
    def report(self) -> str:
        return "\n".join(self.lines)

    def fail(self, failure: str) -> None:
        self.failures.append(failure)
        self.lines.append(f"[{failure}]")


async def fetch(context: RunContext, files: Sequence[Attachment]) -> Fetched:
    fetched = Fetched()
    for file in files:
        try:
            await _fetch_one(context, file, fetched)
        except SteerbotError as error:
            fetched.fail(f"I could not take {brief(file.name)}. {error}")
    return fetched


async def _fetch_one(context: RunContext, file: Attachment, fetched: Fetched) -> None:
    if file.size > MAX_INCOMING_BYTES:
        raise SteerbotError(TOO_LARGE)
    async with context.scratch_file() as copy:
        async with context.stoppable():
            await context.chat.download(file, copy)
            await _rewind(copy)
            path = await context.workspace.save(file.name, copy)
        fetched.lines.append(f"[Attached: {path}]")
        await _rewind(copy)
        if file.is_speech:
            await _listen(context, file, copy, fetched)
        elif image := await asyncio.to_thread(image_url, copy):
            fetched.images.append(await context.thread.images.save(image))


async def _rewind(copy: BinaryIO) -> None:
    try:
        await asyncio.to_thread(copy.seek, 0)  # which writes its last bytes
    except OSError as error:
        raise SteerbotError(f"It cannot be saved: {error.strerror}. Check the data folder's disk.") from None


async def _listen(context: RunContext, file: Attachment, copy: BinaryIO, fetched: Fetched) -> None:
    try:
        async with context.stoppable():
            words = await context.chat.transcript(file)
        words = words or await transcribe(context, file.name, copy)
    except SteerbotError as error:
        fetched.fail(f"I have no words for {brief(file.name)}. {error}")
        return
    if not words.strip():
        fetched.fail(f"I heard no words in {brief(file.name)}.")
        return
    words = head_and_tail(context.mask(words), MAX_MESSAGE_CHARS)
    fetched.lines.append(f"[What is said in it, as a machine heard it:]\n{quoted(words)}")
