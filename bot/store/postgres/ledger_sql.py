"""PostgreSQL's side of `bot.store.ledger`."""

# Both take a `Selection`'s fields first.
_SELECTED = """
    ($1 = '' OR lower($1) IN (lower(channel), lower(platform || ':' || channel)))
    AND ($2 = '' OR lower($2) IN (lower(person), lower(name)))
    AND {at} >= $3::float8 AND {at} < $4::float8
"""
RUNS = f"""
    SELECT run, platform, id, channel FROM runs JOIN threads ON key = thread
    WHERE {_SELECTED.format(at="at")} AND starts_with(run, $5) AND $6 IN ('', outcome)
    ORDER BY at DESC, seq DESC LIMIT $7
"""
USAGE = f"""
    SELECT to_char(day, 'YYYY-MM-DD'), platform || ':' || channel, person, name, model,
        input_tokens, cached_tokens, output_tokens, unpriced_tokens, dollars
    FROM usage WHERE {_SELECTED.format(at="extract(epoch FROM day)")}
    ORDER BY day, platform, channel, person, model
"""
SPENT_IN_CHANNEL = """
    SELECT coalesce(sum(dollars), 0) FROM usage WHERE day = day_of($1) AND platform = $2 AND channel = $3
"""
