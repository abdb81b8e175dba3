"""Commands, file reads, projects, checkpoints and undo, with the event loop's worst lag during each."""

import asyncio
import os
import random
import statistics
import subprocess
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.bots import expect, poll
from benchmarks.report import Figure
from bot.config.settings import Settings
from bot.tools.base import Scene
from bot.tools.files import read_file
from bot.workspace.base import WorkspaceSpec
from bot.workspace.manager import LocalWorkspaces
from tests.workspace.conftest import disk_use

PROJECT_BYTES = 200 * 10**6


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
    """About 200 MB in all, or 10 kB a file if that is less. In git it shrinks to a third."""
    rng = random.Random(files)
    for number in range(files):
        path = folder / f"part{number // 1000}/module{number // 50}/file{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = min(160, PROJECT_BYTES // files // 63)
        path.write_text("".join(f"{rng.randbytes(31).hex()}\n" * 2 for _ in range(lines // 2)))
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


async def has_spares(data):
    await poll(lambda: len(list(data.glob("projects/*/spare-[12]"))) == 2)


async def large_jobs(workspaces, project, name):
    workspace = workspaces.get(name, WorkspaceSpec(str(project)))
    figures = await timed(f"{name}: preparing the project", workspace.prepare())
    figures += await timed(f"{name}: a copy and its first checkpoint", workspace.checkpoint("first"))
    await workspace.run("echo changed > part0/module0/file0.txt; git commit -qam Change")
    await has_spares(project.parent / "data")
    figures += await timed(f"{name}: checkpoint after one change", workspace.checkpoint("second"))
    figures += await timed(f"{name}: changes", workspace.changes())
    figures.append(Figure(f"{name}: disk, working", disk_use(workspace.root.parent), "MB", limit=240 * 2**20))
    figures += await timed(f"{name}: folding", workspaces.fold(name))
    figures.append(Figure(f"{name}: disk, idle", disk_use(workspace.root.parent), "MB", limit=5 * 2**20))
    figures += await timed(f"{name}: unfolding", workspace.exists("."))
    figures += await timed(f"{name}: undo one change", workspace.restore("first", backup="third"))
    await workspace.run("rm -rf part*")
    return figures + await timed(f"{name}: undo deleting all", workspace.restore("first", backup="fourth"))


async def first_edit(bot):
    """The seconds from a mention to the first request, and to the request that reports an edit."""
    began = time.perf_counter()
    run = await bot.begin()
    first = await run.next()
    first.call("write_file", path="part0/module0/file0.txt", content="changed")
    second = await run.next()
    expect("Wrote 7 bytes" in second.last, f"the edit gave {second.last[:200]!r}")
    await bot.finish(run, second)
    return first.at - began, second.at - began


async def new_threads(bench, project, name):
    """Through `steerbot serve`, once the project is prepared."""
    async with bench.running(project=project) as bot:
        data = bot.folder / "data"

        async def at_rest():
            await has_spares(data)
            await asyncio.to_thread(os.sync)

        await at_rest()
        before = disk_use(data / "workspaces")
        run = await bot.begin()
        await bot.finish(run, await run.next())
        without_tools = disk_use(data / "workspaces") - before
        alone = []
        for _ in range(bench.size(3, 1)):
            await at_rest()
            alone.append(await first_edit(bot))
        await at_rest()
        together = await asyncio.gather(*(first_edit(bot) for _ in range(4)))
    request, edit = map(statistics.median, zip(*alone, strict=True))
    return [
        Figure(f"{name}: mention to first request", request, "ms", limit=0.05),
        Figure(f"{name}: mention to first edit done", edit, "ms", limit=1),
        Figure(f"{name}: the same, four threads at once", max(done for _, done in together), "ms", limit=3),
        Figure(f"{name}: disk, having run no tool", without_tools, "MB", limit=2**20),
    ]


@asynccontextmanager
async def opened():
    with tempfile.TemporaryDirectory() as scratch:
        workspaces = await LocalWorkspaces.open(Settings(data_dir=Path(scratch, "data"), sandbox="bubblewrap"))
        try:
            yield workspaces, Path(scratch)
        finally:
            await workspaces.close()


async def workspace(bench):
    _ballast = b"x" * (300 << 20)  # a command must start as quickly from a process of the bot's size
    began = time.perf_counter()
    async with opened() as (workspaces, _):
        figures = [Figure("Choosing the sandbox", time.perf_counter() - began, "ms"), *await small_jobs(workspaces)]
    for files in bench.size((20_000, 200_000), (100,)):
        async with opened() as (workspaces, scratch):
            make_project(scratch / "project", files)
            figures += await large_jobs(workspaces, scratch / "project", f"{files:,} files")
            await workspaces.close()
            figures += await new_threads(bench, scratch / "project", f"{files:,} files")
    for figure in figures:
        yield figure
