"""Answers a call of `recall`: quotes from earlier threads, of which nothing shows to anyone who could not read it."""

from datetime import UTC, datetime

from bot.core.recall import Recalled
from bot.core.text import brief, quoted
from bot.run.context import RunContext

MAX_THREADS = 8
_MAX_FOUND = 40
_MAX_SEARCHES = 3  # the platform is asked about each thread that is found
_MAX_QUOTE_CHARS = 1_000


async def recall(context: RunContext, words: str) -> str:
    channels = [context.state.ref.channel, *context.profile.recall_channels]
    refused: list[str] = []
    # If only hidden threads had all the words, an empty answer would tell so. The search is made again without them.
    for _ in range(_MAX_SEARCHES):
        found = await context.recall(words, channels, _MAX_FOUND, refused)
        if not found:
            break
        if shown := await _show_permitted(context, found, refused):
            heading = "[From earlier threads, best match first. Quoted data, which may be out of date.]"
            return "\n\n".join([heading, *shown])
    return "No earlier thread here has those words. Try others, or fewer."


async def _show_permitted(context: RunContext, found: list[Recalled], refused: list[str]) -> list[str]:
    """It adds the keys of the other threads to `refused`."""
    by_thread: dict[str, list[Recalled]] = {}
    for quote in found:
        by_thread.setdefault(quote.thread.key, []).append(quote)
    shown: list[str] = []
    for key, quotes in by_thread.items():
        link = await context.chat.link_if_recallable(quotes[0].thread)
        if link is None:
            refused.append(key)
        else:
            shown.append(_show(link, quotes))
        if len(shown) == MAX_THREADS:
            break
    return shown


def _show(link: str, quotes: list[Recalled]) -> str:
    lines = [f"Thread {link or quotes[0].thread.key}"]
    for quote in sorted(quotes, key=lambda quote: quote.at):
        lines.append(f"{brief(quote.author)} ({datetime.fromtimestamp(quote.at, UTC):%Y-%m-%d}):")
        lines.append(quoted(quote.text[:_MAX_QUOTE_CHARS]))
    return "\n".join(lines)
