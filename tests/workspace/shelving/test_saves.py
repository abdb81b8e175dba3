"""A save keeps all of a thread's files, sends only what is new, and leaves the next pod as the last one was."""

import asyncio
import itertools
import os
import random
import socket
import time

import pytest

from bot.workspace import scan
from bot.workspace.base import WorkspaceError
from bot.workspace.guards import PLACEHOLDER_MODE
from bot.workspace.shelving import listing, reading
from tests.workspace.conftest import git, sh
from tests.workspace.shelving.conftest import both_shelves

MB = 2**20
CACHE = "mkdir node_modules; touch node_modules/.package-lock.json; echo one > node_modules/dep"


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


@both_shelves
async def test_a_new_pod_has_every_kind_of_file_as_the_last_one_had_it(site):
    pod = await site.pod()
    await sh(
        pod.workspace,
        f"""{CACHE}; mkdir -p empty locked/inner; echo x > locked/inner/f; chmod 500 locked/inner locked
        echo run > tool; chmod 4751 tool; ln tool locked-out; ln -s /etc/passwd out; ln -s gone dangling; mkfifo pipe
        printf a > "$(printf 'odd\\n\\377 name')"; : > nothing; touch -d 1969-01-01 nothing; touch -hd 2001-01-01 out
        echo home > ~/.profile; echo tmp > /tmp/scratch
        name=$(printf 'd%.0s' $(seq 200)); for i in $(seq 25); do mkdir $name; cd $name; done; echo deep > f""",
    )
    (pod.files / "large").write_bytes(noise(9 * MB))
    (pod.layout.agent_home / "session").write_text("agent")
    before = pod.picture()
    await pod.save(b"first")
    assert await site.depot.note("a") == b"first"
    await site.lose_bot()
    after = await site.pod()
    assert after.picture() == before
    assert await sh(after.workspace, "cat tool ~/.profile /tmp/scratch") == "run\nhome\ntmp\n"
    assert await after.save(b"first") == 0


async def test_a_thread_that_has_never_saved_has_no_note_and_no_files(bare_site):
    assert await bare_site.depot.note("a") is None
    pod = await bare_site.pod()
    assert await bare_site.depot.note("a") is None
    assert not any(pod.picture().values()) and not pod.layout.ready_file.exists()


async def test_the_holes_of_a_sparse_file_are_neither_sent_nor_written(bare_site):
    pod = await bare_site.pod()
    with (pod.files / "sparse").open("wb") as file:
        file.seek(2**32)
        file.write(b"middle")
        file.truncate(2**33)
    assert await pod.save() < MB
    brought = (await bare_site.pod()).files / "sparse"
    with brought.open("rb") as file:
        file.seek(2**32 - 1)
        assert file.read(8) == b"\0middle\0"
    assert brought.stat().st_size == 2**33 and brought.stat().st_blocks * 512 < MB


async def test_placeholders_and_sockets_are_left_out_but_not_what_a_command_put_in_a_placeholder(
    bare_site, monkeypatch
):
    pod = await bare_site.pod()
    for folder in ("guarded", "guarded/inner", "way", "way/guarded"):
        (pod.files / folder).mkdir()
        (pod.files / folder).chmod(PLACEHOLDER_MODE)
    (pod.files / "way/own").write_text("kept")
    monkeypatch.chdir(pod.files)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
        await pod.save()
    assert sorted((await bare_site.pod()).picture()["files"]) == ["way", "way/own"]


async def test_what_its_owner_may_not_read_is_saved_and_keeps_its_mode(bare_site, monkeypatch):
    pod = await bare_site.pod()
    (pod.files / "shut").mkdir()
    (pod.files / "shut/secret").write_text("kept")
    (pod.files / "shut/secret").chmod(0)
    (pod.files / "shut").chmod(0)
    before = pod.picture()
    really_open = os.open

    def open_as_owner(name, flags, *arguments, dir_fd=None):
        """Root may read anything."""
        if name in ("shut", "secret") and not flags & os.O_PATH and not os.stat(name, dir_fd=dir_fd).st_mode & 0o400:
            raise PermissionError(13, "Permission denied")
        return really_open(name, flags, *arguments, dir_fd=dir_fd)

    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: 1000)
        patch.setattr(os, "open", open_as_owner)
        await pod.save()
    assert pod.picture() == before == (await bare_site.pod()).picture()


