"""A project is set up once, in a pod, and threads get it from the shelf, whichever bot they meet."""

import asyncio
import random
import shutil
import subprocess

import pytest

from bot.core.errors import StoreError
from bot.workspace import scan
from bot.workspace.base import NoSandbox, SandboxLost, WorkspaceError, WorkspaceSpec
from bot.workspace.gateway import Push, RefUpdate
from bot.workspace.shelving import catalogue, part_cache, turns
from tests.workspace.conftest import git, publish, sh
from tests.workspace.shelving.conftest import both_shelves

INSTALL = "mkdir node_modules ~/.npm; cat deps.lock > node_modules/dep; touch node_modules/.package-lock.json ~/.npm/x"
LOOK = "cat app.py node_modules/dep; ls ~/.npm; git status --short"
BULK = random.Random(0).randbytes(300_000).hex()


@pytest.fixture
def spec(checkout, remote):
    publish(checkout, {"deps.lock": "v1\n", ".gitignore": "node_modules\n", "bulk": BULK})
    return WorkspaceSpec(str(remote), INSTALL)


@both_shelves
async def test_threads_share_one_set_up_and_save_only_what_is_their_own(site, spec):
    assert (await site.depot.facts("a", spec))["instructions"].endswith("Run the tests.")
    pods = [await site.pod(scope, spec) for scope in "ab"]
    assert await asyncio.gather(*(sh(pod.workspace, LOOK) for pod in pods)) == ["print(1)\nv1\nx\n"] * 2
    await sh(pods[0].workspace, "echo mine > app.py; git add app.py; git commit -qm Mine; touch bulk; rm AGENTS.md")
    before = pods[0].picture()
    after = await site.replace(pods[0], "a", spec)
    assert after.picture() == before
    assert await sh(after.workspace, "git log -1 --format=%s; git status --short; git fsck") == "Mine\n D AGENTS.md\n"
    assert site.set_ups == 1 and await site.stored_bytes("thread-") < 20_000


async def test_after_the_bot_has_lost_its_disk_nothing_is_set_up_again_and_old_threads_keep_their_edition(
    site, spec, checkout
):
    old = await site.pod("old", spec)
    await sh(old.workspace, "echo mine > notes")
    await old.save()
    first = await site.depot.facts("old", spec)
    await site.lose_bot()
    publish(checkout, {"app.py": "new\n"})
    newer = "test app.py -nt node_modules/dep; test ! deps.lock -nt node_modules/dep"
    assert await sh((await site.pod("new", spec)).workspace, f"{LOOK}; {newer}") == "new\nv1\nx\n"
    assert site.set_ups == 1
    await site.lose_bot()
    publish(checkout, {"deps.lock": "v2\n"})
    assert await sh((await site.pod("newest", spec)).workspace, LOOK) == "new\nv2\nx\n"
    assert await sh((await site.pod("old", spec)).workspace, LOOK) == "print(1)\nv1\nx\n?? notes\n"
    assert site.set_ups == 2 and await site.depot.facts("old", spec) == first


async def test_in_a_later_pod_undo_restores_what_set_up_made_and_a_checkpoint_reads_no_file_of_the_project(
    site, spec, monkeypatch
):
    pod = await site.pod("a", spec)
    await pod.workspace.checkpoint("1")
    await sh(pod.workspace, "rm -r node_modules; echo changed > app.py")
    pod = await site.replace(pod, "a", spec)
    read = []
    monkeypatch.setattr(scan, "read_file", lambda *given, real=scan.read_file: read.append(given[0]) or real(*given))
    await pod.workspace.checkpoint("2")
    assert "app.py" in read and "bulk" not in read
    assert "+changed" in (await pod.workspace.changes()).diff
    assert (await pod.workspace.restore("1", backup="undo")).left == ()
    pod = await site.replace(pod, "a", spec)
    assert await sh(pod.workspace, LOOK) == "print(1)\nv1\nx\n"
    assert (await pod.workspace.changes()).summary == ""


