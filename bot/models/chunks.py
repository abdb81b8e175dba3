"""Reads a reply's chunks as LiteLLM's parser for that provider gives them, without the wrapper around them.

The wrapper rebuilds every chunk and then the whole reply, for logs that nobody reads, which doubles the cost of a
step. It also drops refusals and content that comes as a list, and makes up a finish reason and a usage if none came.
"""

import asyncio
import re
from collections.abc import AsyncIterable
from types import ModuleType
from typing import Any

from pydantic import BaseModel

from bot.models.assembly import Assembly
from bot.models.failures import broke_off, slip

_CHUNKS_AT_A_TIME = 8  # reading chunks that have already arrived never gives the event loop back by itself
# Finish reasons that LiteLLM turns into "stop", though the reply is not whole.
_FAILURE = re.compile(r"error|abort|insufficient|malformed|unexpected|missing", re.IGNORECASE)


async def read_chunks(litellm: ModuleType, stream: Any, assembly: Assembly) -> None:
    """Closes the stream, whatever happens. Raises `AttemptFailed` or LiteLLM's own errors unless the reply is whole."""
    own_reasons: list[str] = []
    async with stream:
        await stream.fetch_stream()  # for some providers, only this sends the request
        _note_reasons(stream.completion_stream, own_reasons)
        try:
            await _read(stream, assembly)
        except Exception as error:
            origin = {"model": stream.model, "custom_llm_provider": stream.custom_llm_provider}
            raise litellm.exception_type(original_exception=error, **origin) from error
    if assembly.is_oversized:
        assembly.finish_reason = "length"
        return
    reason = assembly.finish_reason or stream.received_finish_reason
    assembly.finish_reason = ""
    if not reason:
        raise broke_off()
    if failure := next(filter(_FAILURE.search, [*own_reasons, reason]), None):
        raise slip(f"could not finish its reply ({failure})")
    assembly.finish_reason = litellm.Choices(finish_reason=reason).finish_reason  # in OpenAI's words


def _note_reasons(source: Any, reasons: list[str]) -> None:
    """Sees each finish reason in the provider's own words, before its parser translates it."""
    if parse := getattr(source, "chunk_parser", None):

        def noting(chunk: Any) -> Any:
            choices = chunk.get("choices") or chunk.get("candidates") if isinstance(chunk, dict) else None
            for choice in choices or ():
                if reason := choice.get("finish_reason") or choice.get("finishReason"):
                    reasons.append(reason)
            return parse(chunk)

        source.chunk_parser = noting


async def _read(stream: Any, assembly: Assembly) -> None:
    source = stream.completion_stream if isinstance(stream.completion_stream, AsyncIterable) else stream
    gives_objects = False
    count = 0
    async for chunk in source:
        if isinstance(chunk, BaseModel):
            gives_objects = True
            assembly.add(chunk)
        # A few parsers give plain data, which only the wrapper can read. The others give it for `[DONE]`, as a finish.
        elif chunk and not gives_objects and (rebuilt := stream.chunk_creator(chunk)):
            assembly.add(rebuilt)
        if assembly.is_oversized:
            return
        count += 1
        if count % _CHUNKS_AT_A_TIME == 0:
            await asyncio.sleep(0)
