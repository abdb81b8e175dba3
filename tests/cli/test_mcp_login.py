import asyncio
import os
import re
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp
import pytest

from bot import SetupError
from bot.app.configuration import Configuration
from bot.app.toolset import own_files
from bot.cli.mcp_check import check_mcp_servers
from bot.cli.mcp_login import login, logout
from bot.tools.base import ToolError
from bot.tools.mcp import McpServers
from bot.tools.mcp_oauth import stored_login
from tests.fakes.mcp_remote import RemoteMcp
from tests.fakes.postgres import sql
from tests.fakes.wire import Wire
from tests.tools.test_mcp import call


@pytest.fixture
async def remote():
    async with RemoteMcp(needs_login=True) as server:
        yield server


@pytest.fixture
def configure(remote, tmp_path, monkeypatch, store_url):
    monkeypatch.chdir(tmp_path)

    def load(more=""):
        Path("steerbot.toml").write_text(f'[mcp.wiki]\nurl = "{remote.url}"\n{more}')
        env = {"STEERBOT_DATA_DIR": str(tmp_path / "data"), "WIKI_APP": "the-apps-own-secret"}
        return Configuration.load(env | ({"STEERBOT_DATABASE_URL": store_url} if store_url else {}))

    return load


@pytest.fixture
def log_in(monkeypatch, capsys):
    async def as_a_person(configuration, *, pastes=False):
        logging_in = asyncio.create_task(login(configuration, "wiki", port=0))
        shown = ""
        while not (address := re.search(r"http\S+/authorize\S+", shown)):
            if logging_in.done():
                return logging_in.result()
            await asyncio.sleep(0.005)
            shown += capsys.readouterr().out
        async with aiohttp.ClientSession() as browser, browser.get(address[0], allow_redirects=not pastes) as page:
            if pastes:
                print(f"http://127.0.0.1/?state=other\n '{page.headers['Location']}' ", file=keys, flush=True)
        return await logging_in

    reading, writing = os.pipe()
    with os.fdopen(reading) as stdin, os.fdopen(writing, "w") as keys:
        monkeypatch.setattr("sys.stdin", stdin)
        yield as_a_person


@pytest.mark.stores("sqlite", "postgres")
async def test_a_login_is_asked_for_used_refreshed_masked_and_renewed_without_a_restart(remote, configure, log_in):
    configuration = configure()
    (check,) = await check_mcp_servers(configuration)
    assert "401" in check.finding and check.fix.endswith("steerbot mcp login wiki")
    assert await log_in(configuration) == 0
    async with McpServers(configuration.file.mcp, files=own_files(configuration)) as servers:
        assert (await call(servers, "wiki__lookup")).text == "lookup ran [secret]"
        remote.access_tokens.clear()
        await asyncio.gather(*(call(servers, "wiki__lookup") for _ in range(3)))
        assert len(remote.access_tokens) == 1 and len(remote.calls) == 4

        remote.access_tokens.clear()
        remote.refresh_tokens.clear()
        with pytest.raises(ToolError, match=r"Not run: .*steerbot mcp login wiki"):
            await call(servers, "wiki__publish")
        assert await log_in(configuration, pastes=True) == 0
        await call(servers, "wiki__publish")
    assert [name for name, _ in remote.calls].count("publish") == 1
    await logout(configuration, "wiki")
    assert not remote.refresh_tokens and (await check_mcp_servers(configuration))[0].fix


async def test_a_server_that_registers_no_apps_says_what_to_set(remote, configure, log_in):
    remote.registers = False
    with pytest.raises(SetupError, match=f'redirect URI http://127.0.0.1(.|\n)*issuer = "{remote.origin}"'):
        await log_in(configure())
    remote.clients["ours"] = "the-apps-own-secret"
    app = f'oauth = {{ issuer = "{remote.origin}", client_id = "ours", client_secret = "${{WIKI_APP}}" }}'
    assert await log_in(configure(app)) == 0
    assert configure(app).mask("the-apps-own-secret") == "[secret]"


async def test_doctor_names_a_refused_header_and_a_missing_program(configure):
    configuration = configure('headers = { authorization = "Bearer old" }\n[mcp.gone]\ncommand = "no-such-program"')
    wiki, gone = await check_mcp_servers(configuration)
    assert "401" in wiki.finding and "headers under [mcp.wiki]" in wiki.fix
    assert "not found" in gone.finding and "command and env under [mcp.gone]" in gone.fix
    for name, why in {"wiki": "Authorization header", "gone": "local server", "x": "servers are: wiki, gone"}.items():
        with pytest.raises(SetupError, match=why):
            await login(configuration, name, port=0)


async def test_a_token_is_masked_after_its_renewal_and_in_a_refusal_to_connect(remote, configure, log_in, caplog):
    configuration = configure()
    await log_in(configuration)
    async with McpServers(configuration.file.mcp, files=own_files(configuration)) as servers:
        remote.answers.clear()
        slow = asyncio.create_task(call(servers, "wiki__lookup"))
        await remote.was_called.wait()
        remote.was_called.clear()
        remote.access_tokens.clear()
        renewing = asyncio.create_task(call(servers, "wiki__lookup"))
        await remote.was_called.wait()
        remote.answers.set()
        assert (await slow).text == (await renewing).text == "lookup ran [secret]"
    remote.is_suspended = True
    (check,) = await check_mcp_servers(configuration)
    assert "account of [secret]" in check.finding and "account of [secret]" in caplog.text


@pytest.mark.stores("postgres")
async def test_a_call_keeps_its_result_though_the_database_goes_while_it_runs(remote, configure, log_in, store_url):
    await log_in(configure())
    async with Wire(store_url) as wire:
        configuration = Configuration.load(configure().env | {"STEERBOT_DATABASE_URL": wire.url})
        async with McpServers(configuration.file.mcp, files=own_files(configuration)) as servers:
            remote.answers.clear()
            calling = asyncio.create_task(call(servers, "wiki__lookup"))
            await remote.was_called.wait()
            wire.lose_answer("tokens", stays_down=True)
            remote.answers.set()
            assert (await calling).text == "lookup ran [secret]" and wire.struck.is_set()


@pytest.mark.stores("postgres")
async def test_a_server_without_a_login_keeps_no_connection_to_the_database(configure, store_url):
    configuration = configure()
    others = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'steerbot'"
    async with AsyncExitStack() as stack, asyncio.timeout(30):
        assert await stored_login(configuration.file.mcp["wiki"], own_files(configuration), stack) is None
        while await sql(store_url, others):
            await asyncio.sleep(0.01)
