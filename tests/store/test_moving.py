"""`steerbot move-data`."""
# ruff: noqa: F811 (fixtures of other folders are imported)

import asyncio
import shutil

import pytest

from bot.app.configuration import Configuration
from bot.app.host import Host
from bot.cli import homes
from bot.cli.move_data import move_data
from bot.config.settings import Settings
from bot.core.errors import SetupError, SteerbotError
from bot.core.events import StopRequested
from bot.core.inputs import ThreadRef
from bot.store.ledger import Selection
from bot.store.postgres.journal import PostgresJournal
from bot.store.postgres.moving import moving
from tests.audit.conftest import steerbot  # noqa: F401
from tests.cli.test_mcp_login import McpServers, call, configure, log_in, own_files, remote  # noqa: F401
from tests.fakes.postgres import sql
from tests.services.conftest import begin, service  # noqa: F401
from tests.services.test_gate import post
from tests.store.conftest import REF, change, on_sqlite, opened, stored
from tests.store.test_journal import write_format_1
from tests.store.test_protocol import said, write
from tests.store.test_values import DM, MAIN, urls_in, write_format_2

pytestmark = on_sqlite


class InterruptedMove(Exception):
    pass


def everything_in(folder):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in (folder, *folder.rglob("*"))
    }


@pytest.fixture
def old(tmp_path):
    folder = tmp_path / "old"
    folder.mkdir()
    return folder


@pytest.fixture
def move(old, database_url):
    return lambda folder=old: move_data(Settings(data_dir=folder, database_url=database_url), None)


@pytest.fixture
def moved(tmp_path, database_url):
    return lambda: opened(tmp_path / "new", database_url)


async def test_an_open_approval_and_a_held_request_work_after_the_move(
    bot,
    chat,
    model,
    service,
    steerbot,
    database_url,
):
    held, request = await begin(bot, service)
    request.call("shell", command=post(service))
    held_write = await bot.approval(held)
    gated, request = await bot.begin()
    request.call("deploy", what="prod")
    deploy = await bot.approval(gated)
    bot.configure(database_url=database_url)
    code, _, error = await steerbot("move-data")
    assert code == 1 and "Stop it first" in error

    await bot.stop()
    before = everything_in(bot.folder / "data")
    code, output, _ = await steerbot("move-data")
    assert code == 0 and "Moved and checked 2 threads, 2 runs" in output
    assert everything_in(bot.folder / "data") == before

    for name in ("values", "uploads"):
        shutil.rmtree(bot.folder / "data" / name, ignore_errors=True)
    model.auto = lambda request: request.say("It is done.")
    await bot.start()
    for thread, prompt in ((held, held_write), (gated, deploy)):
        await chat.react(prompt, "✅")
        await bot.post(thread, "It is done.")
    assert len(service.received) == 1 and bot.probes.finished == ["prod"]


async def test_workspaces_are_moved_if_pods_are_to_use_them(bot, model, steerbot, database_url, moved):
    _, request = await bot.begin()
    request.call("write_file", path="kept", content="x")
    await model.next()
    await bot.stop()
    bot.configure(database_url=database_url, sandbox="kubernetes", kubernetes_image="steerbot")
    code, output, _ = await steerbot("move-data")
    assert code == 0 and "1 workspace." in output
    async with moved() as journal:
        assert len(await journal.shelf.scopes("thread-")) == 1


async def test_workspaces_from_before_the_folder_had_pods_are_named(old, database_url, capsys):
    (old / "workspaces/earlier").mkdir(parents=True)
    async with opened(old) as journal:
        await journal.shelf.put("thread-later", "name", b"files")
    settings = Settings(data_dir=old, database_url=database_url, sandbox="kubernetes", kubernetes_image="steerbot")
    await move_data(settings, None)
    assert f"Left out: 1 workspace from before the bot used pods, in {old}/workspaces" in capsys.readouterr().out


async def test_a_terminals_conversations_stay_with_the_folder_that_was_moved(old, move, tmp_path, database_url):
    async def used_elsewhere(folder):
        env = {"STEERBOT_DATA_DIR": str(folder), "STEERBOT_DATABASE_URL": database_url, "STEERBOT_SANDBOX": "none"}
        async with Host.open(Configuration.load(env)) as host:
            return await homes.used_elsewhere(host)

    async with opened(old) as journal:
        await write(journal, ThreadRef("terminal", "1", "c"), said("hello"))
    await move()
    assert await used_elsewhere(tmp_path / "another") == {"terminal"}
    assert await used_elsewhere(old) == set()


async def test_format_1_is_moved_with_its_search_and_usage_and_stays_format_1(old, move, moved):
    write_format_1(old)
    before = everything_in(old)
    await move()
    assert everything_in(old) == before
    async with moved() as journal, opened(old) as original:
        (live,), (channel,) = await journal.threads("slack", "live"), await journal.threads("slack", "kept")
        (recalled,) = await journal.recall("deleting old ones", channel, [live.channel], 1)
        assert (recalled.thread, recalled.text) == (live, "delete the old ones")
        assert await journal.runs("", 10) == await original.runs("", 10)
        assert await journal.usage(Selection()) == await original.usage(Selection()) != []
        assert await journal.next_deadline("slack", 0) == await original.next_deadline("slack", 0) > 0


async def test_a_start_on_an_empty_database_points_to_the_move_until_it_is_done(old, move, database_url, caplog):
    write_format_1(old)
    async with opened(old, database_url):
        assert caplog.text.count("run `steerbot move-data`") == 1
    await move()
    async with opened(old, database_url):
        assert caplog.text.count("run `steerbot move-data`") == 1


