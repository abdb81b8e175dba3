"""Wherever a secret lies against a cut, no part of it gets through.

The secrets here are written in letters that no other text in these tests has, so that even one character is noticed.
"""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.config.secrets import Masker
from bot.config.settings import Settings
from bot.core.errors import SetupError
from bot.tools import files
from bot.tools.base import Scene
from bot.tools.files import read_file
from bot.tools.search import search_files
from bot.workspace import changes, cuts, instructions, project, saving, search, setup_command
from bot.workspace.base import WorkspaceError, WorkspaceSpec
from bot.workspace.cuts import MAX_SECRET_BYTES
from bot.workspace.manager import LocalWorkspaces
from bot.workspace.output import Output

TOKEN = "QZJ§QQZ§JJZQ"
KEY = "\n".join(["QZ§J", "ZJ" * 25, "JQ§Z", "ZZQ", "QJ" * 25])  # two lines are long enough to be masked alone
mask = Masker({"DEPLOY_TOKEN": TOKEN, "SIGNING_KEY": KEY, "WINDOWS_KEY": KEY.replace("\n", "\r\n")})
POSITIONS = range(len(TOKEN.encode()) + 1)


def leaks(text):
    """What still shows once the engine has masked the whole text."""
    return set(mask(text)) & set("QZJ§\ufffd")


@pytest.fixture
async def workspace(make):
    return await make(mask=mask)


async def use(tool, workspace, **arguments):
    return (await tool.plan(arguments, Scene(workspace, mask=mask)).run()).text


texts = st.lists(st.sampled_from([TOKEN, KEY, "\n", "a", "[secret]", "b\n"]), max_size=12).map("".join)


@given(texts, st.integers(0, 400), st.integers(0, 400))
def test_no_excerpt_holds_part_of_a_secret_or_loses_other_text(text, start, length):
    end = start + length
    shown = cuts.excerpt(text[start:end], mask, before=text[:start], after=text[end:])
    assert not leaks(shown)
    assert [shown.count(letter) for letter in "ab"] == [text[start:end].count(letter) for letter in "ab"]


def test_an_excerpt_shows_where_a_secret_was():
    first, last = "ZJ" * 25, "QJ" * 25
    mask = Masker({"SIGNING_KEY": f"{first}\nQZ\n{last}"})
    assert cuts.excerpt(f"a{first}\nQ", mask, after=f"Z\n{last}b") == "a[secret]"
    assert cuts.excerpt(f"Z\n{last}b", mask, before=f"a{first}\nQ") == "[secret]b"


@given(texts)
def test_masking_can_keep_every_line_in_its_place(text):
    def plain_letters(text):
        return [[letter for letter in line if letter in "ab"] for line in text.split("\n")]

    masked = cuts.mask_keeping_lines(text, mask)
    assert not leaks(masked)
    assert plain_letters(masked) == plain_letters(text)


