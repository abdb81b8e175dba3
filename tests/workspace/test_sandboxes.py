"""What every sandbox promises."""

import asyncio
import os
import pty
import socket
import subprocess
import sys

import psutil
import pytest

from bot.config.settings import Settings
from bot.core.errors import SetupError
from bot.workspace.base import SEED, WorkspaceError, WorkspaceSpec
from bot.workspace.manager import LocalWorkspaces
from bot.workspace.output import MAX_OUTPUT_BYTES
from tests.workspace.conftest import alive, confining, every_sandbox, nap, sh, until
from tests.workspace.image import IMAGE

BOT = """
import asyncio, sys
from bot.config.settings import Settings
from bot.workspace.manager import LocalWorkspaces
from bot.workspace.base import WorkspaceSpec

async def main():
    workspace = (await LocalWorkspaces.open(Settings.model_validate_json(sys.argv[1]))).get("thread", WorkspaceSpec())
    return await (workspace.run(sys.argv[2]) if sys.argv[2:] else workspace.shell())

sys.exit(asyncio.run(main()))
"""
HOG = "python3 -S -c 'import time; x = b\"x\" * {} * 10**6; time.sleep(20)'"


def tree(mark):
    return f"setsid sh -c 'touch up; sleep {mark}' & sleep {mark}"


@every_sandbox
async def test_a_command_gives_its_code_and_all_of_its_output(workspace):
    result = await workspace.run("echo out; echo err >&2; head -c 5000000 /dev/zero | tr '\\0' x; echo hi > a; exit 3")
    assert (result.exit_code, result.timed_out, len(result.output)) == (3, False, 5_000_008)
    assert "out\n" in result.output and "err\n" in result.output
    assert await workspace.read(f"{workspace.inside}/a", 10) == b"hi\n"


@every_sandbox
async def test_no_process_outlives_its_call_a_timeout_or_a_stop(workspace):
    mark = nap()
    await workspace.run(f"setsid sh -c 'touch up; sleep {mark}' & until [ -e up ]; do sleep 0.01; done; rm up")
    assert not alive(mark)

    task = asyncio.create_task(workspace.run(tree(mark)))
    await until((workspace.root / "up").exists)
    assert alive(mark)
    while not task.done():
        task.cancel()
        await asyncio.sleep(0)
    assert task.cancelled() and not alive(mark)

    assert (await workspace.run(tree(mark), timeout=0.2)).timed_out
    assert not alive(mark)


@every_sandbox
async def test_a_stop_in_the_first_moments_leaves_nothing(workspace, sandbox):
    mark, descriptors = nap(), psutil.Process().num_fds()
    for delay in (0, 0.03, 0.08, 0.3) if sandbox == "podman" else [step / 2000 for step in range(25)]:
        task = asyncio.create_task(workspace.run(tree(mark)))
        await asyncio.sleep(delay)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() and not alive(mark)
    assert psutil.Process().num_fds() <= descriptors


@every_sandbox
async def test_no_process_outlives_a_killed_bot(open_workspaces):
    workspaces, mark = await open_workspaces(), nap()
    workspace = workspaces.get("thread", WorkspaceSpec())
    bot = subprocess.Popen([sys.executable, "-c", BOT, workspaces.sandbox.settings.model_dump_json(), tree(mark)])
    try:
        await until((workspace.root / "up").exists)
    finally:
        bot.kill()
        bot.wait()
    await until(lambda: not alive(mark))


@every_sandbox
async def test_reaping_ends_one_workspaces_processes_and_no_others(open_workspaces):
    workspaces, marks = await open_workspaces(), (nap(), nap())
    first, second = (workspaces.get(key, WorkspaceSpec()) for key in "ab")
    tasks = [asyncio.create_task(each.run(tree(mark))) for each, mark in zip((first, second), marks, strict=True)]
    await until(lambda: (first.root / "up").exists() and (second.root / "up").exists())
    await first.reap()
    await tasks[0]
    assert not alive(marks[0]) and alive(marks[1])
    await workspaces.remove("b")
    await tasks[1]
    assert not alive(marks[1]) and not second.root.parent.exists()


