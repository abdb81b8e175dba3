"""The workspace's own file operations, without a tool in between."""

import asyncio
import os
import threading
from pathlib import Path

import pytest

from bot.workspace.base import (
    BinaryFileError,
    FilePage,
    FileQuery,
    FileTooLargeError,
    Found,
    MatchingLine,
    PageRequest,
    WorkspaceError,
    WorkspaceSpec,
)


async def test_only_what_can_be_reached_exists(make, checkout, tmp_path):
    (checkout / ".env").touch()
    (checkout / "empty").touch()
    (tmp_path / "private").touch()
    for name, target in {"link": "app.py", "dangling": "absent", "out": tmp_path / "private"}.items():
        (checkout / name).symlink_to(target)
    workspace = await make(WorkspaceSpec(in_place=checkout, hidden=(Path(".env"),)))
    for path in ("app.py", "empty", "link", ".git", ".", f"{workspace.inside}/app.py"):
        assert await workspace.exists(path), path
    for path in ("absent", "absent/file", "app.py/file", "dangling", "out", "../private", ".env", "\0"):
        assert not await workspace.exists(path), path
    assert not (checkout / "absent").exists()


@pytest.mark.parametrize("new", [b"", b"one\n", b"one\ntwo\nthree\n"])
async def test_a_rewrite_changes_the_file_where_it_lies(workspace, new):
    await workspace.write("notes", b"one\ntwo\n")
    path = workspace.root / "notes"
    inode = path.stat().st_ino
    await workspace.rewrite("notes", lambda old: old.replace(b"one\ntwo\n", new))
    assert path.read_bytes() == new
    assert path.stat().st_ino == inode


async def test_a_rewrite_that_changes_nothing_or_fails_does_not_touch_the_file(workspace):
    await workspace.write("notes", b"one\n")
    os.utime(workspace.root / "notes", (1, 1))
    await workspace.rewrite("notes", lambda old: old)
    with pytest.raises(ZeroDivisionError):
        await workspace.rewrite("notes", lambda old: 1 / 0)
    assert (workspace.root / "notes").stat().st_mtime == 1


async def test_a_save_by_renaming_during_a_rewrite_wins(workspace):
    await workspace.write("notes", b"old\n")
    await workspace.write("draft", b"old\nnew\n")

    def change(old):
        (workspace.root / "draft").rename(workspace.root / "notes")
        return b""

    await workspace.rewrite("notes", change)
    assert await workspace.read("notes", 100) == b"old\nnew\n"


async def test_a_save_into_the_file_waits_for_a_rewrite(workspace):
    await workspace.write("notes", b"old\n")
    path = workspace.root / "notes"

    def append():
        with path.open("ab") as file:
            file.write(b"new\n")

    editor = threading.Thread(target=append)

    def change(old):
        with pytest.raises(BlockingIOError):  # an ordinary open would wait here
            os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        editor.start()
        return b""

    await workspace.rewrite("notes", change)
    editor.join()
    assert path.read_bytes() == b"new\n"


async def test_a_rewrite_is_refused_for_all_but_a_file_that_may_be_changed(make, checkout, tmp_path):
    (tmp_path / "private").write_text("kept")
    (checkout / "out").symlink_to(tmp_path / "private")
    (checkout / "folder").mkdir()
    os.mkfifo(checkout / "pipe")
    workspace = await make(WorkspaceSpec(in_place=checkout, protected=(Path("app.py"),)))
    refusals = {"absent": "No such", "out": "outside", "folder": "directory", "pipe": "regular", "app.py": "protected"}
    for path, why in refusals.items():
        with pytest.raises(WorkspaceError, match=why):
            await workspace.rewrite(path, lambda old: b"changed")
    assert (tmp_path / "private").read_text() == "kept"


async def test_edits_side_by_side_lose_nothing(workspace):
    await workspace.write("count", b"")
    await asyncio.gather(*(workspace.edit("count", lambda old: old + b"x", limit=100) for _ in range(50)))
    assert await workspace.size("count") == 50
    with pytest.raises(FileTooLargeError):
        await workspace.edit("count", lambda old: b"", limit=49)
    assert await workspace.size("count") == 50


@pytest.mark.parametrize(
    ("first_line", "max_lines", "page"),
    [
        (1, 1, FilePage("a\n", line_count=1, file_size=16, has_more=True)),
        (1, 9, FilePage("a\nb\n", line_count=2, file_size=16, has_more=True)),
        (3, 9, FilePage("01234", line_count=1, file_size=16, has_more=True, cut_line_length=11)),
        (4, 1, FilePage("z", line_count=1, file_size=16)),
        (5, 9, FilePage("", line_count=0, file_size=16)),
    ],
)
async def test_a_page_says_what_was_left_out(workspace, first_line, max_lines, page):
    await workspace.write("f", b"a\nb\n0123456789\nz")
    request = PageRequest(first_line=first_line, max_lines=max_lines, max_chars=5, max_file_bytes=16)
    assert await workspace.read_page("f", request, str) == page


@pytest.mark.parametrize(("data", "error"), [(b"x" * 17, FileTooLargeError), (b"x\0", BinaryFileError)])
async def test_a_file_that_has_no_pages_is_refused_with_its_size(workspace, data, error):
    await workspace.write("f", data)
    with pytest.raises(error) as refusal:
        await workspace.read_page("f", PageRequest(first_line=1, max_lines=1, max_chars=5, max_file_bytes=16), str)
    assert refusal.value.size == len(data)


async def test_listings_and_searches_say_whether_there_is_more(workspace):
    await workspace.write("a", b"one\ntwo\n")
    await workspace.write(os.fsdecode(b"b\xff"), b"three\n")
    query = FileQuery(path=".", glob="", max_results=2, max_seconds=60)
    assert await workspace.list_files(query) == Found(["a", "b\ufffd"])
    found = await workspace.search(query, "[a-z]", ignore_case=False, mask=str)
    assert found == Found([MatchingLine("a", 1, "one"), MatchingLine("a", 2, "two")], has_more=True)


async def test_commands_that_start_side_by_side_in_place_all_get_their_guards(make, checkout):
    workspace = await make(WorkspaceSpec(in_place=checkout, protected=(Path("conf/bot.toml"),)))
    for _ in range(3):
        results = await asyncio.gather(*(workspace.run("! echo x > conf/bot.toml") for _ in range(8)))
        assert [result.exit_code for result in results] == [0] * 8
    await workspace.reap()
    assert not (checkout / "conf").exists()


async def test_a_stop_while_guards_are_set_up_leaves_none_behind(make, checkout, tmp_path):
    workspace = await make(WorkspaceSpec(in_place=checkout, protected=(Path("bot.toml"),)))
    for delay in range(20):
        task = asyncio.create_task(workspace.run("sleep 60", outside=True))
        await asyncio.sleep(delay / 2000)
        task.cancel()
        await asyncio.wait([task])
        assert not (checkout / "bot.toml").exists()
        assert not list(tmp_path.glob("data/workspaces/*/tmp?*"))
