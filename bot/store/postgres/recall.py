"""The full-text index of what was said, in PostgreSQL.

Words are found and folded here, and only stemmed there. The server's own parser depends on its locale, and would take a
path or an address for one word.
"""

import asyncio
import re
import unicodedata
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from bot.core.events import Event
from bot.core.inputs import ThreadRef
from bot.core.recall import Recalled, index_change
from bot.store.words import A_THREAD, GAP, MAX_QUOTE_WORDS, RANKED, WORD, phrases_in, spaced

_LONGEST_WORD = 200  # characters; the server passes over one of 2 KB
_MOST_INDEXED = 400_000  # bytes of one text's words, which keeps its entry under the server's 1 MB
_MOST_SOUGHT = 1_000  # characters of one phrase
_ACCENTS = re.compile("[\u0300-\u036f]")
_WORDS_BEFORE = 8  # the first match, in a quote
# A phrase weighs more the fewer of the matches have it.
_SEARCH = f"""
    WITH sought AS (SELECT phraseto_tsquery('said', phrase) AS phrase FROM unnest($1::text[]) AS phrase),
    matches AS (
        SELECT id, thread, at, words FROM quotes
        WHERE words @@ $2::text::tsquery AND place = ANY($3) AND thread != ALL($4) ORDER BY at DESC LIMIT {RANKED}
    ), hits AS (
        SELECT id, thread, at,
            ts_rank(words, phrase, 1) * ln(1 + {RANKED}.0 / count(*) OVER (PARTITION BY phrase)) AS score
        FROM matches JOIN sought ON words @@ phrase
    ), best AS (
        SELECT id, sum(score) AS score,
            row_number() OVER (PARTITION BY thread ORDER BY sum(score) DESC, at DESC, id DESC) AS in_its_thread
        FROM hits GROUP BY id, thread, at
    )
    SELECT platform, threads.id, channel, author, at, text
    FROM best JOIN quotes USING (id) JOIN threads ON threads.key = thread
    WHERE in_its_thread <= {A_THREAD} ORDER BY score DESC, at DESC, best.id DESC LIMIT $5
"""
_STEMMED = """
    SELECT phraseto_tsquery('said', phrase)::text, tsvector_to_array(to_tsvector('said', phrase))
    FROM unnest($1::text[]) AS phrase
"""


def change_for(event: Event) -> tuple[str, ...] | None:
    """The fields of the type `new_quote`."""
    change = index_change(event)
    if change is None:
        return None
    words = _folded(change.text).encode()[:_MOST_INDEXED].decode(errors="ignore")
    return change.action, change.key, change.author, change.message, change.text.replace("\0", " "), words


def _folded(text: str) -> str:
    """Its words, in lower case and without accents."""
    text = spaced(text).lower()
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFD", text)))
    return " ".join([word[:_LONGEST_WORD] for word in WORD.findall(text)])


async def search(
    query: Callable[..., Awaitable[list[Any]]],
    words: str,
    here: ThreadRef,
    channels: Sequence[str],
    limit: int,
    without: Sequence[str],
) -> list[Recalled]:
    """What has all the words or, if nothing has, any of them."""
    phrases = [_folded(phrase)[:_MOST_SOUGHT] for phrase in phrases_in(words)]
    stemmed = await query(_STEMMED, phrases)
    sought = [f"({phrase})" for phrase, _ in stemmed if phrase]
    stems = {stem for _, its_stems in stemmed for stem in its_stems}
    places = [f"{here.platform}:{channel}" for channel in channels]
    for joined in dict.fromkeys((" & ".join(sought), " | ".join(sought))) if sought else ():
        if rows := await query(_SEARCH, phrases, joined, places, [here.key, *without], limit):
            return await asyncio.to_thread(_recalled, rows, stems)
    return []


def _recalled(rows: Sequence[Any], stems: set[str]) -> list[Recalled]:
    return [Recalled(ThreadRef(*thread), author, at, _quote(text, stems)) for *thread, author, at, text in rows]


def _quote(text: str, stems: set[str]) -> str:
    """Of a long text, the part that has the most of what was sought."""
    text = spaced(text)
    words = list(WORD.finditer(text))
    first = max(0, min(_best_place(words, stems) - _WORDS_BEFORE, len(words) - MAX_QUOTE_WORDS))
    last = first + MAX_QUOTE_WORDS - 1
    if last < len(words) - 1:
        text = f"{text[: words[last].end()]}…"
    if first:
        text = f"…{text[words[first].start() :]}"
    return text.replace(GAP, "")


def _best_place(words: Sequence[re.Match[str]], stems: set[str]) -> int:
    beginnings = {stem[:-1] if len(stem) > 4 else stem for stem in stems}  # the stem of "happy" is "happi"
    folded = enumerate(_folded(word[0]) for word in words)
    hits = [(place, start) for place, word in folded for start in beginnings if word.startswith(start)]
    reach = MAX_QUOTE_WORDS - _WORDS_BEFORE

    def variety(number: int) -> int:
        return len({start for place, start in hits[number : number + reach] if place < hits[number][0] + reach})

    return hits[max(range(len(hits)), key=variety)][0] if hits else 0
