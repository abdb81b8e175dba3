"""The database's format. Format N is the first N migrations, applied in order; a released one never changes.

Events are JSON kept as text, since PostgreSQL's JSON types refuse some of what people and tools write.
"""

from bot.store.postgres.database import MOVED_ON_CODE, REPLACED_CODE

_LEASES = f"""
    -- The second index makes `epoch` a key, so a takeover waits for each write's lock, and a renewal does not.
    CREATE TABLE leases (
        platform text PRIMARY KEY, epoch bigint NOT NULL, holder text NOT NULL, renewed_at timestamptz NOT NULL,
        seconds float8 NOT NULL DEFAULT 0, address text NOT NULL DEFAULT '', UNIQUE (platform, epoch)
    );

    CREATE FUNCTION fence(platforms text[], epochs bigint[]) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
        FOR i IN 1 .. cardinality(platforms) LOOP
            PERFORM FROM leases WHERE platform = platforms[i] AND epoch = epochs[i] FOR KEY SHARE;
            IF NOT FOUND THEN
                RAISE EXCEPTION USING ERRCODE = '{REPLACED_CODE}', MESSAGE = platforms[i];
            END IF;
        END LOOP;
    END $$;
"""

# A text of any length is found through a hash, since a B-tree refuses one of over 2,700 bytes.
_TABLES = """
    CREATE TABLE threads (
        key text PRIMARY KEY, platform text NOT NULL, id text NOT NULL, channel text NOT NULL, status text NOT NULL,
        touched float8 NOT NULL, deadline float8, topic text, length bigint NOT NULL, last_append bytea NOT NULL
    ) WITH (fillfactor = 70);
    CREATE INDEX threads_by_status ON threads (platform, status, channel);
    CREATE INDEX threads_by_deadline ON threads (platform, deadline) WHERE deadline IS NOT NULL;
    CREATE INDEX threads_by_topic ON threads USING hash (topic) WHERE topic IS NOT NULL;

    CREATE TABLE journal (
        seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, thread text NOT NULL, run text NOT NULL,
        at float8 NOT NULL, kind text NOT NULL, event text NOT NULL, outline text, message text
    );
    CREATE INDEX journal_by_thread ON journal (thread);
    CREATE INDEX journal_by_message ON journal USING hash (message) WHERE message IS NOT NULL;

    CREATE TABLE runs (
        seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, thread text NOT NULL, run text NOT NULL,
        at float8 NOT NULL, person text NOT NULL, name text NOT NULL, model text, outcome text NOT NULL DEFAULT 'live'
    );
    CREATE INDEX runs_by_thread ON runs (thread, run);
    CREATE INDEX runs_by_time ON runs (at);

    CREATE TABLE usage (
        day date, platform text, channel text, person text, model text, name text NOT NULL,
        input_tokens bigint NOT NULL, cached_tokens bigint NOT NULL, output_tokens bigint NOT NULL,
        unpriced_tokens bigint NOT NULL, dollars float8 NOT NULL, PRIMARY KEY (day, platform, channel, person, model)
    );
    CREATE TABLE spend (day date PRIMARY KEY, dollars float8 NOT NULL, unpriced_tokens bigint NOT NULL);
    CREATE FUNCTION day_of(at float8) RETURNS date LANGUAGE sql IMMUTABLE
        RETURN date '1970-01-01' + floor(at / 86400)::integer;

    CREATE TABLE marks (name text PRIMARY KEY, at float8 NOT NULL);
    CREATE TABLE entries (
        key bytea PRIMARY KEY, scope text NOT NULL, name text NOT NULL, value text NOT NULL, at float8 NOT NULL
    );
    CREATE INDEX entries_by_scope ON entries (scope, at);
    CREATE INDEX entries_by_name ON entries USING hash (name);
    CREATE TABLE logins (key text PRIMARY KEY, value text, expires_at float8 NOT NULL, last_swap uuid NOT NULL);
    CREATE TABLE probe (id integer PRIMARY KEY, ballast bytea NOT NULL);

    -- Unlike the built-in `english`, it drops no word as too common.
    CREATE TEXT SEARCH DICTIONARY stems (TEMPLATE = snowball, LANGUAGE = english);
    CREATE TEXT SEARCH CONFIGURATION said (COPY = simple);
    ALTER TEXT SEARCH CONFIGURATION said ALTER MAPPING FOR asciiword WITH stems;
    CREATE TABLE quotes (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, thread text NOT NULL, key text NOT NULL,
        at float8 NOT NULL, author text NOT NULL, message text NOT NULL, text text NOT NULL, place text NOT NULL,
        words tsvector NOT NULL
    );
    CREATE INDEX quotes_by_thread ON quotes (thread);
    CREATE INDEX quotes_by_time ON quotes (at);
    -- With the usual 4 MB of pending words, an unlucky steer would wait for all of them to be sorted in.
    CREATE INDEX quotes_by_word ON quotes USING gin (words) WITH (gin_pending_list_limit = 64);
"""

