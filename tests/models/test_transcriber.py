import io

import pytest

from bot.config.settings import Settings
from bot.models.base import ModelFailed
from bot.models.transcriber import LiteLLMTranscriber


def transcriber(server):
    settings = Settings(
        model="openai/gpt-4.1", transcription_model="openai/gpt-4o-transcribe", api_base=server.url, api_key=server.key
    )
    return LiteLLMTranscriber(settings)


async def test_a_recording_becomes_text_with_its_cost(providers):
    usage = {"type": "tokens", "input_tokens": 1_000, "output_tokens": 10, "total_tokens": 1_010}
    usage["input_token_details"] = {"audio_tokens": 1_000, "text_tokens": 0}
    providers["openai"].pages = {"/v1/audio/transcriptions": {"text": "Do not push.", "usage": usage}}
    transcript = await transcriber(providers["openai"]).transcribe("note.ogg", io.BytesIO(b"OggS"))
    assert transcript.text == "Do not push." and 0 < transcript.cost < 0.1


async def test_a_recording_that_is_refused_or_too_large_says_why(providers):
    providers["openai"].pages = {"/v1/audio/transcriptions": 400}
    with pytest.raises(ModelFailed, match="Not now"):
        await transcriber(providers["openai"]).transcribe("note.ogg", io.BytesIO(b"OggS"))
    with pytest.raises(ModelFailed, match="25 MB"):
        await transcriber(providers["openai"]).transcribe("note.ogg", io.BytesIO(bytes(25 * 2**20 + 1)))
