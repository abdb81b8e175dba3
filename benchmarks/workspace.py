"""Times commands, file reads, clones, checkpoints and undo, with the event loop's worst lag during each.

Run it from the repository's root: python -m benchmarks.workspace [FILES ...]
"""

import asyncio
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bot.settings import Settings
from bot.tools.base import Scene
from bot.tools.files import read_file
from bot.workspace.manager import Workspaces
from bot.workspace.workspace import WorkspaceSpec


async def timed(name, work):
    task, start, lag = asyncio.ensure_future(work), time.perf_counter(), 0.0
    while not task.done():
        before = time.perf_counter()
        await asyncio.wait([task], timeout=0.002)
        lag = max(lag, time.perf_counter() - before - 0.002)
    print(f"{name:<46}{(time.perf_counter() - start) * 1000:>9.1f} ms   worst lag {lag * 1000:.0f} ms")
    return task.result()


async def median(name, work, prepare=None, rounds=30):
    times = []
    for _ in range(rounds):
        arguments = [await prepare()] if prepare else []
        start = time.perf_counter()
        await work(*arguments)
        times.append(time.perf_counter() - start)
    print(f"{name:<46}{statistics.median(times) * 1000:>9.2f} ms   median")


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

    await median("read_file", lambda: read_file.plan({"path": "a"}, Scene(workspace)).run(), rounds=500)
    await median("a command that does nothing", lambda: workspace.run("true"))
    await median("stop, until the tree is dead", stop, started)
    many = (workspaces.get(f"thread {number}", WorkspaceSpec()).checkpoint("run") for number in range(200))
    await timed("200 new workspaces, each checkpointed", asyncio.gather(*many))


async def large_jobs(workspaces, project, files):
    make_project(project, files)
    workspace = workspaces.get(str(files), WorkspaceSpec(str(project)))
    await timed(f"{files:,} files: clone", workspace.prepare())
    await timed(f"{files:,} files: first checkpoint", workspace.checkpoint("first"))
    await workspace.run("echo changed > part0/module0/file0.txt")
    await timed(f"{files:,} files: checkpoint after one change", workspace.checkpoint("second"))
    await timed(f"{files:,} files: changes", workspace.changes())
    await timed(f"{files:,} files: undo one change", workspace.restore("first", backup="third"))
    await workspace.run("rm -rf part*")
    await timed(f"{files:,} files: undo deleting them all", workspace.restore("first", backup="fourth"))


async def main():
    ballast = b"x" * (300 << 20)
    print(f"In a process that holds {len(ballast) >> 20} MB:")
    with tempfile.TemporaryDirectory() as scratch:
        workspaces = await timed("choosing the sandbox", Workspaces.open(Settings(data_dir=Path(scratch, "data"))))
        print(workspaces.sandbox.finding)
        try:
            await small_jobs(workspaces)
            for files in map(int, sys.argv[1:] or (5_000, 50_000)):
                await large_jobs(workspaces, Path(scratch, f"project{files}"), files)
        finally:
            await workspaces.close()


if __name__ == "__main__":
    asyncio.run(main())
