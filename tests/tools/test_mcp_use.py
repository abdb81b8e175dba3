"""MCP servers as a team has them: shared by threads, chosen by channel, changing, and kept from the bot's files."""

import asyncio
import os
from contextlib import closing
from pathlib import Path

import pytest

from bot.config.file import McpServer, load_config
from bot.config.settings import load_settings
from bot.core.errors import SetupError
from bot.tools import mcp_connection
from bot.tools.base import ToolError
from bot.tools.mcp import McpServers
from bot.tools.mcp_isolation import Isolation, OwnFiles
from tests.fakes.mcp_remote import RemoteMcp
from tests.tools.test_mcp import OURS, call, patient  # noqa: F401 (a fixture)


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


async def test_a_call_that_times_out_cuts_no_other_and_new_tools_are_picked_up(tmp_path, monkeypatch):
    async with McpServers({"ours": McpServer(command=OURS)}) as servers:
        pid = (await call(servers, "ours__pid")).text
        await call(servers, "ours__enable", name="extra")
        async with asyncio.timeout(20):
            while "ours__extra" not in [tool.name for tool in await servers.tools()]:
                await asyncio.sleep(0.005)

        other = asyncio.create_task(call(servers, "ours__wait_for", path=str(tmp_path / "go")))
        await until((tmp_path / "go.waiting").exists)
        connection = servers._connections["ours"]
        for list_timeout in (20, 0):  # a server that is only slow, then one that seems hung
            assert (await call(servers, "ours__pid")).text == pid
            monkeypatch.setattr(mcp_connection, "LIST_TIMEOUT", list_timeout)
            with monkeypatch.context() as impatient, pytest.raises(ToolError, match="no answer"):
                impatient.setattr(connection, "_timeout", 0.05)
                await call(servers, "ours__wait_for", path=str(tmp_path / "never"))
        assert not connection.takes_calls
        (tmp_path / "go").touch()
        assert (await other).text == "It came"
        await until(connection.task.done)


async def test_a_local_server_sees_neither_env_nor_data_nor_the_bots_process_even_after_a_save(tmp_path):
    env, data, config = (tmp_path / name for name in (".env", "data", "steerbot.toml"))
    data.mkdir()
    for path in (env, data / "journal", tmp_path / "draft"):
        path.write_text("private\n")
    for path in (config, tmp_path / "notes"):
        path.write_text("public\n")
    look = f"cd {tmp_path}; echo changed >steerbot.toml; cat .env data/* notes /proc/{os.getpid()}/root/{env}"
    async with McpServers({"ours": McpServer(command=OURS)}, files=OwnFiles(data, (env,), (config,))) as servers:
        for _ in range(2):
            seen = (await call(servers, "ours__sh", command=look)).text
            assert "public" in seen and "private" not in seen and config.read_text() == "public\n"
            (tmp_path / "draft").write_text("private\n")
            (tmp_path / "draft").replace(env)


def write_anew(env):
    """Most file systems give the new file the old one's inode number, if that is free."""
    env.unlink()
    env.write_text("private\n")


def link_elsewhere(env):
    env.with_name("second").write_text("private\n")
    env.unlink()
    env.symlink_to("second")


@pytest.mark.parametrize("replace", [write_anew, link_elsewhere])
def test_isolation_is_known_to_be_broken_however_env_is_replaced(tmp_path, replace):
    (tmp_path / "first").touch()
    env = tmp_path / ".env"
    env.symlink_to("first") if replace is link_elsewhere else env.touch()
    with closing(Isolation(OwnFiles(tmp_path / "data", (env,)))) as isolation:
        assert isolation.holds()
        replace(env)
        assert not isolation.holds()


def test_a_folder_named_env_is_not_hidden_and_ends_no_server(tmp_path):
    """It is a virtual environment, or the placeholder of a command that works in place."""
    files = OwnFiles(tmp_path / "data", (tmp_path / ".env",))
    with closing(Isolation(files)) as earlier:
        (tmp_path / ".env").mkdir()
        with closing(Isolation(files)) as later:
            assert earlier.holds() and str(tmp_path / ".env") not in later.prefix


async def test_a_run_that_is_stopped_while_it_lists_new_tools_leaves_them_for_the_next():
    async with RemoteMcp() as remote, McpServers({"a": McpServer(url=remote.url)}) as servers:
        await call(servers, "a__enable", text="extra")
        connection = servers._connections["a"]
        listing = asyncio.create_task(connection.refresh_tools())
        await asyncio.sleep(0)
        assert connection._listing.locked()
        listing.cancel()
        assert "a__extra" in [tool.name for tool in await servers.tools()]


async def test_saving_the_settings_ends_a_local_server_only_after_its_call(tmp_path, monkeypatch):
    monkeypatch.setattr("bot.tools.mcp_isolation.WATCH_SECONDS", 0.005)
    for name in ("steerbot.toml", "draft"):
        (tmp_path / name).touch()
    files = OwnFiles(tmp_path / "data", protected=(tmp_path / "steerbot.toml",))
    async with McpServers({"ours": McpServer(command=OURS)}, files=files) as servers:
        running = asyncio.create_task(call(servers, "ours__wait_for", path=str(tmp_path / "go")))
        await until((tmp_path / "go.waiting").exists)
        (tmp_path / "draft").replace(tmp_path / "steerbot.toml")
        connection = servers._connections["ours"]
        await until(lambda: connection._is_retired)
        (tmp_path / "go").touch()
        assert (await running).text == "It came"
        await until(connection.task.done)


async def test_without_bubblewrap_a_local_server_starts_only_if_it_is_trusted(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("shutil.which", lambda name: None)
    server = McpServer(command=("sh", "-c", 'touch "$0"; read -r request', str(tmp_path / "started")))
    for isolate in (True, False):
        async with McpServers({"a": server.model_copy(update={"isolate": isolate})}, files=OwnFiles(tmp_path)) as each:
            await each.tools()
        assert (tmp_path / "started").exists() != isolate
    assert "set isolate = false under [mcp.a]" in caplog.text


async def test_a_channel_has_only_its_servers_and_a_run_gets_a_tool_that_one_adds(bot, chat, model):
    async with RemoteMcp() as remote:
        servers = "".join(f'[mcp.{name}]\nurl = "{remote.url}"\ntrust_read_only_hints = true\n' for name in "ab")
        await bot.start(toml=f'{servers}[defaults]\nmcp = ["a"]\n[channels.{chat.channel}]\nmcp = ["b"]')
        thread, request = await bot.begin()
        assert "b__lookup" in request.tools and "a__lookup" not in request.tools
        request.call("a__lookup")
        request = await model.next()
        assert "no tool named" in request.last
        request.call("b__enable", text="extra")
        request = await model.next()
        assert "b__extra" in request.tools
        request.call("b__extra")
        (await model.next()).say("Done")
        await bot.post(thread, "Done")
        assert [name for name, _ in remote.calls] == ["enable", "extra"]


def test_a_channel_cannot_name_a_server_that_is_not_there(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("steerbot.toml").write_text('[mcp.git]\ncommand = "x"\n[channels.C1]\nmcp = "git, gti"')
    with pytest.raises(SetupError, match=r"channels.C1.mcp: add an \[mcp.gti\]. The file has: git"):
        load_config(load_settings({}), {})
