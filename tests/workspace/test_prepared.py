"""A project is cloned and set up once. Threads get fresh copies, share what they can, and cannot reach one another."""

import asyncio
import errno
import os
import shutil
import time
from dataclasses import replace

import pytest

from bot.core.errors import SetupError
from bot.core.reports import shortfall
from bot.workspace import folding, prepared, projects, scan
from bot.workspace.base import WorkspaceError, WorkspaceSpec
from tests.workspace.conftest import alive, confining, disk_use, git, nap, picture, publish, sh, until

INSTALL = (
    "mkdir -p node_modules ~/.npm; cat deps.lock > node_modules/dep; touch node_modules/.package-lock.json ~/.npm/x"
)


@pytest.fixture
async def workspaces(open_workspaces):
    return await open_workspaces()


@pytest.fixture
async def counted(serve, checkout, remote):
    """A project with a set-up command, and a list that grows each time that it runs."""
    publish(checkout, {"deps.lock": "v1\n", ".gitignore": "node_modules\n"})
    port, runs = await serve()
    setup = f"curl -s http://127.0.0.1:{port}/$KEY; git status; {INSTALL}"
    return WorkspaceSpec(str(remote), setup, {"KEY": "secret"}), runs


@confining
async def test_threads_share_one_set_up_which_has_the_network_and_no_credentials(workspaces, counted):
    spec, runs = counted
    threads = [workspaces.get(key, spec) for key in "abc"]
    look = "cat node_modules/dep; ls ~/.npm; git status --short --branch"
    outputs = await asyncio.gather(*(sh(thread, look) for thread in threads))
    assert outputs == [f"v1\nx\n## {thread.branch}\n" for thread in threads]
    assert runs == ["/"]


async def test_a_new_thread_has_upstreams_head_and_set_up_runs_again_only_when_it_must(workspaces, counted, checkout):
    spec, runs = counted
    first = workspaces.get("first", spec)
    await sh(first, "true")
    publish(checkout, {"app.py": "new\n", "AGENTS.md": None})
    look = "cat app.py node_modules/dep; git status --short; test app.py -nt node_modules/dep && echo newer || true"
    assert (await sh(workspaces.get("second", spec), look), len(runs)) == ("new\nv1\nnewer\n", 1)
    publish(checkout, {"deps.lock": "v2\n"})
    assert (await sh(workspaces.get("third", spec), look), len(runs)) == ("new\nv2\n", 2)
    other_setup = replace(spec, setup=f"{spec.setup}; echo more >> node_modules/dep")
    assert (await sh(workspaces.get("fourth", other_setup), look), len(runs)) == ("new\nv2\nmore\n", 3)
    assert await sh(first, look) == "print(1)\nv1\n"


async def test_set_up_runs_again_when_its_script_or_a_file_that_it_changes_is_new(workspaces, checkout, remote):
    publish(checkout, {"tools/prepare": "echo one >> app.py"})
    spec = WorkspaceSpec(str(remote), "sh ./tools/prepare")
    assert await sh(workspaces.get("a", spec), "cat app.py") == "print(1)\none\n"
    publish(checkout, {"tools/prepare": "echo two >> app.py"})
    assert await sh(workspaces.get("b", spec), "cat app.py") == "print(1)\ntwo\n"
    publish(checkout, {"app.py": "new\n"})
    assert await sh(workspaces.get("c", spec), "cat app.py") == "new\ntwo\n"


async def test_a_restart_neither_clones_nor_sets_up_again(open_workspaces, counted):
    spec, runs = counted
    for key in "ab":
        workspaces = await open_workspaces()
        assert await sh(workspaces.get(key, spec), "cat node_modules/dep") == "v1\n"
        await workspaces.close()
    assert len(runs) == 1


@pytest.mark.parametrize("sandbox", ["none"])
async def test_without_a_sandbox_each_thread_runs_set_up_at_its_own_path(workspaces, remote):
    for key in "ab":
        thread = workspaces.get(key, WorkspaceSpec(str(remote), "pwd > where"))
        assert await sh(thread, "cat where; git log --format=%s") == f"{thread.root}\nBegin\n"


