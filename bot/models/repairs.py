"""What to try when a provider refuses a history. Its words are not needed: a repair counts only if it is accepted."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import replace

from bot.core.trimming import Trim, trimmed
from bot.models import compaction
from bot.models.base import Json, Repair, Reply, Request, Summarised
from bot.models.sizes import tokens_in

_IF_LARGE: tuple[Trim, ...] = ("old outputs", "earlier images", "images", "reasoning")
_OTHERWISE: tuple[Trim, ...] = ("reasoning", "earlier images", "images", "old outputs")  # the least loss first


async def repairs(
    request: Request, window: int, *, is_too_long: bool, ask: Callable[[Request], Awaitable[Reply]]
) -> AsyncGenerator[tuple[Repair, Request], None]:
    """Each repair, with the request as it would then be. The last is a summary, which `ask` is used to write."""
    history = request.messages
    size = max(request.counted_tokens, tokens_in(history))
    plain = trimmed(history, "reasoning")  # every trim does this much
    tried: list[list[Json]] = [list(history)]
    for trim in _IF_LARGE if is_too_long or size > window / 2 else _OTHERWISE:
        messages = trimmed(history, trim)
        if messages not in tried and (trim == "reasoning" or messages != plain):
            tried.append(messages)
            yield trim, replace(request, messages=messages, counted_tokens=0)
    if request.pinned and len(history) > 1:
        # The provider may have a smaller window than is known, and then the history's own size is the better guide.
        opening = await compaction.summarise(request, min(window, size), ask)
        yield Summarised(opening), replace(request, messages=[{"role": "user", "content": opening}], counted_tokens=0)
