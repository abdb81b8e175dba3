"""Saves people's files to the workspace."""

import asyncio
import io
from collections.abc import Sequence
from dataclasses import dataclass

from bot.core.errors import SteerbotError
from bot.core.inputs import MAX_FILE_BYTES, Attachment
from bot.core.text import brief
from bot.models.images import image_url
from bot.run.context import RunContext


@dataclass(frozen=True, slots=True)
class Fetched:
    report: str  # for the model: where each file is, or why it is missing
    images: tuple[str, ...]  # data URLs
    failures: str  # for people


async def fetch(context: RunContext, files: Sequence[Attachment]) -> Fetched:
    lines = []
    images = []
    failures = []
    for file in files:
        try:
            async with context.stoppable():
                data = await _download(context, file)
                path = await context.workspace.save(file.name, data)
        except SteerbotError as error:
            failure = f"I could not take {brief(file.name)}. {error}"
            failures.append(failure)
            lines.append(f"[{failure}]")
            continue
        lines.append(f"[Attached: {path}]")
        if image := await asyncio.to_thread(image_url, io.BytesIO(data)):
            images.append(image)
    return Fetched("\n".join(lines), tuple(images), "\n".join(failures))


async def _download(context: RunContext, file: Attachment) -> bytes:
    if file.size > MAX_FILE_BYTES:
        raise SteerbotError(f"The limit is {MAX_FILE_BYTES // 2**20} MB.")
    return await context.chat.download(file)