async def test_the_first_request_waits_for_no_set_up_and_a_thread_without_tools_has_no_files(
    workspaces, checkout, remote
):
    mark = nap()
    spec = WorkspaceSpec(str(remote), f"test ! -e slow.lock || sleep {mark}")
    await workspaces.get("first", spec).prepare()
    publish(checkout, {"slow.lock": ""})
    thread = workspaces.get("second", spec)
    await thread.prepare()
    assert await thread.instructions() == "Run the tests."
    await until(lambda: alive(f"sleep {mark}"))
    assert not thread.root.parent.exists()
    await workspaces.close()
    assert not alive(mark)


async def test_the_project_and_its_spare_copy_are_refreshed_in_the_background(
    workspaces, checkout, remote, tmp_path, monkeypatch
):
    monkeypatch.setattr(prepared, "REFRESH_SECONDS", 0.05)
    spec = WorkspaceSpec(str(remote))

    def spare(name):
        return list(tmp_path.glob(f"data/projects/*/spare-2/files/{name}"))

    await workspaces.get("first", spec).prepare()
    await until(lambda: spare("app.py"))
    git(checkout, "rm", "app.py")
    publish(checkout, {"app.py/inner": "now a folder\n", "AGENTS.md": None})
    await until(lambda: spare("app.py/inner"))
    thread = workspaces.get("second", spec)
    assert await sh(thread, "ls; cat app.py/inner; git status --short") == "app.py\nnow a folder\n"


@confining
async def test_no_thread_can_change_what_another_gets(workspaces, counted, tmp_path):
    spec, _ = counted
    first = workspaces.get("first", spec)
    await first.checkpoint("run")
    for outside in (False, True):
        attempts = ("touch /upstream/repo.git/objects/x", "git push /upstream/repo.git HEAD:new", "rm -r /upstream/*")
        assert await sh(first, "".join(f"{a} 2>&- && echo DID; " for a in attempts) + "true", outside=outside) == ""
    await sh(first, "for f in app.py node_modules/dep ~/.npm/x; do echo poison >> $f; done")
    await sh(first, f"git config core.fsmonitor 'touch {tmp_path}/ran'; git commit -qam Poison")
    await first.checkpoint("later")
    second = workspaces.get("second", spec)
    assert await sh(second, "cat app.py node_modules/dep ~/.npm/x; git log --all --grep Poison") == "print(1)\nv1\n"
    assert not (tmp_path / "ran").exists()


async def test_history_and_checkpoints_cost_a_thread_nothing_and_undo_restores_what_set_up_made(
    workspaces, counted, checkout
):
    spec, _ = counted
    publish(checkout, {"big": os.urandom(2**20).hex()})
    thread = workspaces.get("thread", spec)
    await thread.checkpoint("run")
    before = picture(thread.root)
    assert disk_use(thread.root.parent) < 2.4 * 2**20
    await sh(thread, "echo planted > node_modules/dep")
    assert "-v1\n+planted" in (await thread.changes()).diff
    await sh(thread, "rm -rf node_modules big .git ~/.npm")
    assert not shortfall(await thread.restore("run", backup="undo"))
    assert picture(thread.root) == before
    assert git(thread.root, "status", "--short", "--branch") == f"## {thread.branch}\n"


@confining
async def test_fetch_needs_no_approval_and_no_credential_and_gets_what_was_just_pushed(make, checkout, git_host):
    url = f"http://127.0.0.1:{await git_host()}/remote.git"
    workspace = await make(WorkspaceSpec(url, credentials={"GIT_TOKEN": "t0ken"}))
    publish(checkout, {"app.py": "new\n"}, branch="feature")
    assert await sh(workspace, "git fetch -q; git show origin/feature:app.py") == "new\n"
    assert await sh(workspace, f"git ls-remote --get-url {url}-other") == f"{url}-other\n"
    assert (await workspace.run("git push")).exit_code != 0


