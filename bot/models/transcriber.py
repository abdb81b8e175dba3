"""Speech to text, through LiteLLM."""

import asyncio
import io
from typing import BinaryIO

from bot.config.models import ModelOptions
from bot.config.settings import Settings
from bot.models.base import ModelFailed, Transcript
from bot.models.failures import classify
from bot.models.litellm_loader import load_litellm
from bot.models.route import find_route

_MAX_BYTES = 25 * 2**20  # OpenAI's and Groq's limit


class LiteLLMTranscriber:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def transcribe(self, name: str, file: BinaryIO) -> Transcript:
        if file.seek(0, io.SEEK_END) > _MAX_BYTES:
            raise ModelFailed(f"A recording can be transcribed up to {_MAX_BYTES // 2**20} MB.")
        file.seek(0)
        audio = await asyncio.to_thread(file.read)
        litellm = await load_litellm()
        route = await find_route(litellm, self._settings.transcription_model, self._settings, ModelOptions())
        try:
            response = await litellm.atranscription(
                model=route.name,
                file=(name, audio),
                timeout=route.silence,
                api_key=route.access.api_key or None,
                api_base=route.access.api_base or None,
            )
        except Exception as error:
            raise ModelFailed(classify(litellm, error, route).told_of(route.name)) from None
        return Transcript(response.text or "", response.hidden_params.get("response_cost"))
