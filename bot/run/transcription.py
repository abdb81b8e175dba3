"""Turns a voice note into text, with the model that the operator has named for that."""

from typing import BinaryIO

from bot.core.errors import SetupError
from bot.core.events import Spent
from bot.core.state import MAIN
from bot.run.context import RunContext


async def transcribe(context: RunContext, name: str, file: BinaryIO) -> str:
    """Its cost counts towards the run's. A `SteerbotError` says, for people, why there is no text."""
    if context.profile.transcriber is None:
        raise SetupError("I cannot listen to voice notes until my operator sets STEERBOT_TRANSCRIPTION_MODEL.")
    began = context.clock.now()
    async with context.stoppable():
        transcript = await context.profile.transcriber.transcribe(name, file)
    seconds = context.clock.now() - began
    await context.record(Spent(MAIN, 0, 0, transcript.cost, seconds, aside=True, model="transcription"))
    return transcript.text
