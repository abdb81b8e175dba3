"""What only a database on another machine can do wrong."""

import asyncio
import sys
from math import inf
from urllib.parse import quote

import asyncpg
import pytest
from yarl import URL

from bot.core import events as e
from bot.core.errors import OutcomeUnknown, PositionConflict, RecordRefused, Replaced, SetupError, StoreError
from bot.core.inputs import Person, ThreadRef
from bot.core.state import MAIN, Summary
from bot.store import opening
from bot.store.journal import Append, ValueLost
from bot.store.ledger import Selection
from bot.store.postgres import database, migrating, urls
from bot.store.postgres.logins import PostgresLogins
from bot.store.postgres.schema import MIGRATIONS
from tests.fakes.postgres import PASSWORD, Postgres, sql
from tests.fakes.wire import Wire
from tests.store.conftest import REF, on_postgres, opened
from tests.store.test_protocol import IDLE, NOON, ODD, noise, recalled, said, write

pytestmark = on_postgres

TAKE_OVER = "UPDATE leases SET epoch = epoch + 1, holder = 'another' WHERE platform = 'test'"
WAITING = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


def note(text, position=0, ref=REF):
    return Append(ref, position, [e.Record(NOON, "", e.Remembered((text,)))], IDLE)


async def notes(journal):
    return [record.event.notes[0] for record in await journal.records(REF.key)]


async def working(journal):
    async with asyncio.timeout(30):
        while not await journal.is_working():
            await asyncio.sleep(0.01)


async def until_waiting(url, statements):
    async with asyncio.timeout(30):
        while len(await sql(url, WAITING)) < statements:
            await asyncio.sleep(0.01)


async def as_its_owner(postgres, url, limit=""):
    """The URL for a new user with no other rights."""
    name = url.rpartition("/")[2]
    await sql(url, f"CREATE ROLE {name} LOGIN {limit} PASSWORD '{PASSWORD}'")
    await sql(url, f"ALTER DATABASE {name} OWNER TO {name}")
    return postgres.url(name, user=name)


@pytest.fixture(autouse=True)
def time_to_connect_on_a_busy_machine(monkeypatch):
    monkeypatch.setattr(database, "_PATIENCE_SECONDS", 4)


@pytest.fixture
async def wire(database_url):
    async with Wire(database_url) as wire:
        yield wire


async def test_each_mistake_in_the_url_is_named_and_no_password_shown(postgres, tmp_path):
    wrong = "wr0ng-Pa55"
    mistakes = {
        postgres.url(password=wrong): "refused the user or password",
        postgres.url("missing"): "no database of the name",
        postgres.url().replace("postgresql", "mysql"): "Write it as postgresql://",
        postgres.url(password=f"{wrong}/{wrong}").replace("steerbot", "127.0.0.1"): "percent-encode",
        postgres.url(password=f"{wrong} {wrong}"): "percent-encode",
        postgres.url(host="127.0.0.1:1,,127.0.0.1"): "Write it as postgresql://",
        f"{postgres.url()}?sslmode=surely": "check the options",
        f"{postgres.url()}?sslmode=require": "rejected SSL",
        f"{postgres.url()}?sslmode=verify-full&sslrootcert={tmp_path}/none.pem": "certificate .* is missing",
        f"{postgres.url()}?colour=red": 'parameter "colour"',
        f"{postgres.url()}?default_transaction_read_only=on": "takes no writes",
    }
    for url, words in mistakes.items():
        with pytest.raises((SetupError, StoreError), match=words) as refusal:
            async with opened(tmp_path, url):
                pass
        assert "STEERBOT_DATABASE_URL" in str(refusal.value)
        assert PASSWORD not in str(refusal.value) and wrong not in str(refusal.value)


@pytest.mark.parametrize("password", ["p@ssword", "123/word", "123#word", "p@ss/word"])
def test_no_part_of_a_password_is_taken_for_a_host(password):
    with pytest.raises(SetupError, match="percent-encode"):
        urls.one_for_each_host(f"postgresql://steerbot:{password}@127.0.0.1/steerbot")


