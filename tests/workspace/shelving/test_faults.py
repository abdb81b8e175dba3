"""Whatever breaks and whenever, the shelf has one whole save, and a pod that was replaced cannot touch it."""

import asyncio
import itertools
import os
import random
from contextlib import suppress

import pytest

from bot.core.errors import StoreError
from bot.workspace import pack, scan
from bot.workspace.base import WorkspaceError, WorkspaceSpec
from bot.workspace.folder import remove_tree
from bot.workspace.shelving import bundles, parts
from bot.workspace.shelving.heads import Overtaken
from bot.workspace.shelving.shelved_project import ShelvedProject
from tests.workspace.conftest import git, sh
from tests.workspace.shelving.conftest import both_shelves
from tests.workspace.shelving.pods import NO_PROJECT, Site

NAMES = ("a", "b", "c c", "\n", os.fsdecode(b"\xff"), "é" * 100)


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    """So that a few kilobytes are many chunks and bundles."""
    monkeypatch.setattr(pack, "CHUNK_BYTES", 1000)
    for module in (parts, bundles):
        monkeypatch.setattr(module, "PART_BYTES", 3000)
    monkeypatch.setattr(bundles, "_SMALL_BYTES", 750)
    monkeypatch.setattr(bundles, "_MOST_SMALL", 3)
    monkeypatch.setattr(scan, "_FINE_TICK_NS", 5_000_000)


class Watched:
    """A shelf that lets a test come before or after any one of its calls."""

    def __init__(self, shelf):
        self._shelf = shelf
        self._countdown = -1
        self._act = None

    def at(self, moment, act):
        """Each call has two moments."""
        self._countdown = moment
        self._act = act

    def has_acted(self):
        acted, self._countdown = self._countdown < 0, -1
        return acted

    def __getattr__(self, name):
        async def call(*arguments):
            await self._moment()
            result = await getattr(self._shelf, name)(*arguments)
            await self._moment()
            return result

        return call

    async def _moment(self):
        self._countdown -= 1
        if self._countdown == -1:
            await self._act()


def cut(pod, moment):
    """Breaks the pod's connection before or after one of its requests, until the returned function is called."""
    answer = pod.answer
    moments = itertools.count()
    was_cut = []

    def pass_moment():
        if next(moments) >= moment:
            was_cut.append(True)
            raise WorkspaceError("The connection broke.")

    async def breaking(request):
        pass_moment()
        answered = await answer(request)
        pass_moment()
        return answered

    def mend():
        pod.answer = answer
        return bool(was_cut)

    pod.answer = breaking
    return mend


def rewrite(pod, seed):
    """Most of the content goes, so that the save also moves the rest and removes parts."""
    for name in ("one", "two", "three"):
        (pod.files / name).write_bytes(random.Random(f"{seed}{name}").randbytes(1500))
    (pod.files / f"kept-{seed % 3}").write_text(str(seed))


def change_something(pod, chance):
    paths = sorted(path for mount in pod.mounts for path in mount.rglob("*"))
    folders = [*pod.mounts, *(path for path in paths if path.is_dir() and not path.is_symlink())]
    files = [path for path in paths if path.is_file() and not path.is_symlink()]
    place = chance.choice(folders) / chance.choice(NAMES)
    content = random.Random(chance.randrange(8)).randbytes(chance.choice((0, 5, 1000, 4321)))
    change = chance.choice(("write", "write", "folder", "link", "hard", "append", "cut", "mode", "time", "move", "rm"))
    if change in ("write", "folder", "link"):
        remove_tree(place)
    with suppress(OSError, IndexError):
        file = files[chance.randrange(len(files))] if files else place
        match change:
            case "write":
                place.write_bytes(content)
            case "folder":
                place.mkdir()
            case "link":
                place.symlink_to(f"nowhere/{chance.choice(NAMES)}")
            case "hard":
                file.with_name(place.name).hardlink_to(file)
            case "append":
                with file.open("ab") as opened:
                    opened.write(content)
            case "cut":
                os.truncate(file, chance.randrange(20_000))
            case "mode":
                file.chmod(chance.choice((0o600, 0o755, 0o2644)))
            case "time":
                os.utime(file, ns=(0, chance.randrange(2**60)))
            case "move":
                moved = chance.choice(paths)
                if pod.layout.files in moved.parents and pod.layout.files in place.parents:
                    moved.rename(place)
            case "rm":
                remove_tree(chance.choice(paths))