async def test_when_upstream_is_down_threads_start_from_the_last_copy_and_are_told(open_workspaces, remote):
    spec = WorkspaceSpec(str(remote))
    await (await open_workspaces()).get("first", spec).prepare()
    remote.rename(remote.with_name("away"))
    thread = (await open_workspaces()).get("second", spec)
    await thread.prepare()
    assert "may be out of date" in thread.describe()
    output = await sh(thread, "git fetch; cat app.py")
    assert "upstream cannot be reached" in output and output.endswith("print(1)\n")


async def test_a_channel_without_the_credential_does_not_get_anothers_copy(workspaces, git_host):
    url = f"http://127.0.0.1:{await git_host()}/remote.git"
    await workspaces.get("first", WorkspaceSpec(url, credentials={"GIT_TOKEN": "t0ken"})).prepare()
    with pytest.raises(WorkspaceError, match="Cannot clone"):
        await workspaces.get("second", WorkspaceSpec(url)).prepare()


async def test_a_set_up_that_fails_ends_the_run_and_is_tried_again(workspaces, checkout, remote):
    spec = WorkspaceSpec(str(remote), "test ! -e broken.lock || { echo Oops; exit 1; }")
    await workspaces.get("first", spec).prepare()
    publish(checkout, {"broken.lock": ""})
    thread = workspaces.get("second", spec)
    await thread.prepare()
    with pytest.raises(SetupError, match=r"(?s)set-up command failed.*Oops"):
        await thread.checkpoint("run")
    publish(checkout, {"broken.lock": None})
    await thread.prepare()
    assert await sh(thread, "cat app.py") == "print(1)\n"


async def test_set_up_can_fetch_a_private_dependency_but_not_leave_its_credential(workspaces, git_host):
    url = f"http://127.0.0.1:{await git_host()}/remote.git"
    tokens = {"GIT_TOKEN": "t0ken", "NPM_TOKEN": "npm-0123456789"}
    spec = WorkspaceSpec(url, f"git clone -q {url} vendor", {"GIT_TOKEN": "t0ken"}, setup_credentials=tokens)
    assert await sh(workspaces.get("a", spec), "cat vendor/app.py; echo $NPM_TOKEN") == "print(1)\n\n"
    with pytest.raises(WorkspaceError, match=r"left NPM_TOKEN in /home/sandbox/\.npmrc"):
        await workspaces.get("b", replace(spec, setup="echo token=$NPM_TOKEN > ~/.npmrc")).prepare()


@pytest.mark.parametrize("is_local", [True, False])
async def test_submodules_are_there_and_one_that_cannot_be_had_is_named(
    workspaces, checkout, remote, git_host, tmp_path, is_local
):
    git(tmp_path, "clone", "--bare", checkout, "library.git")
    git(checkout, "submodule", "add", "../library.git", "library")
    publish(checkout, {})
    spec = WorkspaceSpec(
        str(remote) if is_local else f"http://x-access-token:t0ken@127.0.0.1:{await git_host()}/remote.git"
    )
    assert await sh(workspaces.get("a", spec), "git status --short; git -C library show HEAD:app.py") == "print(1)\n"
    assert not [
        path for path in tmp_path.glob("data/workspaces/**/*") if path.is_file() and b"t0ken" in path.read_bytes()
    ]
    shutil.rmtree(tmp_path / "library.git")
    thread = workspaces.get("b", replace(spec, git_name="Another"))
    await thread.prepare()
    assert "submodules could not be fetched" in thread.describe()


