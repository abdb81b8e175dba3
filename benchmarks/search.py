"""A search of a large project, and what it costs another thread."""

import asyncio
import random
import tempfile
from pathlib import Path
from unittest.mock import patch

from benchmarks.bots import expect
from benchmarks.report import Figure
from benchmarks.workspace import median, timed
from bot.config.secrets import Masker
from bot.config.settings import Settings
from bot.tools.base import Scene
from bot.tools.search import list_files, search_files
from bot.workspace import ripgrep
from bot.workspace.base import WorkspaceSpec
from bot.workspace.manager import LocalWorkspaces

_IGNORED = "\n".join(["node_modules/", "/dist", "docs/**/*.html", *(f"*.tmp{number}" for number in range(100))])


def _make_sources(root, files):
    """Ten files of 4 kB to a folder. One has the needle."""
    chance = random.Random(files)
    lines = [
        f"    const value_{chance.randbytes(4).hex()} = compute({chance.random()}, options);\n" for _ in range(999)
    ]
    for number in range(files):
        path = root / f"package{number // 1000}/part{number // 100}/module{number // 10}/file{number}.ts"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(chance.choices(lines, k=60)) + "function findNeedle() {}\n" * (number == files - 1))
    (root / ".gitignore").write_text(_IGNORED)


async def search(bench):
    files = bench.size(50_000, 500)
    mask = Masker({f"TOKEN_{number}": f"xoxb-{random.Random(number).randbytes(20).hex()}" for number in range(5)})
    with tempfile.TemporaryDirectory() as folder:
        workspaces = await LocalWorkspaces.open(Settings(data_dir=Path(folder)), mask)
        large, other = (workspaces.get(name, WorkspaceSpec()) for name in ("large", "other"))
        await large.prepare()
        await other.write("a", b"text")
        _make_sources(large.root, files)

        async def find(tool=search_files, **arguments):
            result = await tool.plan(arguments, Scene(large, mask=mask)).run()
            expect(f"file{files - 1}.ts" in result.text, f"it gave {result.text[:200]!r}")

        async def search_for_ever():
            while True:
                await find(pattern="findNeedle")

        for label, pattern in {"a word": "findNeedle", "a regular expression": r"function\s+\w+Needle\("}.items():
            name = f"Searching {files:,} files for {label}"
            figure = await median(name, lambda pattern=pattern: find(pattern=pattern), rounds=7)
            yield Figure(name, figure.value, "ms", limit=0.5)
        yield await median("Listing by a glob", lambda: find(list_files, glob=f"**/file{files - 1}.*"), rounds=7)
        yield (await timed("A search", find(pattern="findNeedle")))[1]
        yield await median("Another thread's read", lambda: other.read("a", 9), rounds=300)
        searching = asyncio.create_task(search_for_ever())
        yield await median("Another thread's read, during searches", lambda: other.read("a", 9), rounds=3000)
        searching.cancel()
        await asyncio.wait([searching])
        with patch.object(ripgrep, "_program", lambda: None):
            yield await median("Searching for a word without ripgrep", lambda: find(pattern="findNeedle"), rounds=3)
        await workspaces.close()
