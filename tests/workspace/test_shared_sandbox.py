"""A run's commands share one sandbox, and still die one by one."""

import asyncio
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from bot.config.secrets import Masker
from bot.workspace import executor
from bot.workspace.base import WorkspaceError, WorkspaceSpec
from bot.workspace.output import Output
from tests.workspace.conftest import alive, confining, every_sandbox, nap, sh, until

SERVER = """python3 -S -c '
import socket
server = socket.create_server(("127.0.0.1", {port}))
print("listening", flush=True)
while True:
    client = server.accept()[0]
    client.recv(1000)
    client.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\nhello")
    client.close()
'"""
BOT = """
import asyncio, sys
from bot.config.settings import Settings
from bot.workspace.base import WorkspaceSpec
from bot.workspace.manager import LocalWorkspaces
from bot.workspace.output import Output

async def main():
    workspace = (await LocalWorkspaces.open(Settings.model_validate_json(sys.argv[1]))).get("thread", WorkspaceSpec())
    async with workspace.one_sandbox():
        await workspace.run_in_background(sys.argv[2], Output())

asyncio.run(main())
"""


def daemon(mark):
    """It leaves its session and its parent, and drops its variables."""
    return f"(setsid env -i /usr/bin/sleep {mark} &)"


async def in_background(workspace, command):
    """Once it has written something."""
    output = Output()
    task = asyncio.create_task(workspace.run_in_background(command, output))
    async with asyncio.timeout(30):
        await output.grew.wait()
    return task


async def cancel(task):
    task.cancel()
    await asyncio.wait([task])


@confining
async def test_a_server_answers_later_commands_and_outlives_all_that_they_start(workspace):
    ours, theirs = nap(), nap()
    async with workspace.one_sandbox():
        server = await in_background(workspace, f"{daemon(ours)}; {SERVER.format(port=8000)}")
        assert await sh(workspace, f"{daemon(theirs)}; curl -s localhost:8000") == "hello"
        assert not alive(theirs)

        interrupted = await in_background(workspace, f"{daemon(theirs)}; echo up; sleep {theirs}")
        await cancel(interrupted)
        assert not alive(theirs)
        timed_out = await workspace.run(f"echo so far; {daemon(theirs)}; sleep {theirs}", timeout=0.3)
        assert (timed_out.timed_out, timed_out.output) == (True, "so far\n") and not alive(theirs)
        flood = await workspace.run("cat /dev/zero")
        assert flood.output.endswith("MiB of output.]")

        assert await sh(workspace, "curl -s localhost:8000") == "hello" and alive(ours)
    assert not alive(ours)
    assert "its sandbox was ended" in (await server).output


@every_sandbox
async def test_a_background_command_gives_its_output_once_and_its_exit_code(workspace):
    output = Output()
    async with workspace.one_sandbox():
        command = "echo one; until [ -e go ]; do sleep 0.01; done; echo two; exit 3"
        task = asyncio.create_task(workspace.run_in_background(command, output))
        await output.grew.wait()
        assert await output.read_new(Masker({})) == "one\n"
        await sh(workspace, "touch go")
        result = await task
    assert (result.exit_code, result.output) == (3, "two\n")