@pytest.mark.parametrize("seed", range(int(os.environ.get("SHELVING_SEEDS", "4"))))
async def test_any_changes_saves_breaks_and_new_pods_leave_the_files_of_the_save_that_the_note_names(bare_site, seed):
    chance = random.Random(seed)
    pod = await bare_site.pod()
    pictures = {None: pod.picture()}
    possible = {None}
    for step in range(25):
        for _ in range(chance.randrange(8)):
            change_something(pod, chance)
        note = b"%d" % step
        pictures[note] = pod.picture()
        possible.add(note)
        mend = cut(pod, chance.choice((chance.randrange(10), 10**6)))
        with suppress(WorkspaceError):
            await pod.save(note)
            possible = {note}
        assert mend() or possible == {note}
        if chance.random() < 0.3:
            pod = await bare_site.pod()
            note = await bare_site.depot.note("a")
            assert note in possible
            assert pod.picture() == pictures[note]


@both_shelves
async def test_a_pod_that_dies_at_any_request_leaves_the_old_save_or_the_new(bare_site):
    pod = await bare_site.pod()
    await pod.save(b"start")
    last = b"start"
    pictures = {last: pod.picture()}
    for moment in itertools.count():
        rewrite(pod, moment)
        note = b"%d" % moment
        pictures[note] = pod.picture()
        mend = cut(pod, moment)
        with suppress(WorkspaceError):
            await pod.save(note)
        pod = await bare_site.pod()
        assert await bare_site.depot.note("a") in (last, note)
        last = await bare_site.depot.note("a")
        assert pod.picture() == pictures[last]
        if not mend():
            break
    assert last == note and moment > 5
    assert await bare_site.stored_bytes() < 15_000


async def test_a_pod_that_dies_at_any_request_while_it_gets_a_project_leaves_the_next_one_a_whole_copy(
    site, remote, monkeypatch
):
    monkeypatch.undo()
    spec = WorkspaceSpec(str(remote))
    await site.depot.facts("first", spec)
    # Upstream is not asked again for each pod.
    monkeypatch.setattr(ShelvedProject, "_update_edition", lambda *_: asyncio.sleep(0))
    for moment in itertools.count(1, step=2):
        pod = site.empty_pod(str(moment), spec)
        mend = cut(pod, moment)
        with suppress(WorkspaceError):
            await pod.cargo.bring()
            await pod.workspace.exists(".")
        was_cut = mend()
        with suppress(WorkspaceError):
            await pod.save()
        after = await site.pod(str(moment), spec)
        assert await after.workspace.read("app.py", 100) == b"print(1)\n"
        assert git(after.files, "status", "--short", "--branch") == "## steerbot/thread\n"
        if not was_cut:
            break
    assert moment > 10


@pytest.mark.parametrize("fault", ["the store fails", "it is cancelled"])
async def test_after_a_save_that_stopped_at_any_call_to_the_shelf_the_next_one_is_whole(shelf, tmp_path, fault):
    watched = Watched(shelf)
    site = Site(tmp_path, watched)
    pod = await site.pod()

    async def strike():
        if fault == "the store fails":
            raise StoreError("The database is down.")
        saving.cancel()

    for moment in itertools.count():
        rewrite(pod, moment)
        watched.at(moment, strike)
        saving = asyncio.create_task(pod.save(b"cut short"))
        with suppress(WorkspaceError, asyncio.CancelledError):
            await saving
        was_struck = watched.has_acted()
        (pod.files / "one").write_bytes(random.Random(f"{moment - 1}two").randbytes(1500))  # of the save before
        await pod.save(b"whole")
        before = pod.picture()
        pod = await site.pod()
        assert pod.picture() == before and await site.depot.note("a") == b"whole"
        if not was_struck:
            break
    assert moment > 10


