"""The full-text index of what was said, in SQLite. It changes in the statement that stores or removes the records."""

import json
import sqlite3
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from bot.core.events import Event
from bot.core.inputs import ThreadRef
from bot.core.recall import Recalled, index_change
from bot.store import codec
from bot.store.words import A_THREAD, GAP, MAX_QUOTE_WORDS, RANKED, phrases_in, spaced

_FIELDS = ", ".join(f"json_extract(new.quote, '$[{number}]')" for number in range(6))
SCHEMA = f"""
    CREATE TABLE quotes (
        id INTEGER PRIMARY KEY, thread TEXT NOT NULL, key TEXT NOT NULL, at REAL NOT NULL,
        author TEXT NOT NULL, message TEXT NOT NULL, text TEXT NOT NULL, place TEXT NOT NULL
    );
    CREATE INDEX quotes_by_thread ON quotes (thread);
    CREATE VIRTUAL TABLE quote_words USING fts5 (
        text, place, content = quotes, content_rowid = id, tokenize = 'porter unicode61 remove_diacritics 2'
    );
    CREATE TRIGGER index_quote AFTER INSERT ON quotes BEGIN
        INSERT INTO quote_words (rowid, text, place) VALUES (new.id, new.text, new.place);
    END;
    CREATE TRIGGER unindex_quote AFTER DELETE ON quotes BEGIN
        INSERT INTO quote_words (quote_words, rowid, text, place) VALUES ('delete', old.id, old.text, old.place);
    END;
    CREATE TRIGGER reindex_quote AFTER UPDATE ON quotes BEGIN
        INSERT INTO quote_words (quote_words, rowid, text, place) VALUES ('delete', old.id, old.text, old.place);
        INSERT INTO quote_words (rowid, text, place) VALUES (new.id, new.text, new.place);
    END;
    CREATE TRIGGER remove_quotes AFTER DELETE ON threads BEGIN
        DELETE FROM quotes WHERE thread = old.key;
    END;

    CREATE VIEW quote_changes (thread, at, action, key, author, message, text, place)
        AS SELECT 0, 0, 0, 0, 0, 0, 0, 0 WHERE 0;
    CREATE TRIGGER change_quote INSTEAD OF INSERT ON quote_changes BEGIN
        INSERT INTO quotes (thread, key, at, author, message, text, place)
            SELECT new.thread, new.key, new.at, new.author, new.message, new.text, new.place WHERE new.action = 'add';
        UPDATE quotes SET text = new.text WHERE new.action = 'reword' AND thread = new.thread AND key = new.key;
        DELETE FROM quotes WHERE new.action = 'remove' AND thread = new.thread AND key = new.key;
        DELETE FROM quotes WHERE new.action = 'remove message' AND thread = new.thread AND message = new.key;
    END;
    CREATE TRIGGER write_quote INSTEAD OF INSERT ON writes WHEN new.quote IS NOT NULL BEGIN
        INSERT INTO quote_changes VALUES (new.thread, new.at, {_FIELDS});
    END;
"""
_SEARCH = f"""
    WITH matches AS (
        SELECT rowid AS found, snippet(quote_words, 0, '', '', '…', {MAX_QUOTE_WORDS}) AS quote,
            bm25(quote_words, 1, 0) AS score
        FROM quote_words WHERE quote_words MATCH ?1 AND rowid >= (
            SELECT min(rowid) FROM (
                SELECT rowid FROM quote_words WHERE quote_words MATCH ?1 ORDER BY rowid DESC LIMIT {RANKED}
            )
        )
    )
    SELECT platform, threads.id, channel, author, at, quote FROM (
        SELECT found, quote, score, thread, author, at,
            row_number() OVER (PARTITION BY thread ORDER BY score, found DESC) AS in_its_thread
        FROM matches CROSS JOIN quotes ON quotes.id = found WHERE thread NOT IN (SELECT value FROM json_each(?2))
    ) CROSS JOIN threads ON threads.key = thread
    WHERE in_its_thread <= {A_THREAD} ORDER BY score, found DESC LIMIT ?3
"""
_EARLIER_EVENTS = """
    SELECT platform, id, channel, at, kind, coalesce(whole_events.event, journal.event)
    FROM journal LEFT JOIN whole_events USING (seq) CROSS JOIN threads ON key = thread
    WHERE kind IN ('MessageReceived', 'MessageEdited', 'MessageMoved', 'PostQueued') ORDER BY seq
"""


def change_for(thread: ThreadRef, event: Event) -> list[str] | None:
    """The columns of `quote_changes` from `action` on."""
    change = index_change(event)
    if change is None:
        return None
    text = spaced(change.text).replace("\0", " ")
    return [change.action, change.key, change.author, change.message, text, _place(thread.platform, thread.channel)]


def index_earlier_events(db: sqlite3.Connection) -> None:
    """For a migration. It blocks."""
    for platform, id, channel, at, kind, event in db.execute(_EARLIER_EVENTS):
        thread = ThreadRef(platform, id, channel)
        if change := change_for(thread, codec.decode(kind, event)):
            db.execute("INSERT INTO quote_changes VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (thread.key, at, *change))


async def search(
    query: Callable[..., Awaitable[list[Any]]],
    words: str,
    here: ThreadRef,
    channels: Sequence[str],
    limit: int,
    without: Sequence[str],
) -> list[Recalled]:
    """What has all the words or, if nothing has, any of them."""
    phrases = [json.dumps(it, ensure_ascii=False) for it in phrases_in(words)]
    places = " OR ".join(_place(here.platform, channel) for channel in channels)
    left_out = json.dumps([here.key, *without])
    for joined in dict.fromkeys((" AND ".join(phrases), " OR ".join(phrases))) if phrases else ():
        if rows := await query(_SEARCH, f"place: ({places}) AND text: ({joined})", left_out, limit):
            return [
                Recalled(ThreadRef(*thread), author, at, text.replace(GAP, "")) for *thread, author, at, text in rows
            ]
    return []


def _place(platform: str, channel: str) -> str:
    """One word, which ends in a digit so that it has no stem."""
    return f"p{f'{platform}:{channel}'.encode().hex()}0"