async def test_a_fetch_gets_new_commits_and_keeps_those_that_upstream_dropped_while_another_bot_led(
    site, spec, checkout
):
    pod = await site.pod("a", spec)
    await sh(pod.workspace, "true")
    publish(checkout, {"app.py": "dropped later\n"})
    received = pod.received
    assert await sh(pod.workspace, "git fetch -q; git merge -q origin/main; cat app.py") == "dropped later\n"
    assert pod.received - received < 50_000
    await pod.save()
    await site.lose_bot()
    git(checkout, "reset", "--hard", "HEAD~")
    publish(checkout, {"app.py": "rewritten\n"})
    pod = await site.pod("a", spec)
    both = "git fetch -q; git show origin/main:app.py HEAD:app.py; git fsck --no-dangling"
    assert await sh(pod.workspace, both) == "rewritten\ndropped later\n"


async def test_when_upstream_is_down_a_new_bot_gives_threads_the_last_edition_and_says_so(site, spec, remote):
    await site.depot.facts("a", spec)
    await site.lose_bot()
    remote.rename(remote.with_name("away"))
    assert "cannot be reached" in (await site.depot.facts("a", spec))["notes"][-1]
    output = await sh((await site.pod("a", spec)).workspace, "git fetch; cat node_modules/dep")
    assert "upstream cannot be reached" in output and output.endswith("v1\n")


@pytest.mark.stores("postgres")
async def test_two_bots_set_a_project_up_once_between_them(site, spec, checkout):
    depots = [site.depot, site.another_bot()]
    for round_ in (1, 2):
        publish(checkout, {"deps.lock": f"round {round_}\n"})
        pods = [await site.pod(f"{round_}-{number}", spec, depot) for number, depot in enumerate(depots)]
        outputs = await asyncio.gather(*(sh(pod.workspace, f"{LOOK}; git fsck") for pod in pods))
        assert outputs == [f"print(1)\nround {round_}\nx\n"] * 2
        assert site.set_ups == round_


async def test_a_bot_that_froze_during_set_up_is_overtaken_and_then_takes_the_others_edition(site, spec, monkeypatch):
    monkeypatch.setattr(turns, "SILENCE_SECONDS", 0)
    frozen, thawed = asyncio.Event(), asyncio.Event()

    async def freeze_once(pod, real=site.run_setup):
        if not frozen.is_set():
            frozen.set()
            await thawed.wait()
        await real(pod)

    site.run_setup = freeze_once
    first = asyncio.create_task(site.depot.facts("a", spec))
    await frozen.wait()
    second = await site.another_bot().facts("b", spec)
    thawed.set()
    assert await first == second
    assert await sh((await site.pod("a", spec)).workspace, LOOK) == "print(1)\nv1\nx\n"


async def test_a_set_up_that_fails_says_why_leaves_nothing_and_is_tried_again(site, checkout, remote):
    spec = WorkspaceSpec(str(remote), "cat needed")
    with pytest.raises(WorkspaceError, match=r"(?s)set-up command failed.*needed"):
        await site.depot.facts("a", spec)
    assert await site.shelf.scopes("thread-") == await site.shelf.scopes("edition-") == []
    pod = await site.pod("a", spec)
    with pytest.raises(WorkspaceError, match="set-up command failed"):
        await pod.workspace.run("true")
    await pod.save()
    publish(checkout, {"needed": "here\n"})
    assert await sh(pod.workspace, "cat needed") == "here\n"


async def test_a_set_up_that_gets_no_pod_is_not_tried_again_for_each_thread_that_waits(bare_site, spec):
    async def no_pod(pod):
        raise NoSandbox("No node has room.")

    bare_site.run_setup = no_pod
    failures = await asyncio.gather(*(bare_site.depot.facts(scope, spec) for scope in "abcde"), return_exceptions=True)
    assert {str(failure) for failure in failures} == {"The set-up command could not be run. No node has room."}
    assert bare_site.set_ups <= 2  # those that asked after the first had begun share the second


async def test_a_set_up_whose_pod_is_lost_runs_once_more_and_no_thread_takes_the_loss_for_its_own(bare_site, spec):
    async def lose(pod):
        if bare_site.set_ups <= 3:
            raise SandboxLost("this thread's pod was deleted")

    bare_site.run_setup = lose
    with pytest.raises(WorkspaceError, match="pod that ran the set-up command was lost") as raised:
        await bare_site.depot.facts("a", spec)
    assert not isinstance(raised.value, SandboxLost)
    assert (await bare_site.depot.facts("a", spec))["branch"] == "main" and bare_site.set_ups == 4


