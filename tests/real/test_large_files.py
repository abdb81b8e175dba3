"""A project that uses the real Git LFS."""
# ruff: noqa: F811  (fixtures from another folder)

from bot.workspace import checkout as checkouts
from bot.workspace.base import WorkspaceSpec
from tests.workspace.conftest import checkout, git, make, open_workspaces, publish, remote, sandbox, sh  # noqa: F401


def track(checkout):
    git(checkout, "remote", "add", "origin", f"file://{checkout.parent}/remote.git")
    git(checkout, "lfs", "install", "--local")
    git(checkout, "lfs", "track", "*.bin")


def publish_large(checkout, text):
    (checkout / "model.bin").write_text(text)
    git(checkout, "add", "-A")
    git(checkout, "commit", "-m", "Weights")
    git(checkout, "push", "origin", "main")


async def test_large_files_are_there_follow_a_rebase_and_can_be_pushed(make, checkout, remote):
    track(checkout)
    publish_large(checkout, "first\n")
    workspace = await make(WorkspaceSpec(f"file://{remote}"))
    await workspace.checkpoint("run")
    assert await sh(workspace, "cat model.bin; git status --short") == "first\n"
    publish_large(checkout, "second\n")
    await sh(workspace, "git fetch -q; git rebase -q origin/main")
    assert await workspace.read("model.bin", 99) == b"second\n"
    assert (await workspace.changes()).summary == ""

    await sh(workspace, "echo third > model.bin; git commit -qam Ours")
    await sh(workspace, "git push -q origin HEAD:main", outside=True)
    git(checkout, "pull", "origin", "main")
    assert (checkout / "model.bin").read_text() == "third\n"


async def test_without_git_lfs_the_model_is_told_that_the_files_are_pointers(make, checkout, remote, monkeypatch):
    track(checkout)
    publish_large(checkout, "first\n")
    monkeypatch.setattr(checkouts, "has_lfs", lambda: False)
    assert "git-lfs is not installed" in (await make(WorkspaceSpec(str(remote)))).describe()


async def test_a_failure_of_git_lfs_shows_no_thread_the_token(make, checkout, remote, model, tmp_path):
    model.key, model.pages = None, {"/lfs/objects/batch": 503}
    track(checkout)
    publish_large(checkout, "first\n")
    (checkout / ".lfsconfig").write_text(f"[lfs]\nurl = {model.origin}/lfs\n")
    git(checkout, "add", "-A")
    git(checkout, "commit", "-m", "Move the large files")
    git(checkout, "push", "--no-verify", "origin", "main")
    workspace = await make(WorkspaceSpec(f"file://{remote}", credentials={"GIT_TOKEN": "ghp-the-projects-token"}))
    assert "only pointers" in workspace.describe()
    assert await sh(workspace, "grep -rls GIT_TOKEN /upstream . ~ || true") == ""
    assert any("GIT_TOKEN" in log.read_text() for log in tmp_path.rglob("lfs-logs/*.log"))