async def test_where_a_search_cuts_a_long_line(workspace):
    gaps = range(search.MAX_LINE_CHARS // 2 - 30, search.MAX_LINE_CHARS // 2 + 5)
    lines = [f"{'.' * 300}{TOKEN}{'.' * gap}needle{'.' * gap}{TOKEN}{'.' * 300}\n" for gap in gaps]
    await workspace.write("f", "".join(lines).encode())
    found = await use(search_files, workspace, pattern="needle")
    assert found.count("needle") == len(lines)
    assert not leaks(found)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
async def test_a_search_shows_no_line_of_a_secret_and_keeps_its_line_numbers(workspace, line_end):
    await workspace.write("f", f"first\nkey={KEY};\nlast\n".replace("\n", line_end).encode())
    found = await use(search_files, workspace, pattern=".")
    assert not leaks(found)
    assert found.startswith("f:1:first\nf:2:key=[secret]\n")
    assert found.endswith("f:7:last")


async def test_a_pattern_cannot_tell_a_right_guess_at_a_secret_from_a_wrong_one(workspace):
    await workspace.write("f", f"token={TOKEN}\n".encode())
    for guess in (TOKEN[:3], "wrong"):
        assert await use(search_files, workspace, pattern=f"token={guess}") == "No matches."
        assert await use(search_files, workspace, pattern=f"{guess}|secret") == "f:1:token=[secret]"


async def test_where_reading_cuts_a_long_line(workspace):
    for secret in (TOKEN, KEY):
        for inside in POSITIONS:
            await workspace.write("f", f"{'.' * (files.MAX_PAGE_CHARS - inside)}{secret}..\n".encode())
            page = await use(read_file, workspace, path="f")
            assert page.count(".") >= files.MAX_PAGE_CHARS - inside
            assert not leaks(page)


async def test_at_the_borders_of_any_page(workspace):
    await workspace.write("f", f"first\nkey={KEY};\nlast\n".encode())
    for offset in range(1, 8):
        for limit in range(1, 8):
            page = await use(read_file, workspace, path="f", offset=offset, limit=limit)
            assert not leaks(page)
            assert ("last" in page) == (offset + limit > 7)
            assert (f"offset={offset + limit}" in page) == (offset + limit <= 7)


async def test_where_the_projects_notes_are_cut(workspace):
    for inside in POSITIONS:
        await workspace.write("AGENTS.md", f"{'.' * (instructions.MAX_BYTES - inside)}{TOKEN}..".encode())
        notes = await workspace.instructions()
        assert "[Cut here." in notes
        assert not leaks(notes)


@pytest.mark.parametrize("border", [2**20 - MAX_SECRET_BYTES, 2**20], ids=["the cut", "the kill"])
async def test_where_endless_output_is_cut(workspace, border):
    for inside in POSITIONS:
        await workspace.write("f", f"{'.' * (border - inside)}{TOKEN}".encode())
        output = (await workspace.run("cat f; yes", output=Output(2**20))).output
        assert output.endswith("MiB of output.]")
        assert not leaks(output)


async def test_where_a_set_up_commands_error_is_cut(open_workspaces):
    workspaces = await open_workspaces(mask)
    for inside in POSITIONS:
        setup = f"printf '{TOKEN}%{setup_command.MAX_ERROR_CHARS - inside}s' end; exit 1"
        with pytest.raises(WorkspaceError, match=r" end$") as failure:
            await workspaces.get("thread", WorkspaceSpec(setup=setup)).prepare()
        assert not leaks(str(failure.value))


@pytest.fixture
def fail_with(tmp_path, monkeypatch):
    """Puts a program on PATH that prints a text and fails."""
    programs = tmp_path / "programs"
    programs.mkdir()
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")

    def install(name, text):
        (programs / name).write_text(f"#!/bin/sh\nprintf %s '{text}'; exit 1")
        (programs / name).chmod(0o755)

    return install


@pytest.mark.parametrize("secret", [TOKEN, "https://QZ:JQZJ@"], ids=["known", "a login in a URL"])
async def test_where_gits_error_is_cut(open_workspaces, fail_with, secret):
    workspace = (await open_workspaces(mask)).get("thread", WorkspaceSpec("/absent"))
    for inside in POSITIONS:
        fail_with("git", secret + "end".rjust(project.MAX_ERROR_CHARS - inside, "."))
        with pytest.raises(WorkspaceError, match=r"Cannot clone.*\.end") as failure:
            await workspace.prepare()
        assert not leaks(str(failure.value))


@pytest.mark.parametrize(("name", "program"), [("bubblewrap", "bwrap"), ("podman", "podman")])
async def test_where_a_sandboxs_error_is_cut(tmp_path, fail_with, name, program):
    for inside in POSITIONS:
        fail_with(program, TOKEN + "end".rjust(300 - inside, "."))
        with pytest.raises(SetupError, match=r"\.end") as failure:
            await LocalWorkspaces.open(Settings(data_dir=tmp_path, sandbox=name), mask)
        assert not leaks(str(failure.value))


async def test_where_a_diff_is_cut(workspace, monkeypatch):
    await workspace.checkpoint("first")
    await workspace.write("f", f"{TOKEN}\n{KEY}\n{'.' * 200}\n".encode())
    for limit in range(50, 200, 3):
        monkeypatch.setattr(changes, "MAX_DIFF_CHARS", limit)
        diff = (await workspace.changes()).diff
        assert "is cut" in diff
        assert not leaks(diff)


async def test_at_the_borders_of_a_hunk(workspace):
    await workspace.write("f", f"{KEY}\nold\n{KEY}\n".encode())
    await workspace.checkpoint("first")
    await workspace.write("f", f"{KEY}\nnew\n{KEY}\n".encode())
    diff = (await workspace.changes()).diff
    assert "-old\n+new\n" in diff
    assert not leaks(diff)


async def test_a_diff_says_when_masking_hides_the_whole_change(workspace):
    await workspace.write("f", b"[secret]")
    await workspace.checkpoint("first")
    await workspace.write("f", TOKEN.encode())
    assert (await workspace.changes()).diff == "diff a/f b/f\n[only secrets differ]\n"


async def test_where_unpushed_commits_are_cut(make, remote, monkeypatch):
    workspace = await make(WorkspaceSpec(str(remote)), mask=mask)
    await workspace.checkpoint("first")
    await workspace.run(f"echo x > app.py; git commit -qam '{TOKEN}'; echo 'print(1)' > app.py")
    for limit in range(10, 35):
        monkeypatch.setattr(changes, "MAX_COMMIT_CHARS", limit)
        diff = (await workspace.changes()).diff
        assert "]\ncommit " in diff
        assert not leaks(diff)
    assert "[secret]" in diff


async def test_a_key_of_several_lines_in_unpushed_commits(make, remote):
    workspace = await make(WorkspaceSpec(str(remote)), mask=mask)
    await workspace.checkpoint("first")
    far = "far\n" * 20
    for text in (f"{far}{KEY}\none", f"{far}{KEY}\ntwo\n", f"{far}three\n"):  # added, as context, removed
        await workspace.write("app.py", text.encode())
        await workspace.run("git commit -qam change")
    await workspace.write("app.py", b"print(1)\n")
    diff = (await workspace.changes()).diff
    assert not leaks(diff)
    assert " far\n [secret]\n-one\n\\ No newline at end of file\n+two\n" in diff
    assert "+[secret]" in diff and "-[secret]" in diff and " far\n" * 4 not in diff


async def test_where_a_saved_files_name_is_cut(workspace):
    for inside in POSITIONS:
        path = await workspace.save(TOKEN + "a" * (saving.MAX_NAME_BYTES - inside), b"")
        assert not leaks(path)