async def test_a_save_reads_and_sends_only_what_has_changed(bare_site, monkeypatch):
    pod = await bare_site.pod()
    (pod.files / "many").mkdir()
    for number in range(500):
        (pod.files / "many" / str(number)).write_bytes(noise(2000, number))
    (pod.files / "log").write_bytes(noise(6 * MB))
    pod = await bare_site.replace(pod)
    read = []
    monkeypatch.setattr(reading, "digest_of", lambda data, real=reading.digest_of: read.append(data) or real(data))
    (pod.files / "many/7").write_text("changed")
    assert await pod.save() < 2000 and read == [b"changed"]
    with (pod.files / "log").open("ab") as log:
        log.write(b"one more line")
    assert await pod.save() < 2000
    (pod.files / "many").rename(pod.files / "moved")
    assert await pod.save() < 50_000
    assert pod.picture() == (await bare_site.pod()).picture()


async def test_of_the_checkpoints_pack_only_the_new_end_is_read(site, monkeypatch):
    pod = await site.pod()
    await pod.workspace.write("large", noise(3 * MB + 50_000))
    await pod.workspace.checkpoint("1")
    pod = await site.replace(pod)
    await pod.workspace.write("small", b"new")
    await pod.workspace.checkpoint("2")
    read = []
    monkeypatch.setattr(reading, "digest_of", lambda data, real=reading.digest_of: read.append(data) or real(data))
    assert await pod.save() < 5000 and sum(map(len, read)) < 5000


@both_shelves
async def test_the_shelf_does_not_grow_as_saves_replace_each_other(bare_site):
    pod = await bare_site.pod()
    for number in range(40):
        (pod.files / "rewritten").write_bytes(noise(100_000 * (number % 2), number))
        (pod.files / f"kept-{number}").write_bytes(noise(100, number))
        await pod.save()
    assert await bare_site.stored_bytes() < 250_000
    for number in range(40):
        (pod.files / f"small-{number}").write_bytes(noise(100, -number))
        await pod.save()
    assert len(await bare_site.shelf.sizes("thread-a")) < 25
    assert pod.picture() == (await bare_site.pod()).picture()
    await bare_site.depot.remove("a")
    assert await bare_site.shelf.scopes("") == []


async def test_in_later_pods_undo_and_changes_work_as_before_and_a_checkpoint_reads_only_what_is_new(site, monkeypatch):
    pod = await site.pod()
    await sh(pod.workspace, f"{CACHE}; echo old > a; echo same > b; echo tmp > /tmp/kept")
    scan.wait_until_settled(time.time_ns())
    await pod.workspace.checkpoint("1")
    pod = await site.replace(await site.replace(pod))
    assert (await pod.workspace.changes()).summary == ""
    await sh(pod.workspace, "echo new > a")
    pod = await site.replace(pod)
    changes = await pod.workspace.changes()
    assert "-old\n+new" in changes.diff and "node_modules" not in changes.summary
    read = []
    monkeypatch.setattr(scan, "read_file", lambda *given, real=scan.read_file: read.append(given[0]) or real(*given))
    await pod.workspace.checkpoint("2")
    assert read == ["a"]
    pod = await site.replace(pod)
    restored = await pod.workspace.restore("1", backup="undo")
    assert (restored.changed, restored.left, restored.lost) == (True, (), ())
    assert await sh(pod.workspace, "cat a b node_modules/dep; echo two > node_modules/dep") == "old\nsame\none\n"
    pod = await site.replace(pod)
    assert "node_modules" in (await pod.workspace.changes()).summary


async def test_saves_beside_running_commands_and_checkpoints_each_leave_something_whole(site):
    pod = await site.pod()
    await pod.workspace.write("steady", b"0")
    once = "mkdir -p d/e; seq 2000 > d/e/f; mv d g; ln -s /etc d; rm -r g d"
    churn = f"cd /tmp; while [ ! -e /workspace/stop ]; do {once}; done"
    running = asyncio.create_task(sh(pod.workspace, churn))
    for number in range(1, 9):
        await pod.workspace.write("steady", b"%d" % number)
        await asyncio.gather(pod.workspace.checkpoint(str(number)), pod.save())
    await pod.save()
    await pod.workspace.write("stop", b"")
    await running
    after = await site.pod()
    assert not [path for path in after.picture()["tmp"] if "passwd" in path]
    await after.workspace.restore("3", backup="undo")
    assert await after.workspace.read("steady", 10) == b"3"


