import asyncio
import base64
import json

import pytest

from bot.core.errors import SteerbotError
from bot.tools import converter, documents
from bot.tools.editing import write_file
from bot.tools.files import read_file, send_file
from bot.tools.search import search_files
from bot.workspace.folder import Folder
from bot.workspace.helpers import View, run_helper
from bot.workspace.instructions import read_instructions
from tests.fakes.documents import pdf, word, workbook
from tests.fakes.pictures import picture
from tests.workspace.conftest import alive, nap, sh, until, use


async def read(workspace, name, data, **arguments):
    await workspace.write(name, data)
    return await use(read_file, workspace, path=name, **arguments)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
async def test_text_is_numbered_and_read_in_its_own_encoding(workspace, encoding):
    data = "één\r\nweiß\x0c\r\n\r\nend".encode(encoding)
    assert (await read(workspace, "f", data, offset=2)).text == "2\tweiß\x0c\n3\t\n4\tend"
    assert (await use(search_files, workspace, pattern="^één$")).text == "f:1:één"


async def test_a_picture_is_known_by_its_bytes(workspace):
    result = await read(workspace, "shot.txt", picture(kind="WEBP"))
    assert [image[:22] for image in result.images] == ["data:image/png;base64,"]
    broken = await read(workspace, "shot.png", picture()[:30])
    assert not broken.images and "damaged" in broken.text


async def test_a_pdf_comes_by_page_and_a_scan_as_a_picture(workspace):
    result = await read(workspace, "a.pdf", pdf("Alpha", "", "Gamma"))
    assert result.text.startswith("[Page 1 of 3]\nAlpha\n[Page 2 of 3]\n[Picture 1]\n[It has no text.")
    assert result.text.endswith("[Page 3 of 3]\nGamma") and len(result.images) == 1
    one = await use(read_file, workspace, path="a.pdf", part="3")
    assert "Alpha" not in one.text and "Gamma" in one.text and len(one.images) == 1
    with pytest.raises(SteerbotError, match="from 1 to 3"):
        await use(read_file, workspace, path="a.pdf", part="4")


async def test_word_and_excel_keep_their_tables(workspace):
    text = (await read(workspace, "a.docx", word("max_size is *2*", ["Part", "Price"]))).text
    assert text.startswith("max_size is *2*") and "| Part | Price |" in text
    book = workbook(First=[["=1+1"]], Sales=[["Region", "Sum"], ["North, East", 0.1 + 0.2], ["South", 12]])
    text = (await read(workspace, "a.xlsx", book, part="sales")).text
    assert text.startswith("[Sheets: First, Sales.") and "empty cells. There are 1." in text
    assert text.endswith('.]\n[Sheet Sales, up to row 3]\nRegion,Sum\n"North, East",0.3\nSouth,12')


async def test_a_notebook_shows_its_cells_outputs_and_plots(workspace):
    outputs = [{"text": ["row\n"] * 9000}, {"data": {"image/png": base64.b64encode(picture()).decode()}}]
    cells = [{"cell_type": "code", "source": ["a = 1\n", "plot(a)"], "outputs": outputs}]
    result = await read(workspace, "a.ipynb", json.dumps({"cells": cells}).encode())
    assert result.text.startswith("[Cell 1 of 1: code]\na = 1\nplot(a)\n[Output]\nrow\n")
    assert "left out" in result.text and result.text.endswith("[Picture 1]") and len(result.images) == 1


async def test_a_damaged_or_slow_document_costs_one_call(workspace, monkeypatch):
    with pytest.raises(SteerbotError, match="damaged"):
        await read(workspace, "a.pdf", b"%PDF-1.4 and no more")
    monkeypatch.setattr(documents, "MAX_SECONDS", 0)
    with pytest.raises(SteerbotError, match="in 0 s"):
        await read(workspace, "a.pdf", pdf("Alpha"))


async def test_a_helper_sees_only_its_view_and_dies_with_its_call(tmp_path):
    for name in ("shown/a", "shown/hidden", "other"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"<{name}>")
    view = View([tmp_path / "shown"], hidden=[tmp_path / "shown/hidden"])
    script = f"cd {tmp_path}; /bin/cat shown/a shown/hidden other; echo x > shown/a"
    assert (await run_helper(["/bin/sh", "-c", script], b"", view))[1] == b"<shown/a>"
    assert (tmp_path / "shown/a").read_text() == "<shown/a>"
    seconds = nap()
    sleeping = asyncio.create_task(run_helper(["/bin/sleep", seconds], b"", view))
    await until(lambda: len(alive(seconds)) > 2)
    sleeping.cancel()
    await asyncio.wait([sleeping])
    assert not alive(seconds)


async def test_file_tools_and_commands_share_one_tmp(workspace):
    await use(write_file, workspace, path="/tmp/out/a.txt", content="one\n")
    await sh(workspace, "cat /tmp/out/a.txt > /tmp/b.txt; ln -s /etc/passwd /tmp/link")
    assert (await use(read_file, workspace, path="/tmp/b.txt")).text == "1\tone"
    assert (await use(search_files, workspace, pattern="one", path="/tmp/out")).text == "/tmp/out/a.txt:1:one"
    assert (await use(send_file, workspace, path="/tmp/b.txt")).send == "/tmp/b.txt"
    for path in ("/tmp/link", "/tmp/../ready"):
        with pytest.raises(SteerbotError, match="outside"):
            await use(read_file, workspace, path=path)


def test_a_documents_pictures_are_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(converter, "MAX_PICTURE_BYTES", 10, raising=False)
    pictures = converter.Pictures()
    labels = [pictures.add(bytes(size)) for size in (6, 6, 4)]
    assert labels == ["[Picture 1]", "[A picture, not shown.]", "[Picture 2]"]


def test_a_notebook_keeps_short_lines_beside_a_huge_one():
    cell = {"cell_type": "code", "source": "", "outputs": [{"text": f"start\n{'x' * 5000}\nValueError: no"}]}
    text = converter.convert("notebook", json.dumps({"cells": [cell]}).encode(), "")["text"]
    assert text.endswith("start\n[Lines are left out here.]\nValueError: no")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
def test_a_projects_notes_are_never_cut_in_silence(tmp_path, encoding):
    for length, ending in ((31_000, "end"), (40_000, "for the rest.]")):
        (tmp_path / "AGENTS.md").write_text("x" * length + "end", encoding)
        assert read_instructions(Folder(tmp_path, "/workspace"), str).endswith(ending)
