import pytest

from bot.workspace import shadow
from bot.workspace.folder import Folder


def test_a_sync_that_fails_halfway_does_not_undo_what_the_process_writes_next(tmp_path, monkeypatch):
    real, copy = tmp_path / "real", tmp_path / "copy"
    for folder in (real, copy):
        folder.mkdir()
    pair = shadow._Pair(real=Folder(real, str(real), ()), copy=Folder(copy, str(copy), ()))
    (copy / "log").write_text("one\n")
    (copy / "tasks.tmp").write_text("[]")
    carry = shadow._carry

    def vanishing(path, **sides):
        if path == "tasks.tmp":
            (copy / path).unlink()
        carry(path, **sides)

    with monkeypatch.context() as patch, pytest.raises((OSError, shadow.WorkspaceError)):
        patch.setattr(shadow, "_carry", vanishing)
        pair.sync()
    (copy / "log").write_text("one\ntwo\n")
    pair.sync()
    assert (real / "log").read_text() == (copy / "log").read_text() == "one\ntwo\n"