async def test_a_url_works_as_people_type_it(postgres, database_url):
    name = database_url.rpartition("/")[2]
    password = "p@ss, w/o:r?d#%é"
    await sql(database_url, f"CREATE ROLE {name} LOGIN PASSWORD '{password}'")
    login = f"postgres://{name}:{quote(password, safe=',')}@"
    over_tcp = [
        f"{login}127.0.0.1:{postgres.port}/{name}?sslmode=disable",
        f'"{database_url}"',
        f"'{database_url}'",
        f"{login}127.0.0.1:1/{name}?port={postgres.port}",
    ]
    through_socket = [
        f"{login}/{name}?host={postgres.folder}&port={postgres.port}",
        f"{login}:{postgres.port}/{name}?host={postgres.folder}",
        f"{login}localhost:{postgres.port}/{name}?host={postgres.folder}",
        f"{login}{quote(str(postgres.folder), safe='')}:{postgres.port}/{name}",
    ]
    for url in over_tcp + through_socket:
        async with database.Database.open(url) as reached:
            where = await reached.query("SELECT current_database(), inet_server_addr() IS NULL")
        assert where == [(name, url in through_socket)], url


async def test_a_database_that_cannot_be_used_says_why_and_is_left_as_it_is(postgres, database_url, tmp_path):
    async def refusal(url):
        with pytest.raises(SetupError) as caught:
            async with opened(tmp_path, url):
                pass
        return str(caught.value)

    async with postgres.database("ENCODING 'LATIN1' TEMPLATE template0") as latin:
        assert "--encoding=UTF8" in await refusal(latin)
    await sql(database_url, "CREATE TABLE entries (of_another_program text)")
    assert '"entries" already exists. Give steerbot an empty database' in await refusal(database_url)
    assert await sql(database_url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == [("entries",)]
    await sql(database_url, "CREATE TABLE steerbot_format AS SELECT 99 AS version")
    assert "has format 99" in await refusal(database_url)


async def test_a_missing_driver_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "find_spec", lambda name: None)
    with pytest.raises(SetupError, match=r"pip install .*\[postgres\]"):
        opened(tmp_path, "postgresql://127.0.0.1/steerbot")


async def test_the_default_set_up_does_not_import_the_driver():
    code = (
        "import sys, bot.app.host, bot.cli.doctor, bot.cli.runs, bot.store.sqlite; sys.exit('asyncpg' in sys.modules)"
    )
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", code)
    assert await process.wait() == 0


async def test_an_owner_without_other_rights_can_use_it(postgres, database_url, tmp_path):
    async with Wire(await as_its_owner(postgres, database_url)) as wire, opened(tmp_path, wire.url) as journal:
        wire.lose_answer("first")
        await journal.append(note("first"))
        assert await notes(journal) == ["first"]


async def test_calls_share_the_one_connection_that_the_server_allows(postgres, database_url, tmp_path):
    async with opened(tmp_path, await as_its_owner(postgres, database_url, "CONNECTION LIMIT 1")) as journal:
        slow = [journal.database.query("SELECT 1 FROM pg_sleep(0.05)") for _ in range(6)]
        assert await asyncio.gather(*slow, journal.append(note("first"))) == [*[[(1,)]] * 6, None]


async def test_processes_that_start_at_once_run_each_migration_once(database_url, tmp_path, monkeypatch):
    later = "CREATE TABLE later AS SELECT 1"
    monkeypatch.setattr(migrating, "MIGRATIONS", (*MIGRATIONS, later))
    monkeypatch.setattr(migrating, "FORMAT", len(MIGRATIONS) + 1)

    async def start(number):
        async with opened(tmp_path, database_url) as journal:
            await journal.append(note("hello", ref=ThreadRef("test", str(number), "c")))

    await asyncio.gather(*map(start, range(4)))
    counts = "SELECT version, (SELECT count(*) FROM threads), (SELECT count(*) FROM later) FROM steerbot_format"
    assert await sql(database_url, counts) == [(len(MIGRATIONS) + 1, 4, 1)]


async def test_a_nul_or_half_a_surrogate_pair_is_kept_in_every_column(journal):
    ref = ThreadRef("test", ODD, ODD)
    began = e.RunStarted("r", Person(ODD, ODD), NOON)
    events = said(f"hello {ODD}", ODD), began, e.Spent(MAIN, 1, 1, 1, 1, model=ODD)
    await write(journal, ref, *events, run="r", summary=Summary("live", None, ODD))
    await journal.put_entries({(ODD, ODD): ODD})
    assert await journal.threads_about(ODD) == [await journal.thread_of("test", ODD)] == [ref]
    assert await journal.runs("", 1, Selection(person=ODD)) == [("r", ref)] and await journal.entries(ODD) == {ODD: ODD}
    assert await recalled(journal, "hello", [ODD]) == [f"hello {ODD}".replace("\0", " ")]
    assert (await journal.load(ref)).state.run.requester.name == ODD