@confining
async def test_a_command_sees_no_secret_and_no_other_file_of_the_host(make, tmp_path, monkeypatch, serve):
    monkeypatch.setenv("SLACK_BOT_TOKEN", "bots-own-secret")
    (tmp_path / "private").write_text("hosts-own-secret")
    workspace = await make(WorkspaceSpec(credentials={"DEPLOY_KEY": "listed 'secret'\n$x"}))
    port, seen = await serve()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "s"))
        look = f"env; cat /proc/*/environ {tmp_path}/private; curl -s http://127.0.0.1:{port}/; "
        look += f"for p in {tmp_path}/s {tmp_path}/data /etc/shadow; do [ -e $p ] && echo SEES $p; done; "
        look += "for p in /usr /etc /; do [ -w $p ] && echo SEES $p; done; grep CapEff /proc/self/status"
        inside = (await workspace.run(f"echo SEES > ~/.planted; {look}")).output
        assert not any(text in inside for text in ("own-secret", "DEPLOY_KEY", "SEES"))
        assert "CapEff:\t0000000000000000" in inside
        assert seen == []
        outside = (await workspace.run(f"cat ~/.planted; {look}", outside=True)).output
    assert "DEPLOY_KEY=listed 'secret'\n$x" in outside and seen == []
    assert "own-secret" not in outside and "SEES" not in outside


@confining
async def test_memory_and_processes_are_limited(make):
    workspace, mark = await make(sandbox_memory_mb=100, sandbox_processes=30), nap()
    assert (await workspace.run("python3 -S -c 'b\"x\" * 10**7'")).exit_code == 0
    assert (await workspace.run(HOG.format(300))).exit_code != 0
    forks = f"sh -c 'i=0; while [ $i -lt 60 ]; do sleep {mark} & i=$((i+1)); done; wait'"
    result = await workspace.run(forks, timeout=20)
    assert result.exit_code != 0 and not result.timed_out and not alive(mark)


@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"])
async def test_memory_is_limited_for_all_processes_together(make):
    workspace = await make(sandbox_memory_mb=100)
    hog = HOG.format(60)
    assert "STEERBOT_SANDBOX_MEMORY_MB" in (await workspace.run(f"{hog} & {hog} & wait")).output


@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"])
async def test_memory_that_is_mapped_and_never_used_does_not_count(make):
    workspace = await make(sandbox_memory_mb=100)
    result = await workspace.run("python3 -S -c 'import mmap; mmap.mmap(-1, 2**30, flags=mmap.MAP_PRIVATE)'")
    assert result.exit_code == 0, result.output


async def test_git_goes_on_without_an_editor(workspace):
    await sh(workspace, "git init -qb main; echo 0 > a; git add a; git commit -qm Begin; git branch fix")
    await sh(workspace, "echo 1 > a; git commit -qam Theirs; git switch -q fix; echo 2 > a; git commit -qam Ours")
    await sh(workspace, "git rebase main || echo 3 > a; git add a; git rebase --continue")
    assert await sh(workspace, "git log --format=%s") == "Ours\nTheirs\nBegin\n"


@pytest.mark.parametrize("sandbox", ["podman"])
async def test_with_dockers_options_files_belong_to_the_bots_user(open_workspaces, tmp_path, monkeypatch):
    """Podman maps users as Docker does, rootless or not."""
    (tmp_path / "docker").write_text('#!/bin/sh\n[ "$1" = rm ] && exec podman "$@" --time=0; exec podman "$@"')
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    workspaces = await LocalWorkspaces.open(Settings(data_dir=tmp_path / "data", sandbox="docker", sandbox_image=IMAGE))
    workspace = workspaces.get("thread", WorkspaceSpec())
    try:
        await sh(workspace, "touch made")
    finally:
        await workspaces.close()
    assert (workspace.root / "made").stat().st_uid == os.getuid()


async def test_endless_output_and_impossible_commands_are_refused(workspace):
    result = await workspace.run("yes")
    assert result.exit_code and result.output.endswith("MiB of output.]") and len(result.output) < MAX_OUTPUT_BYTES + 99
    for command in ("echo \0", "#" * 200_000):
        with pytest.raises(WorkspaceError):
            await workspace.run(command)


@confining
async def test_commands_side_by_side_do_not_end_one_another(workspace):
    slow = asyncio.create_task(workspace.run("touch up; until [ -e go ]; do sleep 0.01; done; cat /tmp/note"))
    await until((workspace.root / "up").exists)
    await workspace.run("echo kept > /tmp/note")
    (workspace.root / "go").touch()
    assert (await slow).output == "kept\n"


@every_sandbox
async def test_a_spawned_process_talks_keeps_its_home_and_dies_with_its_block(workspace, tmp_path, serve):
    (port, _), mark = await serve(), nap()
    (tmp_path / "seed").mkdir()
    (tmp_path / "seed/agent").write_text("mounted\n")
    seed = SEED if workspace.confined else tmp_path / "seed"
    script = f"setsid sleep {mark} & read -r line; echo $line $KEY > ~/login; cat ~/login {seed}/agent; "
    script += f"curl -s http://127.0.0.1:{port}/ >&2; wait"
    options = {"env": {"KEY": "k"}, "hosts": [f"127.0.0.1:{port}"], "seed": tmp_path / "seed"}
    async with workspace.spawn(["sh", "-c", script], **options) as process:
        process.stdin.write(b"hello\n")
        await process.stdin.drain()
        assert await process.stdout.readexactly(16) == b"hello k\nmounted\n"
        assert await process.stderr.readexactly(6) == b"served"
    assert not alive(mark)
    async with workspace.spawn(["sh", "-c", "cat ~/login; exit 4"]) as process:
        assert (await process.stdout.read(), await process.wait()) == (b"hello k\n", 4)
    assert (await workspace.run("cat ~/login")).exit_code == 1


