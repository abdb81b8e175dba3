import pytest

from bot.config.secrets import Masker
from bot.core.errors import SteerbotError
from bot.tools.base import Scene
from bot.tools.search import list_files, search_files
from bot.workspace import ripgrep, search
from bot.workspace.globs import file_filter
from tests.workspace.conftest import git, use

PATHS = ["a.ts", "src/b.tsx", "src/deep/c.ts", "src/c_test.go", "app/[id]/page.ts", ".ci/run"]


def fill(workspace, files):
    for path, text in files.items():
        (workspace.root / path).parent.mkdir(parents=True, exist_ok=True)
        (workspace.root / path).write_bytes(text if isinstance(text, bytes) else text.encode())


@pytest.mark.parametrize(
    ("glob", "matches"),
    [
        ("*.{ts,tsx}", "a.ts src/b.tsx src/deep/c.ts app/[id]/page.ts"),
        ("*.{go, tsx}", "src/b.tsx src/c_test.go"),
        ("*.{go,{js,ts}x}, run", "src/b.tsx src/c_test.go .ci/run"),
        ("*.go, *.tsx", "src/b.tsx src/c_test.go"),
        ("*.go *.tsx", "src/b.tsx src/c_test.go"),
        ("./src/**/*.ts*", "src/b.tsx src/deep/c.ts"),
        ("/workspace/src/*", "src/b.tsx src/c_test.go"),
        ("src/**.ts", "src/deep/c.ts"),
        ("src/,!*_test.go", "src/b.tsx src/deep/c.ts"),
        ("!*.ts*", "src/c_test.go .ci/run"),
        ("app/[id]/*", "app/[id]/page.ts"),
        ("deep", "src/deep/c.ts"),
        ("*.ts*,!src", "a.ts app/[id]/page.ts"),
        ("[ab].ts", "a.ts"),
        ("**/run", ".ci/run"),
    ],
)
def test_a_glob_means_what_its_writer_meant(glob, matches):
    assert list(filter(file_filter(glob, roots=["/workspace"], start=""), PATHS)) == matches.split()


async def test_a_listing_leaves_out_just_what_git_ignores(workspace):
    rules = (
        "\ufeff# note\r\n*.log\r\n!keep.log\n/top\nout/\ndocs/*.html  \nlib/**\n!lib/own\n\\#hash\n{a,b}\n**/gen/x?\n"
    )
    names = "a.log keep.log top sub/top out/a sub/out docs/a.html docs/in/a.html lib/x lib/own #hash a {a,b} sub/gen/x1"
    names += " sub/a.log sub/mine sub/in/mine local out/keep.log Icon/index.ts"
    rules += "Icon\r\r\n"  # as in the usual rules for macOS
    git(workspace.root, "init")
    fill(workspace, dict.fromkeys(names.split(), "") | {".gitignore": rules, ".git/info/exclude": "local"})
    fill(workspace, {"sub/.gitignore": "!a.log\n/mine"})
    *listed, note = (await use(list_files, workspace)).text.splitlines()
    assert listed == sorted(git(workspace.root, "ls-files", "--others", "--exclude-standard").splitlines())
    assert note.startswith("[Skipped as ignored or unreadable: out/, #hash, a.log, ")


async def test_a_match_is_found_behind_an_ignored_folder_which_can_be_searched_too(workspace):
    fill(workspace, {".gitignore": "dist/\n*.js", "dist/a.js": "needle\n" * 400, "src/a.tsx": "needle"})
    found = (await use(search_files, workspace, pattern="needle")).text
    assert found.startswith("src/a.tsx:1:needle\n[Skipped as ignored or unreadable: dist/.")
    for arguments in ({"path": "dist"}, {"include_ignored": True}):
        assert (await use(search_files, workspace, pattern="needle", **arguments)).text.startswith("dist/a.js:1:")


async def test_context_lines_come_once_and_in_order(workspace):
    fill(workspace, {"f": "a\nX\nb\nX\nc\nd\ne\nX\n"})
    found = await use(search_files, workspace, pattern="X", context=1)
    assert found.text.split() == ["[f]", "1-a", "2:X", "3-b", "4:X", "5-c", "[f]", "7-e", "8:X"]


async def test_ripgrep_changes_no_result_and_tells_nothing_of_a_secret(workspace, monkeypatch):
    files = {"crlf": "one\r\ntwo\r\n", "latin": "Grüße".encode("latin-1"), "wide": "two".encode("utf-16"), "no": "\n"}
    fill(workspace, files | {".env": "token=QZJ.QQZ(JJ\n", "-b/[c]": "a<b two", "binary": b"two" * 2000 + b"\0"})
    scene = Scene(workspace, mask=Masker({"TOKEN": "QZJ.QQZ(JJ"}))
    patterns = [
        "two$",
        "TWO",
        r"e\ntwo",
        r"e\s+two",
        "Gr..e",
        "üß",
        r"a\<b",
        "t(?=wo)",
        r"=\[",
        "=QZJ|secret",
        "o{,1}ne",
    ]

    async def results():
        calls = ({"pattern": pattern, "ignore_case": pattern == "TWO"} for pattern in patterns)
        return [(await search_files.plan(call, scene).run()).text for call in calls]

    async def noting(*arguments, ask=ripgrep.files_to_search, **options):
        chosen.append(await ask(*arguments, **options))
        return chosen[-1]

    chosen = []
    without = await results()
    monkeypatch.setattr(search, "RIPGREP_FROM", 0)
    monkeypatch.setattr(ripgrep, "files_to_search", noting)
    assert await results() == without and without.count("No matches.") == 1
    assert "crlf" in chosen[0] and "no" not in chosen[0]


async def test_ripgrep_finds_what_lies_below_the_folders_that_were_walked_and_obeys_their_rules(workspace, monkeypatch):
    fill(workspace, {"a/b/.gitignore": "out", "a/b/out/c/f": "needle", "a/b/c/f": "needle", "z/f": "hay"})
    monkeypatch.setattr(search, "_FOLDERS_BEFORE_RIPGREP", 1)
    found = (await use(search_files, workspace, pattern="needle")).text
    assert found.startswith("a/b/c/f:1:needle\n[Skipped as ignored or unreadable: a/b/out/.")


async def test_a_search_names_a_file_that_it_could_not_read(workspace, monkeypatch):
    def refusing(name, parent, open_regular=search.open_regular):
        if name == "locked":
            raise PermissionError
        return open_regular(name, parent)

    fill(workspace, {"locked": "needle", "log": b"needle\0"})
    (workspace.root / "link").symlink_to("log")
    monkeypatch.setattr(search, "open_regular", refusing)
    assert "unreadable: locked." in (await use(search_files, workspace, pattern="needle")).text
    with pytest.raises(SteerbotError, match="log is binary"):
        await use(search_files, workspace, pattern="needle", path="log")
