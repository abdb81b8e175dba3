import re
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from bot.core.errors import SetupError
from bot.loop import project, steering
from bot.workspace.folder import Folder


@pytest.fixture
def folder(tmp_path):
    (tmp_path / ".agent").mkdir()
    return Folder(tmp_path, str(tmp_path))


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
    assert steering.items_in(text) == items


def test_removing_an_item_keeps_every_other_byte_and_can_be_repeated(folder):
    path = folder.root / project.STEERING
    path.write_bytes("\ufeff# T\r\n- test\r\n- café\r\n- test\r\n".encode())
    for _ in range(2):
        steering.remove(folder, "- test", 2)
    assert path.read_bytes() == "\ufeff# T\r\n- café\r\n- test\r\n".encode()


def test_no_line_that_is_appended_during_removals_is_lost(folder):
    path = folder.root / project.STEERING
    path.write_text("".join(f"- old {n}\n" for n in range(40)))
    added = []
    with ThreadPoolExecutor() as pool:
        removing = pool.submit(lambda: [steering.remove(folder, f"- old {n}", 1) for n in range(40)])
        while not removing.done() and len(added) < 200:
            added.append(f"- new {len(added)}")
            with path.open("a") as file:
                file.write(added[-1] + "\n")
            wait([removing], timeout=0.002)
        removing.result()
    assert path.read_text().splitlines() == added


def test_a_save_by_renaming_during_a_removal_wins(folder, monkeypatch):
    path, draft = folder.root / project.STEERING, folder.root / "draft"
    path.write_text("- old\n")
    draft.write_text("- old\n- new\n")
    monkeypatch.setattr(steering, "_lease", lambda descriptor: draft.exists() and draft.rename(path))
    steering.remove(folder, "- old", 1)
    assert path.read_text() == "- new\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_tasks_are_read_as_editors_save_them(folder, encoding):
    (folder.root / project.TASKS).write_text('[\r\n{"id": 1, "title": "Café\\u0000", "passes": true}\r\n]', encoding)
    assert project.read_tasks(folder) == [project.Task("1", "Café\\x00", True)]


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("", "line 1, column 1"),
        ('{"tasks": []}', "top level: expected a list"),
        ("[" * 200_000, "nested too deeply"),
        ('[{"title": "x"}]', "task 1: expected an object"),
        ('[{"id": "A", "passes": "false"}]', "task 1 (A)"),
        ('[{"id": "A", "passes": true}, {"id": "A", "passes": true}]', "task 2: an earlier task"),
    ],
    ids=range(6),
)
def test_a_broken_tasks_file_is_reported_with_its_place(folder, text, place):
    (folder.root / project.TASKS).write_text(text)
    with pytest.raises(SetupError, match=re.escape(place)):
        project.read_tasks(folder)
