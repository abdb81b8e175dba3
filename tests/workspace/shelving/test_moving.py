"""The workspaces of a data folder go on the shelf as they are, and the folder stays as it was."""

import gzip
import hashlib
import json

import pytest

from bot.workspace.base import WorkspaceError, WorkspaceSpec
from bot.workspace.layout import Layout
from bot.workspace.shelving.moving import move_workspaces
from tests.workspace.conftest import git, publish, sh
from tests.workspace.shelving.pods import picture


def layout_of(workspace):
    return Layout(workspace.root.parents[2], workspace.root.parent.name)


@pytest.mark.stores("postgres")
async def test_threads_of_two_editions_come_to_pods_with_their_undo_whether_folded_or_not(
    site, open_workspaces, checkout, remote, tmp_path
):
    publish(checkout, {"bulk": "project's\n" * 50_000, ".gitignore": "node_modules\n"})
    spec = WorkspaceSpec(str(remote), "mkdir node_modules; touch node_modules/.package-lock.json")
    workspaces = await open_workspaces()
    scopes = {}
    for key in ("folded", "whole"):
        publish(checkout, {"edition": f"{key}\n"})
        thread = workspaces.get(key, spec)
        await sh(thread, "echo own > node_modules/own")
        await thread.checkpoint("run")
        await sh(thread, "echo mine > app.py")
        scopes[key] = layout_of(thread).key
    await workspaces.fold("folded")
    await workspaces.close()
    before = picture(tmp_path / "data")
    assert await move_workspaces(tmp_path / "data", site.shelf) == 2
    assert picture(tmp_path / "data") == before
    assert await site.stored_bytes("thread-") < 50_000
    await site.depot.remove_unused()
    publish(checkout, {"edition": "later\n"})
    for key, scope in scopes.items():
        assert await site.depot.note(scope) == b""
        assert (await site.depot.facts(scope, spec))["branch"] == "main"
        pod = await site.pod(scope, spec)
        changes = await pod.workspace.changes()
        assert "+mine" in changes.diff and "node_modules" not in changes.summary
        pod = await site.replace(pod, scope, spec)
        assert (await pod.workspace.restore("run", backup="undo")).left == ()
        look = "cat app.py edition node_modules/own; wc -l < bulk; git fetch -q; git show origin/main:edition"
        assert await sh(pod.workspace, look) == f"print(1)\n{key}\nown\n50000\nlater\n"
    assert site.set_ups == 0


async def test_a_clone_and_checkpoints_of_format_1_can_be_undone_and_can_fetch(site, checkout, remote, tmp_path):
    layout = Layout(tmp_path / "data", "old")
    layout.checkpoints.mkdir(parents=True)
    git(tmp_path, "clone", remote, layout.files)
    layout.ready_file.touch()
    layout.pack.write_bytes(b"old\nand what a failed checkpoint left")
    rows = [["app.py", 0o100644, hashlib.sha256(b"old\n").hexdigest(), 0, 4, ""]]
    for name in ("first", "latest", hashlib.sha256(b"run").hexdigest()):
        (layout.checkpoints / name).write_bytes(gzip.compress(json.dumps(rows).encode()))
    await move_workspaces(tmp_path / "data", site.shelf)
    spec = WorkspaceSpec(str(remote))
    assert await site.depot.facts("old", spec) == {}
    publish(checkout, {"app.py": "later\n"})
    pod = await site.pod("old", spec)
    assert await sh(pod.workspace, "git fetch -q; git show origin/main:app.py") == "later\n"
    await pod.workspace.checkpoint("next")
    pod = await site.replace(pod, "old", spec)
    assert await sh(pod.workspace, "git ls-remote --heads origin | wc -l") == "1\n"
    for label, text in (("run", b"old\n"), ("next", b"print(1)\n")):
        await pod.workspace.restore(label, backup=f"before {label}")
        assert await pod.workspace.read("app.py", 100) == text


async def test_a_move_can_be_repeated_until_a_pod_has_had_the_files(bare_site, workspace, tmp_path):
    scope = layout_of(workspace).key
    for text in (b"first", b"second"):
        await workspace.write("file", text)
        await move_workspaces(tmp_path / "data", bare_site.shelf)
    assert ((await bare_site.pod(scope)).files / "file").read_bytes() == b"second"
    with pytest.raises(WorkspaceError, match=f"{scope} was not moved. The database already has newer files"):
        await move_workspaces(tmp_path / "data", bare_site.shelf)


async def test_a_move_notices_what_the_store_did_not_keep(shelf, workspace, tmp_path, monkeypatch):
    await workspace.write("file", b"precious")

    async def spoil(scope, name, data, real=shelf.add):
        return await real(scope, name, data.replace(b"precious", b"spoiled!"))

    monkeypatch.setattr(shelf, "add", spoil)
    with pytest.raises(WorkspaceError, match=r"was not moved.*content has changed in the store"):
        await move_workspaces(tmp_path / "data", shelf)
