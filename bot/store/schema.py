"""The database's format. Format N is the first N migrations, applied in order; a released one never changes."""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bot.store import format_2, format_3, ledger_sql, recall_index


@dataclass(frozen=True, slots=True)
class Migration:
    script: str
    # Given the data folder too. It runs after the script, in the same transaction.
    rewrite_events: Callable[[sqlite3.Connection, Path], None] | None = None


_FORMAT_1 = """
    CREATE TABLE journal (
        seq INTEGER PRIMARY KEY,
        thread TEXT NOT NULL,
        run TEXT NOT NULL,
        at REAL NOT NULL,
        kind TEXT NOT NULL,
        event TEXT NOT NULL,
        message TEXT
    );
    CREATE INDEX journal_by_thread ON journal (thread);
    CREATE INDEX journal_by_message ON journal (message) WHERE message IS NOT NULL;
    CREATE INDEX journal_runs ON journal (run) WHERE kind = 'RunStarted';

    CREATE TABLE threads (
        key TEXT PRIMARY KEY,
        platform TEXT NOT NULL,
        id TEXT NOT NULL,
        channel TEXT NOT NULL,
        status TEXT NOT NULL,
        touched REAL NOT NULL,
        deadline REAL
    ) WITHOUT ROWID;
    CREATE INDEX threads_by_status ON threads (platform, status, channel);
    CREATE INDEX threads_by_deadline ON threads (platform, deadline) WHERE deadline IS NOT NULL;

    CREATE TABLE spend (day TEXT PRIMARY KEY, dollars REAL NOT NULL) WITHOUT ROWID;
    CREATE TABLE marks (name TEXT PRIMARY KEY, at REAL NOT NULL) WITHOUT ROWID;

    -- Writing through this view makes any number of transactions one statement, and so one trip to SQLite's thread.
    CREATE VIEW writes (thread, run, at, kind, event, message, platform, id, channel, status, deadline)
        AS SELECT 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 WHERE 0;
    CREATE TRIGGER write INSTEAD OF INSERT ON writes BEGIN
        INSERT INTO journal (thread, run, at, kind, event, message)
            VALUES (new.thread, new.run, new.at, new.kind, new.event, new.message);
        INSERT INTO threads SELECT new.thread, new.platform, new.id, new.channel, new.status, new.at, new.deadline
            WHERE new.status IS NOT NULL
            ON CONFLICT (key) DO UPDATE
            SET status = excluded.status, touched = excluded.touched, deadline = excluded.deadline;
        INSERT INTO spend SELECT date(new.at, 'unixepoch'), coalesce(json_extract(new.event, '$.cost'), 0)
            WHERE new.kind = 'Spent'
            ON CONFLICT (day) DO UPDATE SET dollars = dollars + excluded.dollars;
    END;
"""

_FORMAT_2 = """
    ALTER TABLE threads ADD COLUMN length INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE threads ADD COLUMN topic TEXT;
    ALTER TABLE spend ADD COLUMN unpriced_tokens INTEGER NOT NULL DEFAULT 0;
    UPDATE threads SET length = (SELECT count(*) FROM journal WHERE thread = threads.key);
    CREATE INDEX threads_by_topic ON threads (topic) WHERE topic IS NOT NULL;

    CREATE TRIGGER remove AFTER DELETE ON threads BEGIN
        DELETE FROM journal WHERE thread = old.key;
    END;

    -- An append's last row also has the columns from `position` on.
    DROP VIEW writes;
    CREATE VIEW writes (
        thread, run, at, kind, event, message, unpriced_tokens,
        position, length, platform, id, channel, status, deadline, topic, touched
    ) AS SELECT 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 WHERE 0;
    CREATE TRIGGER write INSTEAD OF INSERT ON writes BEGIN
        SELECT RAISE(ABORT, 'position')
            WHERE new.position != coalesce((SELECT length FROM threads WHERE key = new.thread), 0);
        INSERT INTO journal (thread, run, at, kind, event, message)
            VALUES (new.thread, new.run, new.at, new.kind, new.event, new.message);
        INSERT INTO threads (key, platform, id, channel, status, touched, deadline, length, topic)
            SELECT new.thread, new.platform, new.id, new.channel, new.status, new.at, new.deadline, new.length,
                new.topic
            WHERE new.position IS NOT NULL
            ON CONFLICT (key) DO UPDATE
            SET status = excluded.status, deadline = excluded.deadline, length = excluded.length,
                topic = excluded.topic, touched = coalesce(new.touched, touched);
        INSERT INTO spend
            SELECT date(new.at, 'unixepoch'), coalesce(json_extract(new.event, '$.cost'), 0), new.unpriced_tokens
            WHERE new.kind = 'Spent'
            ON CONFLICT (day) DO UPDATE
            SET dollars = dollars + excluded.dollars, unpriced_tokens = unpriced_tokens + excluded.unpriced_tokens;
    END;
"""

_FORMAT_3 = """
    -- For each row of the journal whose event is only an outline.
    CREATE TABLE whole_events (seq INTEGER PRIMARY KEY, event TEXT NOT NULL);
    CREATE TRIGGER remove_whole AFTER DELETE ON journal BEGIN
        DELETE FROM whole_events WHERE seq = old.seq;
    END;
    CREATE TABLE probe (id INTEGER PRIMARY KEY, ballast BLOB NOT NULL);
    CREATE TABLE entries (
        scope TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, at REAL NOT NULL, PRIMARY KEY (scope, name)
    );

    -- An append's last row also has the columns from `position` on.
    DROP VIEW writes;
    CREATE VIEW writes (
        thread, run, at, kind, event, outline, message, unpriced_tokens, quote,
        position, length, platform, id, channel, status, deadline, topic, touched
    ) AS SELECT 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 WHERE 0;
    CREATE TRIGGER write INSTEAD OF INSERT ON writes BEGIN
        SELECT RAISE(ABORT, 'position')
            WHERE new.position != coalesce((SELECT length FROM threads WHERE key = new.thread), 0);
        INSERT INTO journal (thread, run, at, kind, event, message)
            VALUES (new.thread, new.run, new.at, new.kind, coalesce(new.outline, new.event), new.message);
        INSERT INTO whole_events SELECT last_insert_rowid(), new.event WHERE new.outline IS NOT NULL;
        INSERT INTO threads (key, platform, id, channel, status, touched, deadline, length, topic)
            SELECT new.thread, new.platform, new.id, new.channel, new.status, new.at, new.deadline, new.length,
                new.topic
            WHERE new.position IS NOT NULL
            ON CONFLICT (key) DO UPDATE
            SET status = excluded.status, deadline = excluded.deadline, length = excluded.length,
                topic = excluded.topic, touched = coalesce(new.touched, touched);
        INSERT INTO spend
            SELECT date(new.at, 'unixepoch'), coalesce(json_extract(new.event, '$.cost'), 0), new.unpriced_tokens
            WHERE new.kind = 'Spent'
            ON CONFLICT (day) DO UPDATE
            SET dollars = dollars + excluded.dollars, unpriced_tokens = unpriced_tokens + excluded.unpriced_tokens;
    END;
"""

MIGRATIONS = (
    Migration(_FORMAT_1),
    Migration(_FORMAT_2, lambda db, _: format_2.rewrite_events(db)),
    Migration(_FORMAT_3 + ledger_sql.SCHEMA + recall_index.SCHEMA, format_3.rewrite_events),
)
