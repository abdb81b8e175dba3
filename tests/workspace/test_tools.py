import asyncio
import os

import pytest

from bot.core.effects import Effect
from bot.core.errors import SteerbotError
from bot.core.inputs import MAX_FILE_BYTES
from bot.tools import search
from bot.tools.base import Scene
from bot.tools.editing import edit_file, write_file
from bot.tools.files import read_file, send_file
from bot.tools.search import list_files, search_files
from bot.tools.shell import shell
from bot.workspace.base import WorkspaceSpec
from tests.workspace.conftest import use

CALLS = (
    (read_file, {}),
    (send_file, {}),
    (list_files, {}),
    (search_files, {"pattern": "."}),
    (write_file, {"content": "x"}),
    (edit_file, {"old": "secret", "new": "x"}),
)


@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"])
async def test_each_call_has_its_effect_and_warning(make, sandbox):
    scene = Scene(await make(WorkspaceSpec(credentials={"GIT_TOKEN": "t0ken"})))
    effects = [tool.plan({"path": "a", **more}, scene).effect for tool, more in CALLS]
    assert effects == [Effect.READ] * 4 + [Effect.REVERSIBLE] * 2
    inside, outside = (shell.plan({"command": "ls", "outside": flag}, scene) for flag in (False, True))
    assert inside.effect is (Effect.IRREVERSIBLE if sandbox == "none" else Effect.REVERSIBLE)
    assert ("unconfined" in inside.warning) == ("unconfined" in outside.warning) == (sandbox == "none")
    assert outside.effect is Effect.IRREVERSIBLE and "GIT_TOKEN" in outside.warning
    with pytest.raises(SteerbotError, match="bytes long"):
        shell.plan({"command": "x" * 200_000, "outside": True}, scene)
    assert "t0ken" not in outside.warning + scene.workspace.describe() + repr(scene.workspace.spec)


async def test_the_shell_reports_failure_and_keeps_to_the_operators_time_limit(make):
    workspace = await make(command_timeout=0.5)
    result = await use(shell, workspace, command="sleep 60", timeout=90)
    assert result.failed and "0.5 s" in result.text
    result = await use(shell, await make(), command="echo no; exit 2")
    assert (result.failed, result.text) == (True, "no\n[Exit code 2.]")


async def test_no_tool_leaves_the_workspace(workspace, tmp_path):
    (tmp_path / "private").write_text("secret")
    relative = os.path.relpath(tmp_path / "private", workspace.root)
    for name, target in {
        "file": tmp_path / "private",
        "folder": tmp_path,
        "up": relative,
        "loop": "loop",
        "AGENTS.md": "up",
    }.items():
        (workspace.root / name).symlink_to(target)
    for path in (
        "file",
        "folder/private",
        "up",
        "loop",
        relative,
        "/etc/passwd",
        f"/workspace/{relative}",
        "\0",
    ):
        for tool, more in CALLS:
            with pytest.raises(SteerbotError, match=r"outside|loop|NUL"):
                await use(tool, workspace, path=path, **more)
    assert (await use(search_files, workspace, pattern="secret")).text == "No matches."
    assert await workspace.instructions() == "" and (tmp_path / "private").read_text() == "secret"


async def test_a_folder_swapped_for_a_link_at_any_moment_leads_nowhere(workspace, tmp_path):
    (tmp_path / "f").write_text("secret")
    await workspace.write("real/f", b"plain")
    (workspace.root / "link").symlink_to(tmp_path)
    swap = "import os\nwhile True:\n for n in ('real', 'link'): os.rename(n, 'd'); os.rename('d', n)"
    swapper, answers = asyncio.create_task(workspace.run(f'python3 -c "{swap}"')), []
    while len(answers) < 500 or not {"1\tplain", "refused"} <= set(answers):
        assert not swapper.done()
        try:
            answers.append((await use(read_file, workspace, path="d/f")).text)
        except SteerbotError as error:
            answers.append("refused" if "outside" in str(error) else "missing")
    swapper.cancel()
    await asyncio.wait([swapper])
    assert "1\tsecret" not in answers


async def test_links_and_absolute_paths_inside_work(workspace):
    await use(write_file, workspace, path="/workspace/a/b/c.txt", content="one")
    await workspace.run("ln -s /workspace/a/b a/absolute; ln -s ../a/b/c.txt a/relative")
    await use(edit_file, workspace, path="a/relative", old="one", new="two")
    assert (await use(read_file, workspace, path="a/absolute/../b/c.txt")).text == "1\ttwo"
    assert (workspace.root / "a/relative").is_symlink()


