import asyncio
import re
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from bot.config.file import McpServer
from bot.config.secrets import Masker
from bot.core.effects import Effect
from bot.tools import mcp, mcp_connection
from bot.tools.base import ToolError
from bot.tools.mcp import McpServers, tool_name

OURS = (sys.executable, str(Path(__file__).parents[1] / "fakes/mcp_server.py"))


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(mcp, "FIRST_WAIT", 60)
    monkeypatch.setattr(mcp, "LATER_WAIT", 60)


async def plan(servers, tool, /, **arguments):
    return next(each for each in await servers.tools() if each.name == tool).plan(arguments, None)


async def call(servers, tool, /, **arguments):
    return await (await plan(servers, tool, **arguments)).run()


async def death_of(pid):
    async with asyncio.timeout(20):
        try:
            while psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
                await asyncio.sleep(0.02)
        except psutil.NoSuchProcess:
            return


async def test_the_git_server_works_and_only_trusted_hints_open_the_gate(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "notes.txt").touch()
    git = McpServer(command=(sys.executable, "-m", "mcp_server_git"))
    async with McpServers({"git": git, "trusted": git.model_copy(update={"trust_read_only_hints": True})}) as servers:
        plans = [await plan(servers, name) for name in ("git__git_status", "trusted__git_status", "trusted__git_add")]
        assert [each.effect for each in plans] == [Effect.IRREVERSIBLE, Effect.READ, Effect.IRREVERSIBLE]
        assert not any(each.killable for each in plans)
        await call(servers, "git__git_add", repo_path=str(tmp_path), files=["notes.txt"])
        assert "new file:   notes.txt" in (await call(servers, "git__git_status", repo_path=str(tmp_path))).text
        assert (await call(servers, "git__git_status")).failed


async def test_a_server_that_hangs_or_dies_costs_one_call_and_none_is_left_running(monkeypatch):
    monkeypatch.setattr(mcp_connection, "LIST_TIMEOUT", 0.1)
    monkeypatch.setenv("SLACK_BOT_TOKEN", "xoxb-secret")
    async with McpServers({"ours": McpServer(command=OURS, env={"LISTED": "1"}, timeout=2)}) as servers:
        names = (await call(servers, "ours__environment")).text.split()
        assert ("LISTED" in names, "SLACK_BOT_TOKEN" in names) == (True, False)
        pids = [(await call(servers, "ours__pid")).text]
        for tool in ("ours__hang", "ours__die"):
            with pytest.raises(ToolError, match="may have run"):
                await call(servers, tool)
            pids.append((await call(servers, "ours__pid")).text)
    assert len(set(pids)) == 3
    assert not any(psutil.pid_exists(int(pid)) for pid in pids)


async def test_an_http_server_gets_its_headers_and_is_reconnected():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, descriptor = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", listener.fileno()
        async with McpServers({"web": McpServer(url=url, headers={"X-Team": "blue"})}) as servers:
            for _ in range(2):
                with subprocess.Popen([*OURS, str(descriptor)], pass_fds=[descriptor]) as process:
                    try:
                        assert (await call(servers, "web__header", name="x-team")).text == "blue"
                        with pytest.raises(ToolError, match="may have run"):
                            await call(servers, "web__die")
                    finally:
                        process.kill()


async def test_a_server_that_is_down_is_logged_and_tried_again(tmp_path, caplog, monkeypatch):
    program = tmp_path / "late server"
    async with McpServers({"late": McpServer(command=(str(program), OURS[1]))}) as servers:
        assert await servers.tools() == []
        assert re.search("late is down.*not found", caplog.text, re.DOTALL | re.IGNORECASE)
        program.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
        program.chmod(0o755)
        assert await servers.tools() == []
        monkeypatch.setattr(mcp, "RETRY_AFTER", -60)
        assert "late__pid" in [tool.name for tool in await servers.tools()]


@pytest.mark.parametrize("earlier", [0, 1_000_000])
async def test_no_part_of_a_secret_is_logged_where_a_servers_stderr_is_cut(caplog, earlier):
    secret = "QZXJ-KVWQ-ZJXK"
    script = f'printf "%{earlier}s$KEY%$0s" "" end >&2; read -r request'
    failing = {
        f"s{inside}": McpServer(command=("sh", "-c", script, str(500 - inside)), env={"KEY": secret})
        for inside in range(1, len(secret))
    }
    async with McpServers(failing, Masker({"KEY": secret})) as servers:
        assert await servers.tools() == []
    logged = [record.getMessage() for record in caplog.records if "is down" in record.getMessage()]
    assert len(logged) == len(failing)
    assert all(line.endswith(" end") and "K" not in line for line in logged)


async def test_a_server_that_never_starts_holds_nothing_up(monkeypatch):
    monkeypatch.setattr(mcp, "FIRST_WAIT", 0.1)
    async with asyncio.timeout(30), McpServers({"mute": McpServer(command=("sh", "-c", "cat >/dev/null"))}) as servers:
        assert await servers.tools() == []


BOT = """
import asyncio, sys
from bot.config.file import McpServer
from bot.tools.mcp import McpServers

async def main():
    async with McpServers({}) as servers:
        assert await servers.tools() == [] and "mcp" not in sys.modules
    deaf = "echo $$ >$0; exec sleep 100"
    async with McpServers({"deaf": McpServer(command=("sh", "-c", deaf, sys.argv[1]))}):
        await asyncio.sleep(100)

asyncio.run(main())
"""


async def test_a_hung_server_does_not_outlive_a_killed_bot(tmp_path, pytestconfig):
    note = tmp_path / "pid"
    note.touch()
    with subprocess.Popen([sys.executable, "-c", BOT, note], cwd=pytestconfig.rootpath) as bot:
        while not note.read_text() and bot.poll() is None:
            await asyncio.sleep(0.02)
        bot.kill()
    assert note.read_text()
    await death_of(note.read_text())


def test_names_are_valid_and_distinct():
    pairs = [("a", "b__c"), ("a__b", "c"), ("a_", "b"), ("a", "_b"), ("a", "x.y"), ("a", "x_y"), ("a", "x/y")]
    pairs += [("1password", "é"), ("a", "x" * 80), ("a", "x" * 81)]
    names = {tool_name(*pair) for pair in pairs}
    assert len(names) == len(pairs)
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in names)
    assert {"a__b__c", "a__x_y"} < names
