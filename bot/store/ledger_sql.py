"""SQLite's side of `bot.store.ledger`. Usage has a table of its own, since it outlives its threads."""

_BOOK = """
    INSERT INTO usage
        SELECT date(spent.at, 'unixepoch'), threads.platform, threads.channel,
            json_extract(started.event, '$.requester.id'),
            coalesce(
                nullif(json_extract(spent.event, '$.model'), ''),
                (SELECT json_extract(event, '$.model') FROM journal INDEXED BY journal_run_facts
                    WHERE run = spent.run AND kind = 'RunPrepared'),
                ''
            ),
            json_extract(started.event, '$.requester.name'),
            json_extract(spent.event, '$.input_tokens'),
            coalesce(json_extract(spent.event, '$.cached_tokens'), 0),
            json_extract(spent.event, '$.output_tokens'),
            (json_extract(spent.event, '$.cost') IS NULL)
                * (json_extract(spent.event, '$.input_tokens') + json_extract(spent.event, '$.output_tokens')),
            coalesce(json_extract(spent.event, '$.cost'), 0)
        FROM journal AS spent
            JOIN journal AS started INDEXED BY journal_runs ON started.run = spent.run AND started.kind = 'RunStarted'
            JOIN threads ON threads.key = spent.thread
        WHERE {which}
        ON CONFLICT (day, platform, channel, person, model) DO UPDATE
        SET name = excluded.name, input_tokens = input_tokens + excluded.input_tokens,
            cached_tokens = cached_tokens + excluded.cached_tokens,
            output_tokens = output_tokens + excluded.output_tokens,
            unpriced_tokens = unpriced_tokens + excluded.unpriced_tokens, dollars = dollars + excluded.dollars;
"""

# Part of format 3.
SCHEMA = f"""
    CREATE INDEX journal_run_facts ON journal (run, kind) WHERE kind = 'RunPrepared' OR kind = 'RunEnded';
    CREATE TABLE usage (
        day TEXT NOT NULL, platform TEXT NOT NULL, channel TEXT NOT NULL, person TEXT NOT NULL, model TEXT NOT NULL,
        name TEXT NOT NULL, input_tokens INTEGER NOT NULL, cached_tokens INTEGER NOT NULL,
        output_tokens INTEGER NOT NULL, unpriced_tokens INTEGER NOT NULL, dollars REAL NOT NULL,
        PRIMARY KEY (day, platform, channel, person, model)
    ) WITHOUT ROWID;
    {_BOOK.format(which="spent.kind = 'Spent'")}
    CREATE TRIGGER book AFTER INSERT ON journal WHEN new.kind = 'Spent' BEGIN
        {_BOOK.format(which="spent.seq = new.seq")}
    END;
"""

# Both take a `Selection`'s fields first.
_SELECTED = """
    (?1 = '' OR lower(?1) IN (lower(channel), lower(platform || ':' || channel)))
    AND (?2 = '' OR lower(?2) IN (lower({person}), lower({name})))
    AND {at} >= ?3 AND {at} < ?4
"""
_REQUESTER = "json_extract(started.event, '$.requester.{}')"
RUNS = f"""
    SELECT run, platform, id, channel FROM journal AS started INDEXED BY journal_runs JOIN threads ON key = thread
    WHERE kind = 'RunStarted' AND instr(run, ?5) = 1
        AND {_SELECTED.format(person=_REQUESTER.format("id"), name=_REQUESTER.format("name"), at="at")}
        AND (?6 = '' OR ?6 = coalesce(
            (SELECT json_extract(event, '$.outcome') FROM journal INDEXED BY journal_run_facts
                WHERE run = started.run AND kind = 'RunEnded'),
            'live'
        ))
    ORDER BY seq DESC LIMIT ?7
"""
USAGE = f"""
    SELECT day, platform || ':' || channel, person, name, model,
        input_tokens, cached_tokens, output_tokens, unpriced_tokens, dollars
    FROM usage WHERE {_SELECTED.format(person="person", name="name", at="CAST(strftime('%s', day) AS REAL)")}
    ORDER BY day
"""
SPENT_IN_CHANNEL = "SELECT total(dollars) FROM usage WHERE day = date(?, 'unixepoch') AND platform = ? AND channel = ?"
