"""Undo restores all that cannot be made again, from any state, and says what it left."""

import asyncio
import errno
import gzip
import hashlib
import json
import os
import threading

import pytest

from bot.core.reports import shortfall
from bot.workspace import pack, saving, scan
from bot.workspace.base import WorkspaceError, WorkspaceSpec
from tests.workspace.conftest import disk_use, picture, sh

INSTALL = "mkdir -p node_modules/left; echo pad > node_modules/left/index.js; touch node_modules/.package-lock.json"


def pack_of(workspace):
    return workspace.root.parent / "checkpoints/pack"


@pytest.mark.parametrize("wreck", ["mv .steerbot/*.csv moved; echo oops > moved", "git clean -qfdx"])
async def test_attachments_come_back_whether_they_came_before_the_run_or_during_it(make, remote, wreck):
    workspace = await make(WorkspaceSpec(str(remote)))
    early = await workspace.save("early.csv", b"1,2\n")
    await workspace.checkpoint("run")
    late = await workspace.save("late.txt", b"sent with a steer\n")
    await sh(workspace, f"echo oops > {late}; {wreck}")
    restored = await workspace.restore("run", backup="undo")
    assert restored.changed and not shortfall(restored)
    assert await workspace.read(early, 99) == b"1,2\n"
    assert await workspace.read(late, 99) == b"sent with a steer\n"
    assert await sh(workspace, "git status --short") == ""


async def test_an_attachment_that_an_earlier_run_removed_stays_removed(workspace):
    path = await workspace.save("secret.txt", b"x")
    await sh(workspace, f"rm {path}")
    await workspace.checkpoint("later run")
    assert not (await workspace.restore("later run", backup="undo")).changed
    assert not await workspace.exists(path)


@pytest.mark.parametrize(
    "made_by",
    [
        f"git init -q; {INSTALL}; git add -f node_modules/left",
        f"git init -q; {INSTALL}; git add .; git update-index --index-version 4",
        f"git init -q; {INSTALL}; git add .; git update-index --split-index",
        f"git init -q --object-format=sha256; {INSTALL}; git add .",
        f"git init -q web; cd web; {INSTALL}; git add .",
        "mkdir -p node_modules .venv target __pycache__; for d in * .venv; do echo mine > $d/notes; done",
    ],
)
async def test_a_folder_with_a_caches_name_comes_back_if_it_is_tracked_or_no_tool_made_it(workspace, made_by):
    await sh(workspace, made_by)
    before = picture(workspace.root)
    await workspace.checkpoint("run")
    await sh(workspace, "rm -rf * .venv")
    assert not (await workspace.restore("run", backup="undo")).left
    assert picture(workspace.root) == before


@pytest.mark.parametrize("version", [2, 4])
async def test_an_installed_cache_is_not_copied_and_is_named_when_it_cannot_be_put_back(workspace, version):
    await sh(workspace, f"git init -q; touch a node_modules.txt; git add .; git update-index --index-version {version}")
    await sh(workspace, f"{INSTALL}; echo $((6 * 7))-in-a-cache > node_modules/big")
    await workspace.checkpoint("run")
    assert b"42-in-a-cache" not in pack_of(workspace).read_bytes()
    await sh(workspace, "rm -r a node_modules/left; touch node_modules/new")
    restored = await workspace.restore("run", backup="undo")
    assert restored.left == ("node_modules (a cache, which its tool can make again; 1 file changed or gone)",)
    assert await sh(workspace, "ls a node_modules") == "a\n\nnode_modules:\nbig\nnew\n"


async def test_a_mark_that_the_run_adds_does_not_make_a_cache_of_what_was_there(workspace):
    await sh(workspace, "mkdir target; echo plan > target/q3")
    before = picture(workspace.root)
    await workspace.checkpoint("run")
    await sh(workspace, f"touch target/CACHEDIR.TAG; echo oops > target/q3; {INSTALL}")
    after = picture(workspace.root)
    await workspace.restore("run", backup="undo")
    assert picture(workspace.root) == before
    await workspace.restore("undo", backup="redo")
    assert picture(workspace.root) == after


