"""One streamed request to a provider."""

import asyncio
import hashlib
from types import ModuleType
from typing import Any

from bot.core.drafts import Delta
from bot.models.assembly import Assembly
from bot.models.base import Json, Reply, Request
from bot.models.chat_chunks import MendedChunks
from bot.models.failures import AttemptFailed, broke_off, classify, refused
from bot.models.history import to_send
from bot.models.route import Route
from bot.models.schemas import portable
from bot.models.usage import Exchange, input_estimate, usage_of

_CHUNKS_AT_A_TIME = 8  # reading chunks that have already arrived never gives the event loop back by itself


async def attempt(litellm: ModuleType, route: Route, request: Request, *, caches: bool) -> Reply:
    """Whatever it may have used without giving a reply goes to `Request.on_extra_usage`, even if it is cancelled."""
    assembly = Assembly(request.on_delta)
    stream: Any = None
    mended: MendedChunks | None = None

    def exchange(*, is_whole: bool) -> Exchange:
        reported = stream and stream.final_usage()
        # LiteLLM's last chunk adds the cost, but also makes up a usage if the provider gave none.
        return Exchange(reported and (assembly.usage or reported), assembly.chars, is_whole)

    try:
        try:
            async with asyncio.timeout(route.longest_call):
                stream = await litellm.acompletion(**_arguments(route, request))
                if route.dialect.is_chat_format:
                    stream.completion_stream = mended = MendedChunks(stream.completion_stream)
                await _read(stream, assembly)
        except Exception as error:
            raise classify(litellm, error, route, has_written=assembly.chars > 0) from None
        # LiteLLM ends a stream that merely stopped coming as if the model had finished.
        if not (stream.received_finish_reason or stream.intermittent_finish_reason):
            raise broke_off()
        refusal = mended.refusal if mended else ""
        if refusal or assembly.finish_reason == "content_filter":
            raise refused(refusal)
    except (AttemptFailed, asyncio.CancelledError) as ending:
        so_far = exchange(is_whole=bool(assembly.finish_reason))
        if so_far.chars_received or so_far.reported or not isinstance(ending, AttemptFailed) or ending.may_be_billed:
            request.on_extra_usage(usage_of(so_far, request, route, caches=caches))
        request.on_delta(Delta("end"))
        raise
    usage = usage_of(exchange(is_whole=True), request, route, caches=caches)
    return Reply(assembly.message(route.name), usage, cut_off=assembly.finish_reason == "length")


async def _read(stream: Any, assembly: Assembly) -> None:
    async with stream:
        count = 0
        async for chunk in stream:
            assembly.add(chunk)
            count += 1
            if count % _CHUNKS_AT_A_TIME == 0:
                await asyncio.sleep(0)


def _arguments(route: Route, request: Request) -> Json:
    dialect = route.dialect
    arguments = {
        "model": route.name,
        "messages": to_send(request.system, request.messages, route),
        "tools": portable(request.tools, strict_by_default=dialect.is_strict_by_default) or None,
        "max_tokens": _room_for_reply(route, request),
        "stream": True,
        "stream_options": {"include_usage": True},
        "timeout": route.silence,  # for each read, so a provider's keep-alive counts
        "max_retries": 0,  # OpenAI's SDK would retry inside each of our attempts
        "api_key": route.access.api_key or None,
        "api_base": route.access.api_base or None,
    }
    if dialect.takes_cache_key and request.conversation:
        arguments["prompt_cache_key"] = hashlib.sha256(request.conversation.encode()).hexdigest()[:32]
    if dialect.takes_window:
        arguments["num_ctx"] = route.window
    return arguments | dialect.parameters | dialect.niceties | dict(route.parameters)


def _room_for_reply(route: Route, request: Request) -> int | None:
    """Some providers refuse a limit that would not fit into the window beside the request."""
    if route.output_limit is None:
        return None
    room = route.window - max(input_estimate(request), request.counted_tokens)
    return min(route.output_limit, max(room, route.window // 8))
