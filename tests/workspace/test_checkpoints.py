import random
import shutil
import subprocess

import pytest

from bot.workspace import pack, restoring
from bot.workspace.base import Changes, WorkspaceError, WorkspaceSpec
from tests.workspace.conftest import picture, sh


async def test_undo_brings_back_everything_and_can_itself_be_undone(make, remote):
    workspace = await make(WorkspaceSpec(str(remote)))
    await sh(
        workspace, "echo key > .env; chmod 600 .env; mkdir empty ro; touch ro/a; chmod 555 ro; ln -s /nowhere link"
    )
    await sh(workspace, "git init -q nested; printf 'a\\r\\n' > nested/$'odd\\n\\xff'; git branch node_modules/x")
    before = picture(workspace.root)
    await workspace.checkpoint("run/1")
    await sh(
        workspace, "chmod 755 ro; rm -rf .git .env empty nested link ro; mkdir link; touch link/a empty; ln -s / ro"
    )
    after = picture(workspace.root)
    await workspace.checkpoint("run/1")
    for _ in range(2):
        await workspace.restore("run/1", backup="undo")
        assert picture(workspace.root) == before
    await workspace.restore("undo", backup="redo")
    assert picture(workspace.root) == after


@pytest.mark.parametrize("seed", range(3))
async def test_any_checkpoint_of_a_random_history_is_restored(workspace, seed):
    rng, pictures = random.Random(seed), []
    for label in range(12):
        for _ in range(4):
            folders = [
                workspace.root,
                *(p for p in sorted(workspace.root.rglob("*")) if p.is_dir() and not p.is_symlink()),
            ]
            path, kind = rng.choice(folders) / rng.choice("abc"), rng.randrange(5)
            if path in folders:
                shutil.rmtree(path)
            elif kind > 1 or path.is_symlink():
                path.unlink(missing_ok=True)
            if kind <= 1:
                path.write_text(rng.choice("xyz"))
                path.chmod(rng.choice((0o600, 0o755)))
            elif kind == 2:
                path.mkdir()
            elif kind == 3:
                path.symlink_to("../nowhere")
        await workspace.checkpoint(str(label))
        pictures.append(picture(workspace.root))
    for label in rng.sample(range(12), 12):
        await workspace.restore(str(label), backup=f"before {label}")
        assert picture(workspace.root) == pictures[label]


async def test_an_edit_that_keeps_size_and_time_is_seen(workspace):
    await sh(workspace, "echo a > f; touch -d 2020-01-01 f; sleep 0.05")
    await workspace.checkpoint("1")
    await sh(workspace, "echo b > f; touch -d 2020-01-01 f")
    assert (await workspace.changes()).summary == "changed f"


async def test_a_restore_that_died_midway_is_finished_by_repeating_it(workspace, monkeypatch):
    await sh(workspace, "echo 1 > a; echo 1 > b")
    before = picture(workspace.root)
    await workspace.checkpoint("1")
    await sh(workspace, "echo 2 > a; echo 2 > b")
    after, replace = picture(workspace.root), restoring.replace
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(restoring, "replace", lambda name, *rest: replace(name, *rest) if name == "a" else 1 / 0)
        await workspace.restore("1", backup="2")
    assert (await workspace.restore("1", backup="2")).changed
    assert picture(workspace.root) == before
    await workspace.restore("2", backup="3")
    assert picture(workspace.root) == after


async def test_a_checkpoint_that_cannot_be_made_or_trusted_says_so(workspace, monkeypatch):
    monkeypatch.setattr(pack, "MAX_BYTES", 1000)
    await sh(workspace, "seq 1000 > huge")
    with pytest.raises(WorkspaceError, match="huge"):
        await workspace.checkpoint("1")
    with pytest.raises(WorkspaceError, match="no such checkpoint"):
        await workspace.restore("1", backup="2")
    await sh(workspace, "rm huge; echo old > a")
    await workspace.checkpoint("1")
    await sh(workspace, "echo new > a")
    (workspace.root.parent / "checkpoints/pack").write_bytes(b"rot\n")
    assert (await workspace.restore("1", backup="2")).left == ("a (its copy in the checkpoint is damaged)",)
    assert [path.name for path in workspace.root.iterdir()] == ["a"] and await workspace.read("a", 9) == b"new\n"


async def test_changes_put_hooks_first_cover_commits_and_leave_out_gits_bookkeeping(make, remote, tmp_path):
    workspace = await make(WorkspaceSpec(str(remote)))
    assert await workspace.changes() == Changes()
    await workspace.checkpoint("1")
    await workspace.save("output.txt", b"long")
    assert await workspace.changes() == Changes()
    await sh(workspace, "echo 'print(2)' > app.py; git commit -qam Fix")
    await workspace.checkpoint("2")
    assert (await workspace.changes()).summary == "changed app.py"
    await sh(workspace, "touch .a{1..500}; seq 99999 > .a1; printf 'true\\n\\0\\nsend-keys' > .git/hooks/pre-push")
    await sh(workspace, f"git config core.fsmonitor 'touch {tmp_path}/ran'")
    changes = await workspace.changes()
    lines = changes.summary.splitlines()
    assert [line.split()[1] for line in lines[:2]] == [".git/config", ".git/hooks/pre-push"]
    assert lines[2] == "changed app.py" and lines[-1] == "and in the top folder: 461 added"
    assert all(text in changes.diff for text in ("+send-keys", "fsmonitor", "-print(1)\n+print(2)", "is cut"))
    assert not (tmp_path / "ran").exists()


async def test_changes_show_a_commit_that_the_files_no_longer_hold(make, remote):
    workspace = await make(WorkspaceSpec(str(remote)))
    await workspace.checkpoint("1")
    await sh(workspace, "echo surprise > app.py; git commit -qam Tidy; echo 'print(1)' > app.py")
    changes = await workspace.changes()
    assert "unpushed commits" in changes.summary and "+surprise" in changes.diff


async def test_the_diff_is_one_that_git_can_apply(workspace, tmp_path):
    await sh(workspace, "seq 20000 > long; seq 50 > short; echo a > gone; printf a > unended; seq 9 > grown")
    await workspace.checkpoint("1")
    shutil.copytree(workspace.root, tmp_path / "copy")
    await sh(workspace, "sed -i 9000d long; sed -i '1d;25s/$/x/;50d' short; rm gone; printf b > unended; seq 3 > new")
    await sh(workspace, "echo 9 >> grown")
    diff = (await workspace.changes()).diff
    subprocess.run(["git", "apply"], input=diff, text=True, cwd=tmp_path / "copy", check=True)
    assert len(diff) < 1000
    assert subprocess.run(["diff", "-r", workspace.root, tmp_path / "copy"]).returncode == 0