async def test_two_copies_of_a_projects_file_do_not_become_one_file_in_a_later_pod(bare_site, checkout, remote):
    publish(checkout, {"src/file": "original\n"})
    spec = WorkspaceSpec(str(remote))
    pod = await bare_site.pod("a", spec)
    await pod.cargo.copy_to(pod.layout, since=0)
    for name in ("first", "second"):
        (pod.files / "src").rename(pod.files / name)
        shutil.copytree(pod.files / name, pod.files / "src")
        pod = await bare_site.replace(pod, "a", spec)
    (pod.files / "first/file").write_text("changed\n")
    assert (pod.files / "second/file").read_text() == "original\n"


async def test_an_edition_that_the_shelf_refused_is_stored_later_without_another_set_up(site, spec, monkeypatch):
    async def refuse(scope, name, data, real=site.shelf.put):
        if name == "facts" and site.set_ups:
            raise StoreError("The database is down.")
        await real(scope, name, data)

    with monkeypatch.context() as patch, pytest.raises(StoreError, match="database is down"):
        patch.setattr(site.shelf, "put", refuse)
        await site.depot.facts("a", spec)
    assert await sh((await site.pod("a", spec)).workspace, LOOK) == "print(1)\nv1\nx\n"
    assert site.set_ups == 1


async def test_a_push_is_inspected_with_or_without_a_mirror_on_the_bots_disk(site, spec, checkout, remote):
    await site.depot.facts("a", spec)
    old = git(checkout, "rev-parse", "HEAD").strip()
    (checkout / "app.py").write_text("pushed\n")
    git(checkout, "commit", "-am", "Push this")
    new = git(checkout, "rev-parse", "HEAD").strip()
    packing = ["git", "-C", checkout, "pack-objects", "--revs", "--thin", "--stdout", "-q"]
    push = Push(
        [RefUpdate(old, new, "refs/heads/main")], subprocess.check_output(packing, input=f"{new}\n^{old}\n".encode())
    )
    for depot in (site.depot, site.another_bot()):
        [report] = await depot.inspect_push("a", spec, str(remote), push)
        assert report.only_adds and "+pushed" in report.text


@both_shelves
async def test_editions_and_projects_go_only_when_no_thread_needs_them(site, spec, checkout, monkeypatch):
    for scope in "abc":
        publish(checkout, {"app.py": f"{scope}\n"})
        pod = await site.pod(scope, spec)
        await sh(pod.workspace, "true")
        await pod.save()
    await site.depot.remove("b")
    await site.depot.remove("c")
    await site.depot.remove_unused()
    assert len(await site.shelf.scopes("edition-")) == 3
    monkeypatch.setattr(catalogue, "GRACE_SECONDS", 0)
    monkeypatch.setattr(catalogue, "UNUSED_SECONDS", -1)
    await site.depot.remove_unused()
    assert len(await site.shelf.scopes("edition-")) == 2  # the first thread's, and the current one
    assert await sh((await site.pod("a", spec)).workspace, LOOK) == "a\nv1\nx\n"
    await site.depot.remove("a")
    await site.depot.remove_unused()
    assert await site.shelf.scopes("") == []
    assert await sh((await site.pod("d", spec)).workspace, f"{LOOK}; git fsck") == "c\nv1\nx\n"


@pytest.mark.parametrize("cache", ["has room", "holds one part", "was wiped"])
async def test_later_pods_get_a_projects_parts_from_the_bots_disk_if_it_has_them(
    bare_site, checkout, remote, tmp_path, monkeypatch, cache
):
    monkeypatch.setattr(part_cache, "MAX_BYTES", 1 if cache == "holds one part" else 2**20)
    spec = WorkspaceSpec(str(remote))

    async def copy(scope):
        pod = await bare_site.pod(scope, spec)
        await pod.cargo.copy_to(pod.layout, since=0)
        return (pod.files / "app.py").read_text()

    async def count(scope, name, real=bare_site.shelf.get):
        read.extend([name] * name.startswith("part-"))
        return await real(scope, name)

    await copy("a")
    cached = list(tmp_path.glob("site/*/scratch/*/cached-*"))
    assert (len(cached) == 1) == (cache == "holds one part")
    if cache == "was wiped":
        for path in cached:
            path.unlink()
    read = []
    monkeypatch.setattr(bare_site.shelf, "get", count)
    assert await copy("b") == "print(1)\n"
    assert bool(read) == (cache != "has room")