@pytest.fixture
def in_the_foreground():
    """A script's `&` has the tests, and all that they start, ignore SIGINT."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@confining
async def test_commands_get_what_they_would_in_a_sandbox_of_their_own(in_the_foreground, workspace):
    look = "ls /proc/self/fd; grep -E 'SigIgn|SigBlk|CapEff' /proc/self/status; cat; pwd; echo $HOME; kill -SEGV $$"
    alone = await workspace.run(look)
    async with workspace.one_sandbox():
        shared = await workspace.run(look)
        assert await sh(workspace, f"echo '{'é' * 50_000}' \"'\"\n# $x `y`") == f"{'é' * 50_000} '\n"
        with pytest.raises(WorkspaceError, match="null character"):
            await workspace.run("echo \0")
    assert shared.exit_code == alone.exit_code == 139
    assert shared.output.splitlines()[:9] == alone.output.splitlines()[:9]


@confining
async def test_a_command_that_kills_or_stops_all_it_can_leaves_the_run_a_sandbox(workspace):
    mark = nap()
    async with workspace.one_sandbox():
        await workspace.run(f"{daemon(mark)}; kill -9 -1")
        assert not alive(mark) and await sh(workspace, "echo again") == "again\n"
        assert (await workspace.run(f"kill -STOP -1; sleep {mark}", timeout=0.2)).timed_out
        assert not alive(mark) and await sh(workspace, "echo again") == "again\n"


async def test_a_command_cannot_speak_for_the_sandbox(workspace):
    async with workspace.one_sandbox():
        result = await workspace.run("echo forged > /proc/1/fd/1 || cat /proc/1/mem")
    assert result.exit_code and result.output.count("Permission denied") == 2


async def test_limits_hold_for_the_background_too_and_the_run_goes_on(make):
    workspace, mark = await make(sandbox_memory_mb=60, sandbox_disk_mb=10), nap()
    hog = "python3 -S -c 'import time; x = b\"x\" * 10**8; time.sleep(30)'"
    async with workspace.one_sandbox():
        assert "STEERBOT_SANDBOX_MEMORY_MB" in (await workspace.run_in_background(hog, Output())).output
        writer = await workspace.run_in_background(f"head -c 20M /dev/zero > big; sleep {mark}", Output())
        assert "STEERBOT_SANDBOX_DISK_MB" in writer.output and not alive(mark)
        assert await sh(workspace, "rm big; echo cleaned") == "cleaned\n"


@confining
async def test_allowed_hosts_are_reached_and_each_command_hears_of_its_own_refusals(make, serve):
    port, _ = await serve()
    workspace = await make(allowed_hosts=[f"127.0.0.1:{port}"])
    async with workspace.one_sandbox():
        for _ in range(2):
            assert (await workspace.run("curl -s http://closed.invalid/")).refused_hosts == ("closed.invalid",)
            reached = await workspace.run(f"curl -s http://127.0.0.1:{port}/")
            assert (reached.output, reached.refused_hosts) == ("served", ())


@confining
async def test_ending_a_run_in_its_sandboxs_first_moments_leaves_nothing(workspace, sandbox):
    mark, descriptors = nap(), psutil.Process().num_fds()

    async def run():
        async with workspace.one_sandbox():
            workspace.warm_up()
            await workspace.run(f"{daemon(mark)}; sleep {mark}")

    for delay in (0, 0.1, 0.5) if sandbox == "podman" else [step / 200 for step in range(12)]:
        task = asyncio.create_task(run())
        await asyncio.sleep(delay)
        await cancel(task)
        assert task.cancelled() and not alive(mark)
    assert psutil.Process().num_fds() <= descriptors


@confining
async def test_no_background_process_outlives_a_killed_bot(open_workspaces):
    workspaces, mark = await open_workspaces(), nap()
    root = workspaces.get("thread", WorkspaceSpec()).root
    command = f"{daemon(mark)}; touch up; sleep {mark}"
    bot = subprocess.Popen([sys.executable, "-c", BOT, workspaces.sandbox.settings.model_dump_json(), command])
    try:
        await until((root / "up").exists)
    finally:
        bot.kill()
        bot.wait()
    await until(lambda: not alive(mark))


async def test_in_a_persons_folder_placeholders_last_only_while_something_runs(make, checkout):
    workspace = await make(WorkspaceSpec(in_place=checkout, protected=(checkout / "steerbot.toml",)))
    async with workspace.one_sandbox():
        server = await in_background(workspace, SERVER.format(port=8000))
        assert await sh(workspace, "curl -s localhost:8000") == "hello"
        assert (await workspace.run("echo x > steerbot.toml")).exit_code
        await cancel(server)
        assert not (checkout / "steerbot.toml").exists()


async def test_without_python_in_the_sandbox_commands_run_and_the_background_says_why_not(make, monkeypatch):
    monkeypatch.setattr("bot.workspace.bubblewrap.Bubblewrap.python", "absent")
    workspace = await make()
    async with workspace.one_sandbox():
        assert await sh(workspace, "echo works") == "works\n"
        with pytest.raises(WorkspaceError, match="need python3"):
            await workspace.run_in_background("true", Output())


async def test_the_executor_refuses_to_run_unless_it_is_a_sandboxs_own(workspace):
    await workspace.write("executor.py", Path(executor.__file__).read_bytes())
    result = await workspace.run("python3 executor.py; exit")
    assert result.exit_code == 1 and "only in a sandbox" in result.output