async def test_the_home_comes_back_and_a_loss_in_tmp_is_named(workspace):
    await sh(workspace, "echo mine > ~/notes; echo draft > /tmp/draft")
    await workspace.checkpoint("run")
    await sh(workspace, "rm ~/notes /tmp/draft; touch ~/.bashrc")
    restored = await workspace.restore("run", backup="undo")
    assert restored.left == ("/tmp (temporary files; 1 file changed or gone)",)
    assert await sh(workspace, "ls -A ~; cat ~/notes") == "notes\nmine\n"


@pytest.mark.parametrize(
    ("wreck", "lost"),
    [
        ("seq 99999 > big", ["big"]),
        ('python3 -S -c \'import os\nfor _ in range(1500): os.mkdir("d"); os.chdir("d")\'', ["d/" * 200 + "d"]),
        ("mkdir -p x/y z; touch x/{1..60} x/y/a z/b", ["x/y", "z"]),
        ("mkdir new; touch new/a; mkfifo src/pipe; chmod 0 new/a new src/a src .", ["src/pipe"]),
    ],
)
async def test_undo_works_from_a_state_that_cannot_be_checkpointed(workspace, monkeypatch, wreck, lost):
    monkeypatch.setattr(pack, "MAX_BYTES", 10_000)
    monkeypatch.setattr(scan, "MAX_ENTRIES", 50 if "60" in wreck else 500)
    await sh(workspace, "mkdir src; echo old > src/a")
    before = picture(workspace.root)
    await workspace.checkpoint("run")
    await sh(workspace, f"echo new > src/a; {wreck}")
    restored = await workspace.restore("run", backup="undo")
    assert picture(workspace.root) == before
    assert (restored.left, list(restored.lost)) == ((), lost)
    await workspace.restore("undo", backup="redo")
    assert await workspace.read("src/a", 9) == b"new\n"


async def test_a_sparse_file_is_stored_and_restored_without_its_holes(workspace):
    await sh(workspace, "truncate -s 2G empty; truncate -s 1G disk; echo middle >> disk; truncate -s 3G disk")
    await workspace.checkpoint("run")
    await sh(workspace, "rm disk; truncate -s 1G empty")
    await workspace.restore("run", backup="undo")
    assert await sh(workspace, "stat -c %s disk empty") == f"{3 * 2**30}\n{2 * 2**30}\n"
    assert await sh(workspace, "tail -c +$((2**30 + 1)) disk | head -c 8") == "middle\n\0"
    assert disk_use(workspace.root.parent) < 2**20


async def test_a_checkpoint_that_runs_out_of_space_gives_it_back(workspace, monkeypatch):
    await sh(workspace, "echo kept > a")
    await workspace.checkpoint("1")
    await sh(workspace, "for n in {1..200}; do seq $n > file$n; done")
    write = os.pwrite

    def write_until_full(file, data, position):
        if position > 5000:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(file, data, position)

    monkeypatch.setattr(os, "pwrite", write_until_full)
    with pytest.raises(WorkspaceError, match="No space"):
        await workspace.checkpoint("2")
    assert pack_of(workspace).read_bytes() == b"kept\n"


async def test_what_a_killed_checkpoint_wrote_is_given_back_by_the_next(workspace):
    await sh(workspace, "echo kept > a")
    await workspace.checkpoint("1")
    pack_of(workspace).write_bytes(b"kept\nhalf of a checkpoint")
    await workspace.checkpoint("2")
    assert pack_of(workspace).read_bytes() == b"kept\n"