async def test_what_is_not_a_text_file_is_refused_at_once(workspace):
    await workspace.run("mkfifo pipe; mkdir folder; head -c 9 /dev/zero > binary; truncate -s 1G huge")
    for path, why in {
        "pipe": "regular",
        "folder": "folder",
        "binary": "binary",
        "huge": "large",
        "no": "No such",
    }.items():
        with pytest.raises(SteerbotError, match=why):
            await use(read_file, workspace, path=path)
    with pytest.raises(SteerbotError, match="regular"):
        await use(write_file, workspace, path="pipe", content="x")
    assert (await use(search_files, workspace, pattern=".")).text.startswith("[huge is too large")


async def test_a_long_file_is_read_whole_in_pages(workspace):
    text = "".join(f"line {number} {'x' * 50}\n" for number in range(1500))
    await workspace.write("f", text.encode())
    read, offset = "", "1"
    while offset:
        page, _, offset = (await use(read_file, workspace, path="f", offset=int(offset))).text.partition(
            "[There is more. Go on with offset="
        )
        read, offset = read + page, offset.removesuffix(".]")
    assert read.splitlines() == [f"{number}\t{line}" for number, line in enumerate(text.splitlines(), 1)]
    assert (await use(read_file, workspace, path="f", offset=3, limit=1)).text.startswith(f"3\tline 2 {'x' * 50}\n[")


async def test_an_edit_keeps_line_ends_mode_and_other_bytes(workspace):
    path = workspace.root / "f"
    path.write_bytes(b"\xef\xbb\xbfa\r\nb\r\n\xe9 a\r\n")
    path.chmod(0o750)
    await use(edit_file, workspace, path="f", old="a\nb", new="a\nc\nd")
    for old, why in (("a", "2 times"), ("z", "not in")):
        with pytest.raises(SteerbotError, match=why):
            await use(edit_file, workspace, path="f", old=old, new="e")
    await use(edit_file, workspace, path="f", old="a", new="e\nf", replace_all=True)
    assert path.read_bytes() == b"\xef\xbb\xbfe\r\nf\r\nc\r\nd\r\n\xe9 e\r\nf\r\n"
    assert path.stat().st_mode & 0o777 == 0o750


async def test_a_file_is_sent_only_if_it_fits(workspace):
    await workspace.write("report.md", b"x" * MAX_FILE_BYTES)
    assert (await use(send_file, workspace, path="report.md")).send == "report.md"
    await workspace.write("report.md", b"x" * (MAX_FILE_BYTES + 1))
    with pytest.raises(SteerbotError, match="limit"):
        await use(send_file, workspace, path="report.md")


async def test_saved_files_get_safe_names_inside_and_git_ignores_them(workspace, tmp_path):
    await workspace.run(f"git init -q; ln -s {tmp_path} .steerbot")
    paths = [await workspace.save(name, b"data") for name in ("../../a b.txt", "../../a b.txt", "", "é" * 500 + ".png")]
    assert len(set(paths)) == 4 and paths[0].endswith("-a_b.txt") and paths[3].endswith(".png")
    assert all((workspace.root / path).resolve().parent == workspace.root / ".steerbot" for path in paths)
    assert (await workspace.run("git status --short")).output == ""


async def test_listing_and_searching_skip_noise_and_bound_their_output(workspace):
    for path in ("a.py", "src/b.py", "src/c.txt", ".git/d.py", "node_modules/e.py"):
        await workspace.write(path, b"one\r\n\nTwo two\r\nthree")
    assert (await use(list_files, workspace, glob="**/*.py")).text.startswith(
        "a.py\nsrc/b.py\n[Skipped as ignored or unreadable: node_modules/."
    )
    found = await use(search_files, workspace, pattern="TWO$|^three", path="src", glob="*.py", ignore_case=True)
    assert found.text == "src/b.py:3:Two two\nsrc/b.py:4:three"
    await workspace.write("many", (b"x" * 1000 + b"needle\n") * 1000)
    lines = (await use(search_files, workspace, pattern="needle", path="many")).text.splitlines()
    assert len(lines) == search.MAX_RESULTS + 1 and len(lines[0]) < 300 and lines[0].endswith("needle")


async def test_a_catastrophic_or_broken_pattern_costs_one_call(workspace, monkeypatch):
    monkeypatch.setattr(search, "MAX_SECONDS", 0.3)
    await workspace.write("f", b"a" * 80 + b"!")
    result = await use(search_files, workspace, pattern="(a|aa)+$")
    assert result.failed and "Stopped" in result.text
    with pytest.raises(SteerbotError, match="pattern"):
        await use(search_files, workspace, pattern="(a{9999}){9999}")
    await workspace.write("f", b"call(a")
    assert (await use(search_files, workspace, pattern="l(a")).text.startswith("f:1:call(a\n[The pattern is not")