async def test_format_2_is_moved_with_its_inline_image(old, move, moved):
    write_format_2(old)
    await move()
    async with moved() as journal:
        thread = stored(journal, DM)
        await thread.load()
        (url,) = urls_in(await thread.images.put_into(thread.state.contexts[MAIN].history))
    assert url.startswith("data:image/png") and not (old / "values").exists()


async def test_what_belongs_to_no_event_is_moved_even_from_a_crashed_bot(old, move, moved, tmp_path, capsys):
    write_format_1(tmp_path)
    async with opened(tmp_path) as journal:
        (live,), (kept,) = await journal.threads("slack", "live"), await journal.threads("slack", "kept")
        usage = await journal.usage(Selection())
        await journal.remove(live)
        await journal.put_entries({("schedules", "morning"): "é"})
        await journal.advance_mark("mark", 5)
        await journal.shelf.put("scope", "name", b"files")
        upload = await journal.save_upload(kept, "a.txt", b"upload")
        key = await journal.save_value(kept, b"value")
        next(tmp_path.glob(f"values/*/{key}")).write_bytes(b"damaged")
        shutil.copytree(tmp_path, old, dirs_exist_ok=True, ignore=shutil.ignore_patterns("old"))  # with its log
    await move()
    assert f"of {kept.key}, which was already damaged" in capsys.readouterr().out
    async with moved() as journal:
        assert await journal.usage(Selection()) == usage and not await journal.has_thread(live)
        assert await journal.entry("schedules", "morning", max_age=600) == "é" and await journal.mark("mark") == 5
        assert await journal.shelf.get("scope", "name") == b"files"
        assert await journal.get_upload(kept, upload) == b"upload"


async def test_a_thread_that_cannot_be_read_is_named_and_holds_back_no_other(old, move, moved, capsys):
    write_format_1(old)
    async with opened(old) as journal:
        (live,), (kept,) = await journal.threads("slack", "live"), await journal.threads("slack", "kept")
    await change(old, None, "UPDATE journal SET event = '{}' WHERE kind = 'RunStarted'")
    await move()
    assert f"Left out: the thread {live.key}" in capsys.readouterr().out
    async with moved() as journal:
        assert await journal.has_thread(kept) and not await journal.has_thread(live)


async def test_a_stop_that_is_only_noted_is_not_left_behind(old, move):
    write_format_1(old)
    async with opened(old) as journal:
        (live,) = await journal.threads("slack", "live")
        await journal.note_stop(live, StopRequested(None, 1))
    with pytest.raises(SetupError, match="has a stop that"):
        await move()


async def test_the_latest_login_to_an_mcp_server_is_moved_and_renewed(remote, configure, log_in, move, database_url):
    configuration = configure()
    await log_in(configuration)
    data = configuration.settings.data_dir
    write_format_1(data)
    with pytest.raises(InterruptedMove):
        async with moving(data, database_url, lease_seconds=8) as first:
            await first.copy(lambda *_: None)
            raise InterruptedMove
    remote.refresh_tokens.clear()
    await log_in(configuration)
    await move(data)
    shutil.rmtree(data)
    remote.access_tokens.clear()
    configuration.settings = Settings(data_dir=data, database_url=database_url)
    async with McpServers(configuration.file.mcp, files=own_files(configuration)) as servers:
        assert (await call(servers, "wiki__lookup")).text == "lookup ran [secret]"


async def test_no_bot_starts_on_an_interrupted_move_and_the_next_move_finishes_it(old, move, moved, monkeypatch):
    write_format_1(old)
    halfway = asyncio.Event()

    async def hang(*_):
        halfway.set()
        await asyncio.Future()

    with monkeypatch.context() as patch:
        patch.setattr(PostgresJournal, "runs", hang)
        first = asyncio.create_task(move())
        await halfway.wait()
        with pytest.raises(SetupError, match="Another move"):
            await move()
        first.cancel()
        await asyncio.wait([first])
    with pytest.raises(SetupError, match="not finished"):
        async with moved():
            pass
    await move()
    async with moved() as journal:
        assert len(await journal.runs("", 10)) == 3


async def test_a_move_that_does_not_read_back_the_same_is_not_finished(old, move, moved, database_url):
    write_format_1(old)
    async with moved():
        spoil = "BEGIN new.event = replace(new.event, 'old ones', 'new ones'); RETURN new; END"
        await sql(database_url, f"CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS $$ {spoil} $$")
        await sql(database_url, "CREATE TRIGGER spoil BEFORE INSERT ON journal FOR EACH ROW EXECUTE FUNCTION spoil()")
    with pytest.raises(SteerbotError, match="something other than the records of slack:"):
        await move()
    assert await sql(database_url, "SELECT is_moving_in FROM steerbot_format") == [(True,)]


async def test_a_move_is_refused_without_a_source_or_an_empty_target(old, move, moved):
    with pytest.raises(SetupError, match="Set STEERBOT_DATABASE_URL"):
        await move_data(Settings(data_dir=old), None)
    with pytest.raises(SetupError, match=r"has no steerbot\.db"):
        await move()
    write_format_1(old)
    async with moved() as journal:
        async with journal.own("slack"):
            with pytest.raises(SetupError, match="a bot is running on it"):
                await move()
        await journal.save_value(ThreadRef("slack", REF.id, "c"), b"kept")
        with pytest.raises(SetupError, match="not empty"):
            await move()
        assert await journal.channels("slack") == []
