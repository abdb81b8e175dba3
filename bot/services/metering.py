"""Counts what an external agent's requests to its model use, from the provider's own replies as they pass."""

import json
import re
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

from bot.core.events import Spent
from bot.core.state import MAIN
from bot.models.facts import facts_in, listing_of
from bot.models.litellm_loader import load_litellm
from bot.models.sizes import CHARS_PER_TOKEN
from bot.models.usage import cost_at
from bot.services.messages import Request, StreamedReply

_KEPT_BYTES = 2**15  # of each end of a reply: Anthropic counts the input first, and all count the output last
_USAGE = re.compile(r'(?<!\\)"usage(?:Metadata)?"\s*:\s*(?=\{)')
_MODEL = re.compile(r'(?<!\\)"model(?:Version)?"\s*:\s*"([^"]{1,200})"')
_IS_FREE = re.compile(r".*(count_tokens|:countTokens)")
_STREAM_OVERHEAD = 10  # bytes of a stream for each character of its text


async def metered(request: Request, reply: StreamedReply, on_spent: Callable[[Spent], None]) -> AsyncGenerator[bytes]:
    """The reply's body. One that is cut short is counted too."""
    is_billed = request.method == "POST" and reply.status < 400 and not _IS_FREE.fullmatch(request.path)
    litellm = await load_litellm() if is_billed else None
    head, tail, size = b"", b"", 0
    try:
        async for chunk in reply.body:
            size += len(chunk)
            head += chunk[: _KEPT_BYTES - len(head)]
            tail = (tail + chunk)[-_KEPT_BYTES:]
            yield chunk
    finally:
        if litellm:
            on_spent(_spent(litellm, (head + b"\n" + tail).decode(errors="replace"), len(request.body), size))


def _spent(litellm: ModuleType, ends: str, sent_bytes: int, received_bytes: int) -> Spent:
    counts = _counts_in(ends)

    def count(*names: str) -> int:
        return int(max(counts.get(name, 0) for name in names))

    written = count("cache_creation_input_tokens")
    cached = count("cache_read_input_tokens", "cached_tokens", "cachedContentTokenCount")
    # Only Anthropic leaves what is cached out of the input.
    given = count("input_tokens", "prompt_tokens", "promptTokenCount") + written + count("cache_read_input_tokens")
    made = count("output_tokens", "completion_tokens", "candidatesTokenCount") + count("thoughtsTokenCount")
    is_true = cached + written <= given <= sent_bytes + _KEPT_BYTES and 0 < made <= received_bytes + 200_000
    if not is_true:
        given, cached, written = sent_bytes // CHARS_PER_TOKEN, 0, 0
        made = received_bytes // (CHARS_PER_TOKEN * _STREAM_OVERHEAD)
    cost = counts.get("cost") if is_true else None
    if not cost and (model := _MODEL.search(ends)):
        price = facts_in(listing_of(litellm, model[1], f"gemini/{model[1]}", f"openrouter/{model[1]}")).price
        fresh = given - cached - written
        cost = cost_at(price, fresh=fresh, cached=cached, written=written, out=made) if price else None
    return Spent(MAIN, given, made, cost or None, seconds=0, cached_tokens=cached, aside=True, estimated=not is_true)


def _counts_in(text: str) -> dict[str, float]:
    """The largest value under each name, at any depth, since a stream repeats its running totals."""
    counts: dict[str, float] = {}

    def note(pairs: list[tuple[str, Any]]) -> None:
        for name, value in pairs:
            if isinstance(value, int | float) and 0 <= value < 10**9:
                counts[name] = max(value, counts.get(name, 0))

    decoder = json.JSONDecoder(object_pairs_hook=note)
    for match in _USAGE.finditer(text):
        with suppress(ValueError, RecursionError):
            decoder.raw_decode(text, match.end())
    return counts
