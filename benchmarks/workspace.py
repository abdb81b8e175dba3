"""Commands, file reads, clones, checkpoints and undo, with the event loop's worst lag during each."""

import asyncio
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.report import Figure
from bot.config.settings import Settings
from bot.tools.base import Scene
from bot.tools.files import read_file
from bot.workspace.base import WorkspaceSpec
from bot.workspace.manager import LocalWorkspaces


async def timed(name, work):
    task, start, lag = asyncio.ensure_future(work), time.perf_counter(), 0.0
    while not task.done():
        before = time.perf_counter()
        await asyncio.wait([task], timeout=0.002)
        lag = max(lag, time.perf_counter() - before - 0.002)
    task.result()
    return [Figure(name, time.perf_counter() - start, "ms"), Figure(f"{name}: lag", lag, "ms")]


async def median(name, work, prepare=None, rounds=30):
    times = []
    for _ in range(rounds):
        arguments = [await prepare()] if prepare else []
        start = time.perf_counter()
        await work(*arguments)
        times.append(time.perf_counter() - start)
    return Figure(name, statistics.median(times), "ms")


def make_project(folder, files):
    rng = random.Random(files)
    for number in range(files):
        path = folder / f"part{number // 1000}/module{number // 50}/file{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"{rng.randbytes(31).hex()}\n" for _ in range(64)))
    git = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@localhost", "-c", "gc.auto=0"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Begin"], ["repack", "-adq", "--window=0"]):
        subprocess.run([*git, *arguments], check=True)


async def small_jobs(workspaces):
    workspace = workspaces.get("small", WorkspaceSpec())
    await workspace.run("head -c 4000 /dev/zero | tr '\\0' x > a")

    async def started():
        (workspace.root / "up").unlink(missing_ok=True)
        task = asyncio.create_task(workspace.run("setsid sleep 60 & touch up; sleep 60"))
        while not ((workspace.root / "up").exists() or task.done()):
            await asyncio.sleep(0.005)
        return task

    async def stop(task):
        task.cancel()
        await asyncio.wait([task])

    many = (workspaces.get(f"thread {number}", WorkspaceSpec()).checkpoint("run") for number in range(200))
    return [
        await median("`read_file`", lambda: read_file.plan({"path": "a"}, Scene(workspace)).run(), rounds=500),
        await median("A command that does nothing", lambda: workspace.run("true")),
        await median("Stop, until the process tree is dead", stop, started),
        *await timed("200 new workspaces, each checkpointed", asyncio.gather(*many)),
    ]


async def large_jobs(workspaces, project, files):
    make_project(project, files)
    workspace = workspaces.get(str(files), WorkspaceSpec(str(project)))
    figures = await timed(f"{files:,} files: clone", workspace.prepare())
    figures += await timed(f"{files:,} files: first checkpoint", workspace.checkpoint("first"))
    await workspace.run("echo changed > part0/module0/file0.txt")
    figures += await timed(f"{files:,} files: checkpoint after one change", workspace.checkpoint("second"))
    figures += await timed(f"{files:,} files: changes", workspace.changes())
    figures += await timed(f"{files:,} files: undo one change", workspace.restore("first", backup="third"))
    await workspace.run("rm -rf part*")
    return figures + await timed(f"{files:,} files: undo deleting all", workspace.restore("first", backup="fourth"))


async def workspace(bench):
    _ballast = b"x" * (300 << 20)  # a command must start as quickly from a process of the bot's size
    with tempfile.TemporaryDirectory() as scratch:
        began = time.perf_counter()
        workspaces = await LocalWorkspaces.open(Settings(data_dir=Path(scratch, "data"), sandbox="bubblewrap"))
        figures = [Figure("Choosing the sandbox", time.perf_counter() - began, "ms")]
        try:
            figures += await small_jobs(workspaces)
            for files in bench.size((5_000, 50_000), (100,)):
                figures += await large_jobs(workspaces, Path(scratch, f"project{files}"), files)
        finally:
            await workspaces.close()
    for figure in figures:
        yield figure
