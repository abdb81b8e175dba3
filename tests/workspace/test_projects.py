"""Clones, pushes, and work in a person's own folder."""

import asyncio

import pytest

from bot.workspace.base import WorkspaceError, WorkspaceSpec
from tests.workspace.conftest import confining, git

COMMIT = "echo 'print(2)' > app.py && git add -A && git commit -qm Fix"


@confining
async def test_committing_needs_nothing_and_pushing_needs_outside(make, remote):
    workspace = await make(WorkspaceSpec(project=str(remote), git_name="Fix Bot"))
    result = await workspace.run(f"{COMMIT} && echo committed && git push")
    assert "committed" in result.output and result.exit_code != 0
    result = await workspace.run(f"git push && ! touch {remote}/hooks/update", outside=True)
    assert result.exit_code == 0, result.output
    assert git(remote, "log", "-1", "--format=%an %s", workspace.branch) == "Fix Bot Fix\n"
    assert not (remote / "commondir").exists()
    assert all(path.stat().st_nlink == 1 for path in workspace.root.rglob("*") if path.is_file())
    assert await workspace.instructions() == "Run the tests."


async def test_a_push_to_a_checkout_does_not_show_its_files(make, checkout):
    (checkout / ".env").write_text("secret")
    workspace = await make(WorkspaceSpec(project=str(checkout)))
    result = await workspace.run(f"{COMMIT} && git push -q; ls -A {checkout}", outside=True)
    assert result.output == ".git\n" and workspace.branch in git(checkout, "branch")


@pytest.mark.parametrize("login", ["", "x-access-token:t0ken@"])
async def test_a_listed_token_pushes_over_http_and_is_not_kept_in_the_clone(make, remote, git_host, login, tmp_path):
    port = await git_host()
    spec = WorkspaceSpec(project=f"http://{login}127.0.0.1:{port}/remote.git", credentials={"GIT_TOKEN": "t0ken"})
    workspace = await make(spec)
    result = await workspace.run(f"{COMMIT} && git push", outside=True)
    assert workspace.branch in git(remote, "branch"), result.output
    assert not [path for path in (tmp_path / "data").rglob("*") if path.is_file() and b"t0ken" in path.read_bytes()]


async def test_a_clone_that_failed_or_was_stopped_is_made_again(open_workspaces, remote, tmp_path):
    workspaces = await open_workspaces()
    with pytest.raises(WorkspaceError, match="Cannot clone"):
        await workspaces.get("thread", WorkspaceSpec(str(tmp_path / "missing"))).prepare()
    workspace = workspaces.get("thread", WorkspaceSpec(str(remote)))
    for delay in (0, 0.005, 0.015):
        task = asyncio.create_task(workspace.prepare())
        await asyncio.sleep(delay)
        task.cancel()
        await asyncio.wait([task])
    assert (await workspace.run("git status --short --branch")).output == f"## {workspace.branch}\n"


@confining
async def test_in_place_what_the_host_trusts_cannot_be_read_changed_made_or_swapped(open_workspaces, checkout):
    (checkout / ".env").write_text("secret")
    (checkout / "conf").mkdir()
    (checkout / "conf/bot.toml").write_text("kept")
    git(checkout, "config", "core.hooksPath", ".husky/_")
    (checkout / ".git/hooks/post-merge").symlink_to("../../merged.sh")
    protected = (checkout / "conf/bot.toml", checkout / "steerbot.toml")
    workspaces = await open_workspaces()
    workspace = workspaces.get("t", WorkspaceSpec(in_place=checkout, protected=protected, hidden=(checkout / ".env",)))
    files = [".env", "conf/bot.toml", "steerbot.toml", ".git/config", ".git/commondir", ".git/hooks/pre-push"]
    files += [".git/config.worktree", ".husky/_/pre-push", "merged.sh"]
    attempts = [f"echo x > {path}" for path in files] + [f"mv {path} moved" for path in (".git", "conf", ".env")]
    attempts += ["ln .env copy", "mv .git/hooks .git/old", "git config core.pager x", "mkdir .git/modules/new"]
    script = "".join(f"({attempt}) 2>&- && echo 'DID {attempt}'; " for attempt in attempts)
    result = await workspace.run(f"cat .env conf/bot.toml; {script} {COMMIT}")
    assert (result.output, result.exit_code) == ("kept", 0)
    assert git(checkout, "show", "--format=%s", "--name-only").split() == ["Fix", "app.py", "conf/bot.toml"]
    assert not any((checkout / name).exists() for name in ("steerbot.toml", ".husky", ".git/commondir"))

    (checkout / "link").symlink_to(".git")
    for path in (*files, "link/config", "conf/../.ENV"):
        with pytest.raises(WorkspaceError, match=r"protected|hidden"):
            await workspace.write(path, b"x")
    with pytest.raises(WorkspaceError, match="hidden"):
        await workspace.read(".env", 10)
    await workspaces.remove("t")
    assert (checkout / ".env").read_text() == "secret"


async def test_in_place_a_linked_work_tree_commits(make, checkout, tmp_path):
    git(checkout, "worktree", "add", tmp_path / "linked")
    workspace = await make(WorkspaceSpec(in_place=tmp_path / "linked"))
    result = await workspace.run(
        f"{COMMIT} && ! rm .git && ! git config a.b c && ! touch $(git rev-parse --git-dir)/commondir"
    )
    assert result.exit_code == 0, result.output
    assert git(checkout, "log", "-1", "--format=%s", "linked") == "Fix\n"


async def test_in_place_the_data_folder_is_hidden_and_left_out_of_checkpoints(make, tmp_path):
    workspace = await make(WorkspaceSpec(in_place=tmp_path))
    await workspace.checkpoint("before")
    assert (await workspace.run("ls -A data; touch new; git init -q 2>&- && echo made")).output == ""
    assert (await workspace.changes()).summary == "added new"


async def test_in_place_guards_outlast_another_command_and_are_not_changes(make, checkout):
    workspace = await make(WorkspaceSpec(in_place=checkout, protected=(checkout / "steerbot.toml",)))
    await workspace.checkpoint("before")
    async with workspace.spawn(["sh", "-c", "read -r go; rmdir steerbot.toml; echo x > steerbot.toml"]) as process:
        await workspace.run("true")
        assert (await workspace.changes()).summary == ""
        process.stdin.write(b"go\n")
        assert await process.wait() != 0
    assert not (checkout / "steerbot.toml").exists()


async def test_in_place_a_link_that_cannot_be_protected_is_refused(make, checkout):
    (checkout / "steerbot.toml").symlink_to("app.py")
    workspace = await make(WorkspaceSpec(in_place=checkout, protected=(checkout / "steerbot.toml",)))
    with pytest.raises(WorkspaceError, match="symbolic link"):
        await workspace.run("true")


@confining
async def test_in_place_a_process_dies_when_a_save_lifts_the_guard_from_a_hidden_file(open_workspaces, checkout):
    (checkout / ".env").write_text("old")
    workspace = (await open_workspaces()).get("t", WorkspaceSpec(in_place=checkout, hidden=(checkout / ".env",)))
    async with workspace.spawn(["sh", "-c", "echo up; sleep 100"]) as process:
        await process.stdout.readline()
        (checkout / "saved").write_text("new")
        (checkout / "saved").replace(checkout / ".env")
        assert await process.wait() == 137