async def test_what_the_server_can_never_store_is_refused_and_fails_no_other_append(journal):
    too_long = note("x", ref=ThreadRef("test", noise(9_000), "c"))
    too_many = Append(ThreadRef("test", "2", "c"), 0, [e.Record(NOON, "", e.Spent(MAIN, 10**30, 1, 1, 1))], IDLE)
    appends = map(journal.append, (too_long, note("fine"), too_many))
    outcomes = await asyncio.gather(*appends, return_exceptions=True)
    assert list(map(type, outcomes)) == [RecordRefused, type(None), RecordRefused]


async def test_entries_are_in_the_same_order_in_any_locale(journal, database_url):
    await sql(database_url, 'ALTER TABLE entries ALTER name TYPE text COLLATE "en-x-icu"')
    await journal.put_entries({("s", name): "" for name in ("b", "a", "C")})
    assert list(await journal.entries("s")) == ["C", "a", "b"]


async def test_a_file_that_is_tried_again_and_again_takes_the_room_of_one(journal, tmp_path):
    upload = await journal.save_upload(REF, "report.md", b"the report")
    for _ in range(3):
        await journal.local_copy(REF, upload)
    assert [path.read_bytes() for path in tmp_path.glob("copies/*/*/*")] == [b"the report"]


@pytest.mark.parametrize("damage", ["UPDATE pieces SET data = 'other' WHERE number = 1", "DELETE FROM pieces"])
async def test_a_damaged_value_is_not_given_out(journal, database_url, damage):
    key = await journal.save_value(REF, bytes(2**20 + 5))
    await sql(database_url, damage)
    with pytest.raises(ValueLost, match="damaged"):
        await journal.value(REF, key)


async def test_an_item_that_is_cut_off_replaces_nothing_and_its_pieces_are_cleared(wire, database_url, tmp_path):
    async with opened(tmp_path, wire.url) as journal:
        await journal.shelf.put("s", "n", b"old")
        wire.lose_answer("cut here", stays_down=True)
        with pytest.raises(StoreError):
            await journal.shelf.put("s", "n", bytes(2**20 - 8) + b"cut here, and more")
        wire.mend()
        await working(journal)
        assert await journal.shelf.get("s", "n") == b"old" and await journal.shelf.sizes("s") == {"n": 3}
        await sql(database_url, "UPDATE blobs SET at = at - interval '2 days'")
        await journal.shelf.put("s", "other", b"")
    assert await sql(database_url, "SELECT count(*) FROM pieces") == [(2,)]


async def test_a_replaced_process_can_write_nothing(journal, database_url):
    writes = [
        lambda: journal.append(note("late", 1)),
        lambda: journal.save_value(REF, b"late"),
        lambda: journal.save_upload(REF, "late", b""),
        lambda: journal.remove(REF),
        lambda: journal.advance_mark("mark", 2),
        lambda: journal.put_entries({("s", "late"): ""}),
        lambda: journal.remove_entry("s", "n"),
        lambda: journal.remove_old_entries("s", max_age=-1),
        lambda: journal.shelf.put("s", "late", b""),
        lambda: journal.shelf.add("s", "late", b""),
        lambda: journal.shelf.remove("s", ["n"]),
        lambda: journal.shelf.clear("s"),
    ]
    tables = ", ".join(f"(SELECT json_agg(t)::text FROM {name} t)" for name in ("journal", "blobs", "marks", "entries"))

    async def try_all():
        for attempt in writes:
            with pytest.raises(Replaced):
                await attempt()

    async with journal.own("test"):
        await journal.append(note("first"))
        await journal.put_entries({("s", "n"): ""})
        await journal.shelf.put("s", "n", b"")
        before = await sql(database_url, f"SELECT {tables}")
        await sql(database_url, TAKE_OVER)
        await try_all()
    await try_all()
    assert await sql(database_url, f"SELECT {tables}") == before


async def test_losing_one_platform_fails_no_append_of_another(journal, database_url):
    async with journal.own("test"), journal.own("other"):
        await sql(database_url, TAKE_OVER)
        both = journal.append(note("late")), journal.append(note("fine", ref=ThreadRef("other", "1", "c")))
        assert list(map(type, await asyncio.gather(*both, return_exceptions=True))) == [Replaced, type(None)]


