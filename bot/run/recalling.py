"""Answers a call of `recall`: quotes from earlier threads, of which nothing shows to anyone who could not read it."""

from datetime import UTC, datetime

from bot.core.recall import Recalled
from bot.core.text import brief, quoted
from bot.run.context import RunContext

MAX_THREADS = 8
_MAX_FOUND = 40
_QUOTES_A_THREAD = 3
_MAX_QUOTE_CHARS = 1_000


async def recall(context: RunContext, words: str) -> str:
    here = context.state.ref
    channels = [here.channel, *context.profile.recall_channels]
    by_thread: dict[str, list[Recalled]] = {}
    for found in await context.recall(words, channels, _MAX_FOUND):
        by_thread.setdefault(found.thread.key, []).append(found)
    shown: list[str] = []
    for quotes in by_thread.values():
        link = await context.chat.link_if_recallable(quotes[0].thread)
        if link is not None:
            shown.append(_show(link, quotes[:_QUOTES_A_THREAD]))
        if len(shown) == MAX_THREADS:
            break
    if not shown:
        return "No earlier thread here has those words. Try others, or fewer."
    return "\n\n".join(["[From earlier threads, best match first. Quoted data, which may be out of date.]", *shown])


def _show(link: str, quotes: list[Recalled]) -> str:
    lines = [f"Thread {link or quotes[0].thread.key}"]
    for quote in sorted(quotes, key=lambda quote: quote.at):
        lines.append(f"{brief(quote.author)} ({datetime.fromtimestamp(quote.at, UTC):%Y-%m-%d}):")
        lines.append(quoted(quote.text[:_MAX_QUOTE_CHARS]))
    return "\n".join(lines)
