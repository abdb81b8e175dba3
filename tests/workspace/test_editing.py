import pytest

from bot.config.secrets import Masker
from bot.core.errors import SteerbotError
from bot.tools.base import Scene
from bot.tools.editing import edit_file, write_file
from bot.tools.replacing import Replacement, apply_edits, in_the_form_of
from tests.workspace.conftest import use

LINES = "".join(f"line {number}\n" for number in range(1, 31))


async def test_several_edits_are_one_change_and_show_their_lines(workspace):
    await workspace.write("f", LINES.encode())
    edits = [{"old": "line 20\n", "new": "twenty\n"}, {"old": "line 1\n", "new": "zero\none\n"}]
    with pytest.raises(SteerbotError, match=r"edit 3 is in f 10 times, at lines 3, 22, "):
        await use(edit_file, workspace, path="f", edits=[*edits, {"old": "line 2", "new": ""}])
    assert (workspace.root / "f").read_text() == LINES
    assert (await use(edit_file, workspace, path="f", edits=edits)).text == (
        "Made 2 replacements in f:\n1\tzero\n2\tone\n3\tline 2\n4\tline 3\n…\n"
        "19\tline 18\n20\tline 19\n21\ttwenty\n22\tline 21\n23\tline 22"
    )


@pytest.mark.parametrize(
    ("old", "told"),
    [
        ("It's late", "2\t\tsay(\"It’s late\")\nAfter 'It' you wrote \"'\", and the file has '’' (U+2019 RIGHT SINGLE"),
        ("def f():\n    say(", "you wrote '    ', and the file has '\\t'"),
        ("3\t\treturn total", "you wrote '3\\t', and the file has nothing"),
        ('def f():\nsay("It’s late") ', "only in the spaces or tabs"),
        ("import numpy", "No text is close"),
    ],
)
async def test_an_edit_that_misses_is_shown_the_nearest_text(workspace, old, told):
    await workspace.write("f", f'def f():\n\tsay("It’s late")\n\treturn total\n{LINES}'.encode())
    with pytest.raises(SteerbotError) as failure:
        await use(edit_file, workspace, path="f", old=old, new="x")
    assert told in str(failure.value)


async def test_neither_a_miss_nor_a_hit_shows_part_of_a_secret(workspace):
    key = "QZJQ\nZZQJ\nJQZJ"
    scene = Scene(workspace, mask=Masker({"SIGNING_KEY": key}))
    await workspace.write("f", f"key = {key}\nend = 1\n".encode())
    with pytest.raises(SteerbotError) as failure:
        await edit_file.plan({"path": "f", "old": "key = abc", "new": ""}, scene).run()
    hit = await edit_file.plan({"path": "f", "old": "end = 1", "new": "end = 2"}, scene).run()
    assert "4\tend = 2" in hit.text and not set(f"{failure.value}{hit.text}") & set("QZJ")


@pytest.mark.parametrize(
    ("encoding", "before"),
    [
        ("latin-1", "Grüße: rot\n"),
        ("utf-16", "Grüße: rot\r\n"),
        ("utf-8-sig", "rot"),
        ("latin-1", "# -*- coding: latin-1 -*-\nrot\n"),
        ("iso8859-2", '<?xml version="1.0" encoding="ISO-8859-2"?>\n<a>Łódź rot</a>'),
    ],
)
def test_a_files_form_is_kept(encoding, before):
    after = before.replace("rot", "weiß")
    assert apply_edits(before.encode(encoding), [Replacement("rot", "weiß")], "f").data == after.encode(encoding)
    assert in_the_form_of(before.encode(encoding), after.replace("\r", ""), "f") == after.encode(encoding)


def test_bytes_follow_a_declaration_that_an_edit_changes():
    edited = apply_edits("# coding: latin-1\né".encode("latin-1"), [Replacement("latin-1", "utf-8")], "f")
    assert edited.data == "# coding: utf-8\né".encode()


@pytest.mark.parametrize(
    ("data", "why"),
    [
        ("Grüße rot".encode("latin-1"), "cp1252, which has no"),
        ("Привет rot".encode("cp1251"), "unknown encoding"),
        (b"\0rot", "not text"),
    ],
)
async def test_a_change_that_would_mix_encodings_is_refused(workspace, data, why):
    await workspace.write("f", data)
    with pytest.raises(SteerbotError, match=why):
        await use(edit_file, workspace, path="f", old="rot", new="да")
    if b"\0" not in data:
        with pytest.raises(SteerbotError, match=why):
            await use(write_file, workspace, path="f", content="да")
        await use(edit_file, workspace, path="f", old="rot", new="red")
    assert (workspace.root / "f").read_bytes() == (data if b"\0" in data else data.replace(b"rot", b"red"))


def test_matches_that_overlap_are_not_taken_for_one():
    with pytest.raises(SteerbotError, match="2 times, at lines 1, 2"):
        apply_edits(b"end\nend\nend\n", [Replacement("end\nend\n", "x\n")], "f")


def test_a_file_stays_utf8_in_spite_of_a_declaration_that_it_never_followed():
    text = '<meta charset="iso-8859-1">Grüße'
    assert in_the_form_of(text.encode(), f"{text}!", "f") == f"{text}!".encode()