async def test_a_takeover_waits_for_a_write_in_flight_and_a_renewal_does_not(journal, database_url):
    blocker = await asyncpg.connect(database_url)
    async with journal.own("test"):
        await blocker.execute("BEGIN; LOCK journal")
        writing = journal.append(note("in flight"))
        await until_waiting(database_url, 1)
        await sql(database_url, "UPDATE leases SET renewed_at = now()")
        taking = asyncio.create_task(sql(database_url, TAKE_OVER))
        await until_waiting(database_url, 2)
        await blocker.close()
        await taking
        assert await sql(database_url, "SELECT count(*) FROM journal") == [(1,)]
        await writing


async def test_an_append_whose_answer_is_lost_is_stored_once(wire, tmp_path):
    async with opened(tmp_path, wire.url) as journal:
        wire.lose_answer("first")
        await journal.append(note("first"))
        assert wire.struck.is_set()

        wire.lose_answer("second", stays_down=True)
        with pytest.raises(OutcomeUnknown):
            await journal.append(note("second", 1))
        with pytest.raises(StoreError) as unsent:
            await journal.append(note("third", 2))
        assert not isinstance(unsent.value, OutcomeUnknown) and not await journal.is_working()
        wire.mend()
        await working(journal)
        await journal.append(note("second", 1))
        with pytest.raises(PositionConflict):
            await journal.append(note("another", 1))
        assert await notes(journal) == ["first", "second"]


async def test_another_process_with_the_same_append_gets_a_conflict(journal, tmp_path, database_url):
    await journal.append(note("same"))
    async with opened(tmp_path, database_url) as other:
        with pytest.raises(PositionConflict):
            await other.append(note("same"))


async def test_a_write_that_was_given_up_cannot_arrive_after_a_later_one(wire, database_url, tmp_path):
    async with opened(tmp_path, wire.url) as journal:
        put = "INSERT INTO marks VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET at = $2"
        await journal.database.query(put, "delayed", 1)
        [(session,)] = await journal.database.query("SELECT pg_backend_pid()")
        wire.delay("delayed")
        with pytest.raises(OutcomeUnknown):
            await journal.database.query(put, "delayed", 2, seconds=0.2)
        async with asyncio.timeout(30):
            while not await is_answered(journal.database.query(put, "delayed", 3)):
                pass
        assert await sql(database_url, "SELECT FROM pg_stat_activity WHERE pid = $1", session) == []
        wire.late.set()
        assert await journal.mark("delayed") == 3


async def is_answered(call):
    try:
        await call
    except StoreError:
        return False
    return True


async def test_in_a_silent_partition_every_call_fails_and_closing_ends(wire, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_PATIENCE_SECONDS", 0.05)
    async with opened(tmp_path, wire.url) as journal:
        for _ in range(2):
            wire.go_silent()
            with pytest.raises(OutcomeUnknown, match="did not answer in time"):
                await journal.database.query("SELECT 1", seconds=0.1)
            for call in (journal.load(REF), journal.append(note("unsent")), journal.value(REF, "key")):
                with pytest.raises(StoreError, match="Cannot reach PostgreSQL"):
                    await call
            wire.mend()
            await working(journal)
            assert await notes(journal) == []
        wire.go_silent()


async def test_of_several_hosts_the_one_that_answers_is_used(wire, database_url, tmp_path):
    async with Wire(database_url) as second:
        both = wire.url.replace("@", f"@127.0.0.1:{URL(second.url).port},")
        second.go_silent()
        async with opened(tmp_path, both) as journal:
            second.mend()
            wire.lose_answer("first", stays_down=True)
            await journal.append(note("first"))
            assert wire.struck.is_set() and await notes(journal) == ["first"]


async def test_a_crash_of_the_server_loses_no_append_or_login_though_it_is_set_to_flush_late(tmp_path):
    with await asyncio.to_thread(Postgres(synchronous_commit="off", wal_writer_delay="10s").start) as server:
        async with opened(tmp_path, server.url()) as journal:
            logins = PostgresLogins(journal.database)
            await journal.append(note("before"))
            await logins.swap("wiki", None, "token", inf)
            await asyncio.to_thread(server.kill)
            with pytest.raises(StoreError, match="Cannot reach PostgreSQL"):
                await journal.load(REF)
            await asyncio.to_thread(server.start)
            await working(journal)
            await journal.append(note("after", 1))
            await asyncio.to_thread(server.restart)
            assert await notes(journal) == ["before", "after"] and await logins.get("wiki") == "token"
