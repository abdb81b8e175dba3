"""One streamed request to a provider."""

import asyncio
import hashlib
from types import ModuleType

from bot.core.drafts import Delta
from bot.models.assembly import Assembly
from bot.models.base import Json, Reply, Request, Usage
from bot.models.chunks import read_chunks
from bot.models.failures import AttemptFailed, classify, refused
from bot.models.history import to_send
from bot.models.route import Route
from bot.models.schemas import portable
from bot.models.usage import input_estimate, usage_of


async def attempt(litellm: ModuleType, route: Route, request: Request, *, caches: bool) -> Reply:
    """Whatever it may have used without giving a reply goes to `Request.on_extra_usage`, even if it is cancelled."""
    assembly = Assembly(request.on_delta)

    def usage() -> Usage:
        return usage_of(litellm, assembly, request, route, caches=caches)

    try:
        await _receive(litellm, route, request, assembly)
    except (AttemptFailed, asyncio.CancelledError) as ending:
        if assembly.chars or assembly.usage or not isinstance(ending, AttemptFailed) or ending.may_be_billed:
            request.on_extra_usage(usage())
        request.on_delta(Delta("end"))
        raise
    cut_off = assembly.finish_reason == "length"
    return Reply(assembly.message(route.name), usage(), cut_off, is_oversized=assembly.is_oversized)


async def _receive(litellm: ModuleType, route: Route, request: Request, assembly: Assembly) -> None:
    try:
        async with asyncio.timeout(route.longest_call):
            stream = await litellm.acompletion(**_arguments(route, request))
            await read_chunks(litellm, stream, assembly)
    except AttemptFailed:
        raise
    except Exception as error:
        raise classify(litellm, error, route, has_written=assembly.chars > 0) from None
    if assembly.refusal or assembly.finish_reason == "content_filter":
        raise refused(assembly.refusal)


def _arguments(route: Route, request: Request) -> Json:
    dialect = route.dialect
    arguments: Json = {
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
    if dialect.cache_key_in and request.conversation:
        key = hashlib.sha256(request.conversation.encode()).hexdigest()[:32]
        in_header = dialect.cache_key_in == "header"
        arguments |= {"extra_headers": {"x-grok-conv-id": key}} if in_header else {"prompt_cache_key": key}
    if dialect.takes_window:
        arguments["num_ctx"] = route.window
    return arguments | dialect.parameters | dialect.niceties | dict(route.parameters)


def _room_for_reply(route: Route, request: Request) -> int | None:
    """Some providers refuse a limit that would not fit into the window beside the request."""
    if route.output_limit is None:
        return None
    room = route.window - input_estimate(request) * 5 // 4  # it is only an estimate
    return min(route.output_limit, max(room, route.window // 8))