@confining
async def test_the_interactive_shell_has_a_terminal_in_the_sandbox(open_workspaces):
    workspaces = await open_workspaces()
    workspace, (ours, theirs) = workspaces.get("thread", WorkspaceSpec()), pty.openpty()
    arguments = ("-c", BOT, workspaces.sandbox.settings.model_dump_json())
    bot = await asyncio.create_subprocess_exec(sys.executable, *arguments, stdin=theirs, stdout=theirs, stderr=theirs)
    shown = b""
    while b"bash" not in shown and b"workspace" not in shown:
        shown += await asyncio.to_thread(os.read, ours, 1000)
    os.write(ours, b"[ -t 0 ] && pwd > where; exit 7\n")
    assert await bot.wait() == 7
    assert (workspace.root / "where").read_text() == "/workspace\n"
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize("sandbox", ["podman"])
async def test_a_container_stays_warm_under_its_name_until_its_workspace_goes(open_workspaces):
    workspaces = await open_workspaces()
    workspace = workspaces.get("thread", WorkspaceSpec(name=f"named-{nap()}"))

    def container():
        return subprocess.check_output(["podman", "ps", "-aq", f"--filter=name=^{workspace.name}$"])

    await workspace.run("true")
    first = container()
    await workspace.run("exit 1")
    assert first and container() == first
    await workspaces.remove(workspace.name)
    assert not container()


@pytest.mark.parametrize("sandbox", ["podman"])
async def test_containers_are_bounded_and_a_stop_at_any_moment_leaks_none(open_workspaces, tmp_path):
    workspaces = await open_workspaces(max_runs=1)
    first, second = (workspaces.get(key, WorkspaceSpec()) for key in "ab")
    await first.run("true")
    await second.run("true")
    assert not alive(first.name) and alive(second.name)  # each container's monitor bears its name
    for delay in (0.04, 0.08, 0.12):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(first.run("sleep 60", outside=True), delay)
    await until(lambda: not alive(first.name))
    with pytest.raises(SetupError, match="podman pull localhost/absent"):
        await LocalWorkspaces.open(Settings(data_dir=tmp_path, sandbox="podman", sandbox_image="localhost/absent"))


async def test_toolchains_work_read_only_without_their_logins_or_the_rest_of_home(make, tmp_path, monkeypatch):
    home = tmp_path / "home"
    node, tool = home / ".nvm/versions/node/v1", home / ".local/share/uv/tools/lint"
    files = {
        node / "bin/fakenode": f"#!/bin/sh\ncat {node}/lib/node_modules/data",
        node / "lib/node_modules/data": "node works\n",
        tool / "bin/fakelint": f"#!/bin/sh\ncat {tool}/pyvenv.cfg",
        tool / "pyvenv.cfg": "lint works\n",
        home / ".cargo/bin/fakecargo": "#!/bin/sh\necho cargo works",
        **dict.fromkeys((node / "etc/npmrc", tool / "pip.conf", home / ".cargo/credentials.toml"), "secret"),
        **dict.fromkeys((home / ".local/share/keys", home / ".local/bin/.env", home / ".local/bin/bot.env"), "secret"),
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
    (home / ".local/bin/fakelint").symlink_to(tool / "bin/fakelint")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{node}/bin:{home}/.local/bin:{home}/.cargo/bin:{home}:.:/usr/bin")
    workspace = await make(WorkspaceSpec(hidden=(home / ".local/bin/bot.env",)))
    result = await workspace.run(f"fakenode; fakelint; fakecargo; grep -r secret {home}; touch {node}/bin/new 2>&-")
    assert (result.output, result.exit_code) == ("node works\nlint works\ncargo works\n", 1)


async def test_a_sandbox_that_does_not_run_is_not_chosen(tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho No permission to make a namespace; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    chosen = (await LocalWorkspaces.open(Settings(data_dir=tmp_path, sandbox="auto"))).sandbox
    assert not chosen.confined and "No permission" in chosen.finding and "docker: it is not installed" in chosen.finding
    with pytest.raises(SetupError, match="Allow user namespaces"):
        await LocalWorkspaces.open(Settings(data_dir=tmp_path, sandbox="bubblewrap"))
