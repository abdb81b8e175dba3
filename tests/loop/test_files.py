import asyncio
import re

import pytest

from bot.config.settings import load_settings
from bot.core.errors import SetupError
from bot.loop.items import items_in
from bot.loop.project import STEERING, Project
from bot.loop.tasks import TASKS, Task
from bot.workspace import folder
from bot.workspace.base import WorkspaceSpec
from bot.workspace.manager import LocalWorkspaces


@pytest.fixture
def root(tmp_path):
    (tmp_path / "app/.agent").mkdir(parents=True)
    return tmp_path / "app"


@pytest.fixture
async def files(root, tmp_path):
    settings = load_settings({"STEERBOT_SANDBOX": "none", "STEERBOT_DATA_DIR": str(tmp_path / "data")})
    return Project((await LocalWorkspaces.open(settings)).get("loop", WorkspaceSpec(in_place=root)))


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("# Title\n\n<!-- - not this -->\n\n---\n## Fix it\n", ["## Fix it"]),
        ("1. one\r\n   - part\r\n2. two", ["1. one\n   - part", "2. two"]),
        ("- [x] done\n- [ ] open\n", ["- [ ] open"]),
        ("Run this\n```\n- a\n## b\n```\nThen rest.\n", ["Run this\n```\n- a\n## b\n```", "Then rest."]),
        ("In order:\n- a\n- b\n\nNext.\n", ["In order:\n- a\n- b", "Next."]),
        ("# T\n## A\nx\n### B\n- y\n## C\nz\n", ["## A\nx\n### B\n- y", "## C\nz"]),
    ],
)
def test_what_counts_as_a_steering_item(text, items):
    assert items_in(text) == items


async def test_removing_an_item_keeps_every_other_byte_and_can_be_repeated(files, root):
    path = root / STEERING
    path.write_bytes("\ufeff# T\r\n- test\r\n- café\r\n- test\r\n".encode())
    for _ in range(2):
        await files.remove_item("- test", 2)
    assert path.read_bytes() == "\ufeff# T\r\n- café\r\n- test\r\n".encode()


async def test_no_line_that_is_appended_during_removals_is_lost(files, root):
    path = root / STEERING
    path.write_text("".join(f"- old {n}\n" for n in range(40)))
    added = []

    async def remove_all():
        for number in range(40):
            await files.remove_item(f"- old {number}", 1)

    def append(line):
        with path.open("a") as file:
            file.write(line + "\n")

    removing = asyncio.create_task(remove_all())
    while not removing.done() and len(added) < 200:
        added.append(f"- new {len(added)}")
        await asyncio.to_thread(append, added[-1])
        await asyncio.wait([removing], timeout=0.002)
    await removing
    assert path.read_text().splitlines() == added


async def test_a_save_by_renaming_during_a_removal_wins(files, root, monkeypatch):
    path, draft = root / STEERING, root / "draft"
    path.write_text("- old\n")
    draft.write_text("- old\n- new\n")
    monkeypatch.setattr(folder, "_lease", lambda descriptor: draft.exists() and draft.rename(path))
    await files.remove_item("- old", 1)
    assert path.read_text() == "- new\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_tasks_are_read_as_editors_save_them(files, root, encoding):
    (root / TASKS).write_text('[\r\n{"id": 1, "title": "Café\\u0000", "passes": true}\r\n]', encoding)
    assert await files.tasks() == [Task("1", "Café\\x00", True)]


async def test_tasks_may_be_under_a_key_and_have_a_status_until_they_are_given_passes(files, root):
    tasks = '{"id": 1, "name": "A", "status": "Done"}, {"id": 2, "status": "open"}, '
    tasks += '{"id": 3, "status": "open", "passes": true}'
    (root / TASKS).write_text(f'{{"project": "x", "tasks": [{tasks}]}}')
    assert await files.tasks() == [Task("1", "A", True), Task("2", "", False), Task("3", "", True)]


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("", "line 1, column 1"),
        ('{"jobs": []}', "top level: expected a list"),
        ("[" * 200_000, "nested too deeply"),
        ('[{"title": "x"}]', "task 1: expected an object"),
        ('[{"id": "A", "passes": "false"}]', "task 1 (A)"),
        ('[{"id": "A", "passes": true}, {"id": "A", "passes": true}]', "task 2: an earlier task"),
    ],
    ids=range(6),
)
async def test_a_broken_tasks_file_is_reported_with_its_place(files, root, text, place):
    (root / TASKS).write_text(text)
    with pytest.raises(SetupError, match=re.escape(place)):
        await files.tasks()