@pytest.mark.parametrize("state", ["empty", "detached", "shallow", "renamed"])
async def test_an_unusual_upstream_gives_a_thread_its_own_branch(workspaces, checkout, tmp_path, state):
    upstream = checkout
    if state == "empty":
        git(tmp_path, "init", "--bare", upstream := tmp_path / "empty.git")
    elif state == "detached":
        git(checkout, "checkout", "--detach")
    elif state == "shallow":
        git(checkout, "commit", "--allow-empty", "-m", "Second")
        git(tmp_path, "clone", "--depth=1", f"file://{checkout}", upstream := tmp_path / "shallow")
    else:
        await workspaces.get("earlier", WorkspaceSpec(str(upstream))).prepare()
        git(checkout, "branch", "-m", "trunk")
    thread = workspaces.get("thread", WorkspaceSpec(str(upstream)))
    output = await sh(thread, "git commit -q --allow-empty -m Ours; git status --short --branch; git log --format=%s")
    history = {"empty": "", "shallow": "Second\n"}.get(state, "Begin\n")
    assert output == f"## {thread.branch}\nOurs\n{history}"


async def test_a_clone_that_has_its_own_objects_can_fetch_and_shows_only_its_own_work(workspaces, checkout, remote):
    """As an earlier release made them."""
    await workspaces.get("old", WorkspaceSpec()).prepare()
    thread = workspaces.get("old", WorkspaceSpec(str(remote)))
    git(thread.root, "clone", "--no-local", remote, ".")
    git(thread.root, "checkout", "-b", thread.branch)
    await thread.checkpoint("run")
    publish(checkout, {"theirs": "x"})
    await sh(thread, "touch ours; git pull -q origin main")
    assert (await thread.changes()).summary == "added ours"
    await workspaces.fold("old")
    assert (thread.root / "theirs").exists()


async def test_an_idle_thread_costs_only_its_changes_and_comes_back_whole(workspaces, counted, checkout):
    spec, _ = counted
    publish(checkout, {"assets/big": os.urandom(2**20).hex(), "gone": "x"})
    thread = workspaces.get("thread", spec)
    await thread.checkpoint("run")
    start = picture(thread.root)
    await asyncio.sleep(1)  # git trusts no file that is as new as its index, to the second
    await sh(
        thread, "echo ours > app.py; git rm -q gone; git commit -qam Ours; touch node_modules/new; chmod 555 assets"
    )
    before, changes = picture(thread.root), await thread.changes()
    times = {path: path.stat().st_mtime_ns for path in before if path.is_file()}
    await workspaces.fold("thread")
    await thread.prepare()
    assert await thread.instructions() == "Run the tests."
    assert disk_use(thread.root.parent) < 2**19

    assert await sh(thread, "ls ~/.npm") == "x\n"
    assert picture(thread.root) == before and await thread.changes() == changes
    assert {path: path.stat().st_mtime_ns for path in times if ".git" not in path.parts}.items() <= times.items()
    await workspaces.fold("thread")
    await thread.restore("run", backup="undo")
    assert picture(thread.root) == start