@both_shelves
@pytest.mark.parametrize("meanwhile", ["a new pod comes", "a new pod saves twice", "the thread is removed"])
async def test_a_frozen_bot_that_wakes_at_any_point_of_a_save_harms_nothing_newer(shelf, tmp_path, meanwhile):
    watched = Watched(shelf)
    frozen = Site(tmp_path / "frozen", watched)
    leader = Site(tmp_path / "leader", shelf)
    new = None

    async def take_over():
        nonlocal new
        if meanwhile == "the thread is removed":
            await leader.depot.remove("a")
            return
        new = await leader.pod()
        for number in range(2 * meanwhile.endswith("twice")):
            (new.files / "two").write_text(f"newer {moment} {number}")
            await new.save(b"newer")

    for moment in itertools.count():
        old = await frozen.pod()
        (old.files / "two").write_text(f"older {moment}")
        watched.at(moment, take_over)
        with suppress(WorkspaceError):
            await old.save(b"older")
        if not watched.has_acted():
            break
        (old.files / "two").write_text("too late")
        with pytest.raises(Overtaken):
            await old.save(b"too late")
        if new:
            await new.save(b"newer")
            assert (await leader.pod()).picture() == new.picture()
        assert await leader.depot.note("a") == (b"newer" if new else None)
    assert moment > 8


async def test_a_pod_that_is_slow_to_start_cannot_take_the_files_from_the_one_that_replaced_it(bare_site):
    slow = bare_site.empty_pod()
    pod = await bare_site.pod()
    with pytest.raises(Overtaken):
        await slow.cargo.bring()
    await pod.save(b"kept")
    assert await bare_site.depot.note("a") == b"kept"


async def test_the_last_request_of_a_save_that_was_given_up_cannot_undo_a_later_save(bare_site):
    pod = await bare_site.pod()
    answer = pod.answer
    delayed = []

    async def delay(request):
        if b"given up" in request:
            delayed.append(request)
            raise WorkspaceError("No answer came.")
        return await answer(request)

    pod.answer = delay
    with pytest.raises(WorkspaceError):
        await pod.save(b"given up")
    await pod.save(b"later")
    with pytest.raises(WorkspaceError, match="A later save has begun"):
        await answer(*delayed)
    assert await bare_site.depot.note("a") == b"later"


async def test_a_pod_goes_on_with_the_next_bot_unless_another_pod_has_replaced_it(site, remote):
    spec = WorkspaceSpec(str(remote))
    pod = await site.pod("a", spec)
    await sh(pod.workspace, "echo unsaved > notes")
    await site.lose_bot()
    pod.answer = site.depot.desk("a", NO_PROJECT).answer
    await pod.save(b"rescued")
    new = await site.pod("a", spec)
    assert await sh(new.workspace, "cat app.py notes") == "print(1)\nunsaved\n"
    pod.answer = site.depot.desk("a", spec).answer
    with pytest.raises(Overtaken):
        await pod.save(b"too late")
    await new.save(b"newer")
    assert await site.depot.note("a") == b"newer"


async def test_a_save_that_waited_in_a_frozen_bot_cannot_undo_what_the_same_pod_saved_through_the_next(shelf, tmp_path):
    watched = Watched(shelf)
    leader = Site(tmp_path / "leader", shelf)
    frozen = Site(tmp_path / "frozen", watched)
    pod = await frozen.pod()
    is_frozen, thawed = asyncio.Event(), asyncio.Event()

    async def freeze():
        is_frozen.set()
        await thawed.wait()

    async def lose_answer(request):
        nonlocal waiting
        waiting = asyncio.create_task(old_desk(request))
        await is_frozen.wait()
        raise WorkspaceError("The connection broke.")

    for moment in range(6):
        waiting = None
        old_desk = pod.answer = frozen.depot.desk("a", NO_PROJECT).answer
        await pod.save(b"first")
        watched.at(moment, freeze)
        pod.answer = lose_answer
        with pytest.raises(WorkspaceError):
            await pod.save(b"older")
        pod.answer = leader.depot.desk("a", NO_PROJECT).answer
        if moment % 2:  # or else every part that the older save names is still there
            rewrite(pod, moment)
        await pod.save(b"newer")
        thawed.set()
        await asyncio.gather(waiting, return_exceptions=True)
        assert await leader.depot.note("a") == b"newer"
        is_frozen.clear()
        thawed.clear()
    assert (await leader.pod()).picture() == pod.picture()


async def test_a_store_that_is_down_is_known_as_such_so_that_a_caller_can_wait_for_it(shelf, tmp_path):
    async def fail():
        raise StoreError("The database is down.")

    watched = Watched(shelf)
    watched.at(0, fail)
    with pytest.raises(StoreError, match=r"saved files\. The database is down") as raised:
        await Site(tmp_path, watched).depot.note("a")
    assert isinstance(raised.value, WorkspaceError)