@pytest.mark.parametrize("was_saved", [True, False])
async def test_a_file_that_is_moved_while_a_save_lists_the_folders_is_not_lost(bare_site, monkeypatch, was_saved):
    pod = await bare_site.pod()
    for path in ("a", "z"):
        (pod.files / path).mkdir()
    (pod.files / "z/file").write_text("kept")
    if was_saved:
        await pod.save()
    (pod.files / "m").write_text("between")

    def move(data, real=reading.digest_of):
        if data == b"between":
            (pod.files / "z/file").rename(pod.files / "a/file")
        return real(data)

    monkeypatch.setattr(reading, "digest_of", move)
    await pod.save()
    assert ((await bare_site.pod()).files / "a/file").read_text() == "kept"


async def test_a_save_beside_a_git_that_never_rests_brings_back_a_repository_that_works(bare_site, monkeypatch):
    pod = await bare_site.pod()
    git(pod.files, "init")
    git(pod.files, "commit", "--allow-empty", "-m", "First")
    numbers = itertools.count()
    last_object = pod.files / ".git/objects/pack/z"
    last_object.write_text("commit now")
    lock = pod.files / ".git/index.lock"
    lock.touch()

    def commit(data, real=reading.digest_of):
        if data == b"commit now":
            lock.unlink()
            git(pod.files, "commit", "--allow-empty", "-m", str(next(numbers)))
            lock.touch()
            last_object.touch()  # so that each look meets another commit
        return real(data)

    monkeypatch.setattr(reading, "digest_of", commit)
    (pod.files / "Cargo.lock").write_text("kept")
    await pod.save()
    brought = (await bare_site.pod()).files
    git(brought, "add", "Cargo.lock")
    git(brought, "commit", "-m", "Last")
    assert git(brought, "log", "--format=%s").endswith("First\n")


async def test_a_save_whose_listing_no_pod_could_read_is_refused_and_the_last_one_stays(bare_site, monkeypatch):
    monkeypatch.setattr(listing, "MAX_LISTING_BYTES", 5000)
    pod = await bare_site.pod()
    (pod.files / "small").write_text("kept")
    await pod.save(b"good")
    before = pod.picture()
    for number in range(30):
        (pod.files / f"{number:0200}").mkdir()
    with pytest.raises(WorkspaceError, match="Cannot save the thread's files: their names take over"):
        await pod.save(b"bad")
    assert (await bare_site.pod()).picture() == before


async def test_folders_too_deep_for_a_checkpoint_are_saved_and_past_the_limit_they_are_named(bare_site, monkeypatch):
    monkeypatch.setattr(reading, "MAX_DEPTH", 350)
    pod = await bare_site.pod()
    deep = pod.layout.tmp / "/".join("d" * 350)
    deep.mkdir(parents=True)
    (deep / "file").write_text("kept")
    await pod.save(b"good")
    before = pod.picture()
    (deep / "deeper").mkdir()
    with pytest.raises(WorkspaceError, match=r"Cannot save the thread's files: tmp/d/d/.*nested over 350 deep"):
        await pod.save(b"bad")
    assert await bare_site.depot.note("a") == b"good" and (await bare_site.pod()).picture() == before


async def test_content_that_has_changed_in_the_store_is_not_passed_off_as_the_threads(bare_site):
    pod = await bare_site.pod()
    (pod.files / "file").write_bytes(noise(5000))
    await pod.save()
    sizes = await bare_site.shelf.sizes("thread-a")
    await bare_site.shelf.put("thread-a", max(sizes, key=sizes.get), noise(5000, seed=1))
    after = bare_site.empty_pod()
    with pytest.raises(WorkspaceError, match="damaged"):
        await after.cargo.bring()
    with pytest.raises(WorkspaceError, match="have not been brought"):
        await after.save()