async def test_folding_spares_a_thread_in_use_and_loses_nothing_if_it_is_cut_short(workspaces, remote, monkeypatch):
    thread = workspaces.get("thread", WorkspaceSpec(str(remote)))
    async with thread.spawn(["sleep", "60"]):
        before = picture(thread.root)
        await workspaces.fold("thread")
        assert picture(thread.root) == before
    monkeypatch.setattr(folding, "_remove", lambda *_: (thread.root / "app.py").unlink() or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        await workspaces.fold("thread")
    assert await thread.exists("app.py") and picture(thread.root) == before


async def test_a_fold_that_fails_on_one_file_is_over_when_it_says_so(workspaces, remote, checkout, monkeypatch):
    publish(checkout, {f"many/{number:03}": str(number) for number in range(350)})
    thread = workspaces.get("thread", WorkspaceSpec(str(remote)))
    await sh(thread, "true")
    before, remove_files = picture(thread.root), folding._remove_files

    def fail_in_first_batch(paths, check):
        if str(thread.root / "many/000") in paths:
            raise OSError(errno.EIO, "The disk failed")
        remove_files(paths, check)

    monkeypatch.setattr(folding, "_remove_files", fail_in_first_batch)
    with pytest.raises(WorkspaceError, match="The disk failed"):
        await workspaces.fold("thread")
    assert not list(thread.root.glob("many/[123]*"))
    assert await thread.exists("app.py") and picture(thread.root) == before


@pytest.mark.parametrize("was_folded", [False, True])
async def test_a_checkpoint_reads_only_the_projects_files_that_changed(workspaces, remote, monkeypatch, was_folded):
    thread = workspaces.get("thread", WorkspaceSpec(str(remote)))
    await sh(thread, "rm AGENTS.md")
    await thread.checkpoint("first")
    if was_folded:
        await workspaces.fold("thread")
    await sh(thread, "echo 'print(2)' > app.py")
    read, read_file = [], scan.read_file
    monkeypatch.setattr(scan, "read_file", lambda name, *rest: read.append(name) or read_file(name, *rest))
    await thread.checkpoint("second")
    assert "app.py" in read and ".gitignore" not in read
    await thread.restore("first", backup="undo")
    assert (thread.root / "app.py").read_text() == "print(1)\n" and not (thread.root / "AGENTS.md").exists()


async def test_a_data_folder_can_be_moved_with_a_folded_thread_in_it(open_workspaces, remote, tmp_path):
    workspaces, spec = await open_workspaces(), WorkspaceSpec(str(remote))
    await sh(workspaces.get("thread", spec), "touch ours")
    await workspaces.fold("thread")
    await workspaces.close()
    moved = await open_workspaces(data_dir=(tmp_path / "data").rename(tmp_path / "moved"))
    assert await sh(moved.get("thread", spec), "git status --short; git log --format=%s") == "?? ours\nBegin\n"


async def test_a_project_goes_only_when_no_thread_has_it_or_has_lately_asked(workspaces, remote, tmp_path, monkeypatch):
    await sh(workspaces.get("thread", WorkspaceSpec(str(remote))), "true")
    await workspaces.close()
    with monkeypatch.context() as later:
        later.setattr(projects, "UNUSED_SECONDS", -1)
        await workspaces.remove_unused_projects()
    await workspaces.remove("thread")
    await workspaces.remove_unused_projects()
    assert len(list(tmp_path.glob("data/projects/*"))) == 1
    monkeypatch.setattr(projects, "UNUSED_SECONDS", -1)
    await workspaces.remove_unused_projects()
    assert not list(tmp_path.glob("data/projects/*"))


async def test_the_bot_folds_an_idle_thread_and_its_next_run_finds_every_file(bot, chat, model, remote):
    await bot.start(project=remote)
    thread, request = await bot.begin()
    request.call("write_file", path="ours", content="kept\n")
    (await model.next()).say("Done.")
    await bot.idle(thread)
    await bot.connection.retention.fold(idle_since=time.time() - 60)
    assert (bot.workspace() / "app.py").exists()
    await bot.connection.retention.fold(idle_since=time.time() + 60)
    assert not (bot.workspace() / "app.py").exists()
    await chat.say(thread, "go on")
    (await model.next()).call("shell", command="cat app.py ours")
    assert (await model.next()).results[-1] == "print(1)\nkept"


async def test_a_run_whose_files_cannot_be_had_fails_with_the_reason_and_asks_nobody(bot, model, checkout, remote):
    await bot.start('[defaults]\nsetup = "test ! -e broken.lock || { echo Oops; exit 1; }"', project=remote)
    await bot.begin()
    publish(checkout, {"broken.lock": ""})
    thread, request = await bot.begin()
    request.call("write_file", path="a", content="x")
    await bot.post(thread, "Oops")
    await bot.card(thread, "Failed")
    assert not bot.said(thread, "Approval needed")


async def test_set_up_gets_the_credentials_that_the_file_lists_for_it(bot, model, remote):
    bot.env["NPM_TOKEN"] = "npm-0123456789"
    await bot.start('[defaults]\nsetup = "echo ${#NPM_TOKEN} > n"\nsetup_credentials = ["NPM_TOKEN"]', project=remote)
    _, request = await bot.begin()
    request.call("shell", command="cat n; echo ${#NPM_TOKEN}")
    assert (await model.next()).last == "14\n0"