async def test_a_stopped_checkpoint_has_stopped_writing_and_keeps_nothing(workspace, monkeypatch):
    await sh(workspace, "head -c 20M /dev/urandom > big")
    writing, stopped, positions = threading.Event(), threading.Event(), []
    write = pack.write_at

    def write_when_stopped(file, data, position):
        writing.set()
        stopped.wait()
        positions.append(position)
        write(file, data, position)

    monkeypatch.setattr(pack, "write_at", write_when_stopped)
    task = asyncio.create_task(workspace.checkpoint("run"))
    await asyncio.to_thread(writing.wait)
    task.cancel()
    asyncio.get_running_loop().call_soon(stopped.set)
    await asyncio.wait([task])
    assert task.cancelled() and positions == [0]
    assert pack_of(workspace).stat().st_size == 0
    assert not await workspace.has_checkpoint("run")


async def test_a_checkpoint_of_format_1_restores_what_it_has_and_leaves_what_it_left_out(workspace):
    await sh(workspace, "echo new > a; mkdir node_modules .steerbot; touch node_modules/x .steerbot/sent ~/notes")
    store = pack_of(workspace).parent
    store.mkdir()
    pack_of(workspace).write_bytes(b"old\nand what a failed checkpoint left")
    rows = [["a", 0o100644, hashlib.sha256(b"old\n").hexdigest(), 0, 4, ""]]
    for name in ("first", "latest", hashlib.sha256(b"run").hexdigest()):
        (store / name).write_bytes(gzip.compress(json.dumps(rows).encode()))
    restored = await workspace.restore("run", backup="undo")
    assert [line.split()[0] for line in restored.left] == [".steerbot", "node_modules", "/home/sandbox"]
    assert await sh(workspace, "cat a node_modules/x .steerbot/sent ~/notes") == "old\n"
    assert pack_of(workspace).read_bytes() == b"old\nnew\n"
    await workspace.save("later.txt", b"sent since the upgrade")
    await workspace.restore("run", backup="again")
    assert await workspace.exists(".steerbot/sent")


async def test_only_the_newest_long_outputs_are_kept_and_none_is_copied_or_counts_as_a_change(workspace, monkeypatch):
    monkeypatch.setattr(saving, "MAX_OUTPUTS_BYTES", 2500)
    await workspace.checkpoint("1")
    paths = []
    for number in range(5):
        paths.append(await workspace.save_output("output.txt", b"x" * 1000))
        if number < 4:
            os.utime(workspace.root / paths[-1], (number, number))
    assert [await workspace.exists(path) for path in paths] == [False, False, False, True, True]
    await workspace.checkpoint("2")
    assert b"xxx" not in pack_of(workspace).read_bytes()
    assert paths[-1] not in (await workspace.changes()).summary
    assert not (await workspace.restore("1", backup="undo")).changed


async def test_the_thread_and_the_model_are_told_what_was_not_restored(bot, chat, model):
    thread, request = await bot.begin()
    request.call("shell", command=f"{INSTALL}; touch a")
    (await model.next()).say("Installed.")
    await bot.idle(thread)
    await chat.say(thread, "clean up")
    (await model.next()).call("shell", command="rm -r node_modules a")
    (await model.next()).say("Cleaned.")
    await bot.idle(thread)
    await chat.say(thread, "!undo")
    report = await bot.post(thread, "Apart from those below")
    assert "Not restored:\n• node_modules (a cache" in report.text and (bot.workspace() / "a").exists()
    await bot.idle(thread)
    await chat.say(thread, "go on")
    assert "Not restored:\n• node_modules" in (await model.next()).text


async def test_what_set_up_installed_comes_back_every_time(make, remote):
    workspace = await make(WorkspaceSpec(str(remote), setup=INSTALL))
    for run in ("first", "second"):
        await workspace.checkpoint(run)
        await sh(workspace, "rm -r node_modules")
        assert not (await workspace.restore(run, backup=f"undo-{run}")).left
        assert await sh(workspace, "cat node_modules/left/index.js") == "pad\n"
