"""The database's format. Version N is the first N scripts, applied in order; a released script never changes."""

MIGRATIONS = (
    """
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
    """,
)
