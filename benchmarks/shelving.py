"""Saving a pod's files on the shelf and bringing them to the next pod, with the event loop's worst lag during each.

The pod and the bot share one process here, so nothing of the network between them is measured.
"""

import asyncio
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.bots import expect
from benchmarks.report import Figure
from benchmarks.workspace import make_project, median, timed
from bot.config.settings import Settings
from bot.store.opening import open_journal
from bot.workspace.base import WorkspaceSpec
from bot.workspace.sandbox import Unconfined
from tests.fakes.postgres import Postgres
from tests.workspace.shelving.pods import Site

CHANGED = "part0/module0/file0.txt"


async def saves_and_bring(site, pod, scope, spec, name):
    async def change():
        with (pod.files / CHANGED).open("a") as file:
            file.write("changed\n")
        await asyncio.sleep(0.03)  # until its stamp has settled

    async def save_after_checkpoint():
        await change()
        await pod.workspace.checkpoint("second")
        return await timed(f"{name}: a save after a change and a checkpoint", pod.save())

    figures = await timed(f"{name}: the first save", pod.save())
    figures += [
        await median(f"{name}: a save with no change", pod.save, rounds=5),
        await median(f"{name}: a save after one change", lambda _: pod.save(), change, rounds=5),
    ]
    await change()
    figures.append(Figure(f"{name}: sent after one change", await pod.save(), "kB"))
    await pod.workspace.checkpoint("first")
    await pod.save()
    figures += await save_after_checkpoint()
    figures.append(Figure(f"{name}: on the shelf", await site.stored_bytes(f"thread-{scope}"), "MB"))
    after = site.empty_pod(scope, spec)
    figures += await timed(f"{name}: bringing", after.cargo.bring())
    expect((after.files / CHANGED).read_text() == (pod.files / CHANGED).read_text(), "a change was not brought")
    figures += await timed(f"{name}: a checkpoint after bringing", after.workspace.checkpoint("third"))
    return [*figures, Figure(f"{name}: sent after that", await after.save(), "kB")]


async def own_files(site, files):
    pod = await site.pod("own")
    await pod.workspace.prepare()
    make_project(pod.files, files)
    return await saves_and_bring(site, pod, "own", WorkspaceSpec(), f"{files:,} files of its own")


async def projects_files(site, project, files):
    name = f"{files:,} files of a project"
    make_project(project, files)
    spec = WorkspaceSpec(str(project))
    figures = await timed(f"{name}: preparing it", site.depot.facts("copy", spec))
    pod = await site.pod("copy", spec)
    figures += await timed(f"{name}: a new thread's copy", pod.workspace.exists("."))
    figures += await saves_and_bring(site, pod, "copy", spec, name)
    await site.lose_bot()
    return figures + await timed(f"{name}: preparing it in a new bot", site.depot.facts("next", spec))


@asynccontextmanager
async def opened(server):
    with tempfile.TemporaryDirectory() as scratch:
        async with server.database() as url:
            settings = Settings(data_dir=Path(scratch, "data"), database_url=url)
            async with open_journal(settings) as journal:
                site = Site(Path(scratch, "site"), journal.shelf, Unconfined(settings))
                try:
                    yield site, Path(scratch)
                finally:
                    await site.close()


async def shelving(bench):
    with Postgres(fsync="on") as server:
        async with opened(server) as (site, _):
            figures = [await median("Bringing a thread that has no files", site.pod)]
        for files in bench.size((1000, 50_000), (100,)):
            async with opened(server) as (site, scratch):
                figures += await own_files(site, files)
                figures += await projects_files(site, scratch / "project", files)
    for figure in figures:
        yield figure