_APPEND = f"""
    CREATE TYPE new_fact AS (
        person text, name text, model text, outcome text,
        input_tokens bigint, cached_tokens bigint, output_tokens bigint, budget_tokens bigint, dollars float8
    );
    CREATE TYPE new_quote AS (action text, key text, author text, message text, text text, words text);
    CREATE TYPE new_record AS (
        run text, at float8, kind text, event text, outline text, message text, fact new_fact, quote new_quote
    );
    CREATE TYPE new_append AS (
        token bytea, thread text, position bigint, platform text, id text, channel text,
        status text, deadline float8, topic text, touched float8, records new_record[]
    );

    CREATE FUNCTION book(a new_append, r new_record, f new_fact) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
        CASE r.kind
        WHEN 'RunStarted' THEN
            INSERT INTO runs (thread, run, at, person, name) VALUES (a.thread, r.run, r.at, f.person, f.name);
        WHEN 'RunPrepared' THEN
            UPDATE runs SET model = f.model WHERE thread = a.thread AND run = r.run AND model IS NULL;
        WHEN 'RunEnded' THEN
            UPDATE runs SET outcome = f.outcome WHERE thread = a.thread AND run = r.run;
        WHEN 'Spent' THEN
            INSERT INTO spend VALUES (day_of(r.at), coalesce(f.dollars, 0), f.budget_tokens)
                ON CONFLICT (day) DO UPDATE SET dollars = spend.dollars + excluded.dollars,
                    unpriced_tokens = spend.unpriced_tokens + excluded.unpriced_tokens;
            INSERT INTO usage
                SELECT day_of(r.at), a.platform, a.channel, person, coalesce(nullif(f.model, ''), model, ''), name,
                    f.input_tokens, f.cached_tokens, f.output_tokens,
                    CASE WHEN f.dollars IS NULL THEN f.input_tokens + f.output_tokens ELSE 0 END, coalesce(f.dollars, 0)
                FROM runs WHERE thread = a.thread AND run = r.run LIMIT 1
                ON CONFLICT (day, platform, channel, person, model) DO UPDATE
                SET name = excluded.name, input_tokens = usage.input_tokens + excluded.input_tokens,
                    cached_tokens = usage.cached_tokens + excluded.cached_tokens,
                    output_tokens = usage.output_tokens + excluded.output_tokens,
                    unpriced_tokens = usage.unpriced_tokens + excluded.unpriced_tokens,
                    dollars = usage.dollars + excluded.dollars;
        END CASE;
    END $$;

    CREATE FUNCTION change_quote(a new_append, said_at float8, q new_quote) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
        CASE q.action
        WHEN 'add' THEN
            INSERT INTO quotes (thread, key, at, author, message, text, place, words) VALUES (
                a.thread, q.key, said_at, q.author, q.message, q.text, a.platform || ':' || a.channel,
                to_tsvector('said', q.words)
            );
        WHEN 'reword' THEN
            UPDATE quotes SET text = q.text, words = to_tsvector('said', q.words)
                WHERE thread = a.thread AND key = q.key;
        WHEN 'remove' THEN
            DELETE FROM quotes WHERE thread = a.thread AND key = q.key;
        WHEN 'remove message' THEN
            DELETE FROM quotes WHERE thread = a.thread AND message = q.key;
        END CASE;
    END $$;

    -- Any number of transactions in one round trip. One that is here already, by its token, is passed over.
    CREATE FUNCTION append(appends new_append[]) RETURNS void LANGUAGE plpgsql SET plan_cache_mode = auto AS $$
    DECLARE
        a new_append;
        r new_record;
    BEGIN
        FOREACH a IN ARRAY appends LOOP
            IF a.position = 0 THEN
                INSERT INTO threads VALUES (
                    a.thread, a.platform, a.id, a.channel, a.status, (a.records[cardinality(a.records)]).at,
                    a.deadline, a.topic, cardinality(a.records), a.token
                ) ON CONFLICT DO NOTHING;
            ELSE
                UPDATE threads SET status = a.status, deadline = a.deadline, topic = a.topic, last_append = a.token,
                    touched = coalesce(a.touched, touched), length = length + cardinality(a.records)
                    WHERE key = a.thread AND length = a.position;
            END IF;
            IF NOT FOUND THEN
                CONTINUE WHEN EXISTS (SELECT FROM threads WHERE key = a.thread AND last_append = a.token);
                RAISE EXCEPTION USING ERRCODE = '{MOVED_ON_CODE}', MESSAGE = 'the thread has moved on';
            END IF;
            FOREACH r IN ARRAY a.records LOOP
                INSERT INTO journal (thread, run, at, kind, event, outline, message)
                    VALUES (a.thread, r.run, r.at, r.kind, r.event, r.outline, r.message);
                IF r.kind IN ('RunStarted', 'RunPrepared', 'RunEnded', 'Spent') THEN
                    PERFORM book(a, r, r.fact);
                END IF;
                IF (r.quote).action IS NOT NULL THEN
                    PERFORM change_quote(a, r.at, r.quote);
                END IF;
            END LOOP;
        END LOOP;
    END $$;

    CREATE FUNCTION remove_thread(gone text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
        DELETE FROM threads WHERE key = gone;
        DELETE FROM journal WHERE thread = gone;
        DELETE FROM runs WHERE thread = gone;
        DELETE FROM quotes WHERE thread = gone;
        DELETE FROM blobs WHERE owner = gone;
    END $$;
"""

_BLOBS = """
    -- It has no name until its last piece is here. Each new one clears away one that was never finished.
    CREATE TABLE blobs (
        id uuid PRIMARY KEY, owner text COLLATE "C" NOT NULL, name text, size bigint NOT NULL, digest text NOT NULL,
        at timestamptz NOT NULL DEFAULT now(), UNIQUE (owner, name)
    );
    CREATE INDEX blobs_unfinished ON blobs (at) WHERE name IS NULL;
    CREATE TABLE pieces (
        blob uuid REFERENCES blobs ON DELETE CASCADE, number integer, data bytea NOT NULL, PRIMARY KEY (blob, number)
    );
    ALTER TABLE pieces ALTER data SET STORAGE EXTERNAL;

    -- The last piece brings the name. The result is false if another has that name, and is not to be replaced.
    CREATE FUNCTION put_piece(
        its_id uuid, its_owner text, its_size bigint, its_digest text, replaces boolean,
        its_number integer, its_data bytea, its_name text
    ) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
        IF its_name IS NOT NULL THEN
            PERFORM pg_advisory_xact_lock(hashtext(its_owner), hashtext(its_name));
            IF replaces THEN
                DELETE FROM blobs WHERE owner = its_owner AND name = its_name AND id != its_id;
            ELSIF EXISTS (SELECT FROM blobs WHERE owner = its_owner AND name = its_name AND id != its_id) THEN
                DELETE FROM blobs WHERE id = its_id;
                RETURN false;
            END IF;
        END IF;
        IF its_number = 0 THEN
            DELETE FROM blobs WHERE id = (
                SELECT id FROM blobs WHERE name IS NULL AND at < now() - interval '1 day' LIMIT 1 FOR UPDATE SKIP LOCKED
            );
            INSERT INTO blobs VALUES (its_id, its_owner, NULL, its_size, its_digest) ON CONFLICT DO NOTHING;
        END IF;
        INSERT INTO pieces VALUES (its_id, its_number, its_data) ON CONFLICT DO NOTHING;
        UPDATE blobs SET name = its_name WHERE id = its_id AND its_name IS NOT NULL;
        RETURN true;
    END $$;
"""

MIGRATIONS = (_LEASES + _TABLES + _BLOBS + _APPEND,)
