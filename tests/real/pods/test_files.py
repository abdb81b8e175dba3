"""Projects, set-up and threads' files in real pods, where each call outside a run has a new pod."""

import asyncio
from dataclasses import replace

import pytest

from bot.core.errors import SetupError
from bot.core.events import PromptOpened
from bot.workspace.base import WorkspaceError, WorkspaceSpec
from bot.workspace.manager import LocalWorkspaces
from bot.workspace.shelving.moving import move_workspaces
from tests.real.test_large_files import publish_large, track
from tests.services import conftest as services
from tests.services import test_git
from tests.workspace.conftest import publish, sh

INSTALL = (
    "mkdir node_modules ~/.npm; cp deps.lock node_modules/dep; touch node_modules/.package-lock.json ~/.npm/x; "
    "cat /proc/sys/kernel/random/uuid > node_modules/set-up"
)
LOOK = "cat app.py node_modules/dep; ls ~/.npm; git status --short"
WHICH_SET_UP = "cat node_modules/set-up"
# Each file's kind, mode, links, time, target and content.
PICTURE = (
    "find . ~ /tmp -mindepth 1 -printf '%p %y %m %n %T@ %l\\n' | sort | sha256sum; "
    "find . ~ /tmp -type f -readable -print0 | sort -z | xargs -0 cat | sha256sum"
)

test_a_push_is_shown_from_its_pack = (
    test_git.test_a_push_is_shown_from_its_pack_and_a_grant_covers_only_the_own_branch_unforced
)
test_set_up_and_submodules_reach_the_forge = (
    test_git.test_set_up_submodules_and_listed_projects_are_read_unasked_and_other_repositories_are_not
)


@pytest.fixture
def spec(checkout, remote):
    publish(checkout, {"deps.lock": "v1\n", ".gitignore": "node_modules\n"})
    return WorkspaceSpec(str(remote), INSTALL)


async def prepared(workspaces, key, spec):
    workspace = workspaces.get(f"test:{key}", spec)
    await workspace.prepare()
    return workspace


async def test_set_up_runs_once_in_a_pod_and_neither_it_nor_any_file_goes_with_the_bots_disk(
    open_workspaces, spec, checkout, pods, database_url, tmp_path
):
    first_bot = await open_workspaces(database_url=database_url)
    old = await prepared(first_bot, "old", spec)
    assert "Run the tests." in await old.instructions()
    set_up = await sh(old, f"echo mine > notes; {WHICH_SET_UP}")
    await first_bot.close()

    publish(checkout, {"app.py": "new\n"})
    next_bot = await open_workspaces(database_url=database_url, data_dir=tmp_path / "another disk")
    old, new = [await prepared(next_bot, key, spec) for key in ("old", "new")]
    assert await sh(new, f"{LOOK}; {WHICH_SET_UP}") == f"new\nv1\nx\n{set_up}"
    assert await sh(old, f"{LOOK}; git pull -q origin main; cat app.py") == "print(1)\nv1\nx\n?? notes\nnew\n"
    publish(checkout, {"deps.lock": "v2\n"})
    assert await sh(await prepared(next_bot, "newest", spec), LOOK) == "new\nv2\nx\n"
    look = "git fsck --no-dangling; cat node_modules/dep; touch /upstream/x 2>&- || echo no"
    assert await sh(old, look) == "v1\nno\n"
    await pods.until_none()


async def test_a_set_up_that_fails_says_why_leaves_no_pod_and_is_tried_again(open_workspaces, checkout, remote, pods):
    workspaces = await open_workspaces()
    spec = WorkspaceSpec(str(remote), "cp needed made")
    with pytest.raises((WorkspaceError, SetupError), match=r"(?s)set-up command failed.*needed"):
        await prepared(workspaces, "a", spec)
    await pods.until_none()
    publish(checkout, {"needed": "here\n"})
    assert await sh(await prepared(workspaces, "a", spec), "cat made") == "here\n"


async def test_set_up_may_not_leave_its_credential_where_a_thread_would_get_it(open_workspaces, spec):
    leaking = replace(spec, setup="echo $KEY > ~/.npmrc", setup_credentials={"KEY": "a-registry-key"})
    workspaces = await open_workspaces()
    with pytest.raises((WorkspaceError, SetupError), match=r"left KEY in /home/sandbox/\.npmrc"):
        await prepared(workspaces, "a", leaking)
    assert await workspaces._site.shelf.scopes("thread-") == []


async def test_undo_and_changes_in_a_project_work_from_one_pod_to_the_next(open_workspaces, spec, checkout):
    workspace = await prepared(await open_workspaces(), "a", spec)
    await workspace.checkpoint("1")
    await sh(workspace, "echo own > node_modules/own")
    await workspace.checkpoint("2")
    publish(checkout, {"theirs": "not ours\n"})
    await sh(workspace, "git pull -q origin main; echo changed > app.py")
    changes = await workspace.changes()
    assert "+changed" in changes.diff and "not ours" not in changes.diff
    assert not (await workspace.restore("2", backup="first undo")).left
    assert await sh(workspace, "cat app.py node_modules/own; rm -r node_modules") == "print(1)\nown\n"
    assert not (await workspace.restore("1", backup="second undo")).left
    assert await sh(workspace, LOOK) == "print(1)\nv1\nx\n"


async def test_every_kind_of_file_comes_back_to_a_user_who_is_not_root(open_workspaces):
    workspace = await prepared(await open_workspaces(), "a", WorkspaceSpec())
    make = """mkdir -p empty read-only/inner shut; echo x > read-only/inner/f; echo in > shut/f; echo hidden > closed
        chmod 444 read-only/inner/f; chmod 555 read-only/inner read-only; ln read-only/inner/f hard; ln -s /etc out
        printf a > "$(printf 'odd\\n\\377')"; mkfifo pipe; truncate -s 20M sparse; touch -d 1999-01-01 ~/old /tmp/old"""
    before = await sh(workspace, f"{make}; {PICTURE}; chmod 0 closed shut/f shut")
    reopen = "stat -c %a closed shut; chmod 755 shut; stat -c %a shut/f; chmod 644 closed shut/f"
    assert await sh(workspace, f"{reopen}; {PICTURE}") == f"0\n0\n0\n{before}"


@pytest.mark.timeout(600)
async def test_a_large_tree_comes_back_whole_and_can_be_undone(open_workspaces, database_url):
    workspace = await prepared(await open_workspaces(database_url=database_url), "a", WorkspaceSpec())
    fill = "for n in $(seq 100); do mkdir $n; head -c 1000000 /dev/urandom | split -b 2000 -a 3 - $n/; done"
    before = await sh(workspace, f"{fill}; head -c 100000000 /dev/urandom > large; {PICTURE}")
    async with workspace.one_sandbox():
        assert await sh(workspace, PICTURE) == before
        await workspace.checkpoint("run")
        kept = await sh(workspace, "cat 7/* | sha256sum; rm -r 7")
    await workspace.restore("run", backup="undo")
    assert await sh(workspace, "cat 7/* | sha256sum; find . -type f | wc -l") == f"{kept}50001\n"


async def test_many_skills_and_long_instructions_do_not_stand_in_the_way_of_a_save(open_workspaces, checkout, remote):
    skills = {
        f".agents/skills/s{number}/SKILL.md": f"---\nname: s{number}\ndescription: {'é' * 1000}\n---\n"
        for number in range(200)
    }
    publish(checkout, skills | {"AGENTS.md": "Mind this.\n" * 2800})
    workspaces = await open_workspaces()
    await sh(await prepared(workspaces, "a", WorkspaceSpec(str(remote))), "echo kept > a")
    again = await prepared(workspaces, "a", WorkspaceSpec(str(remote)))
    assert len(await again.skills()) == 200 and await again.loss() is None and await again.read("a", 9) == b"kept\n"


async def test_files_in_git_lfs_are_there_and_follow_a_rebase(open_workspaces, checkout, remote):
    track(checkout)
    publish_large(checkout, "first\n")
    workspace = await prepared(await open_workspaces(), "a", WorkspaceSpec(f"file://{remote}"))
    assert await sh(workspace, "cat model.bin; git status --short") == "first\n"
    publish_large(checkout, "second\n")
    assert await sh(workspace, "git fetch -q; git rebase -q origin/main; cat model.bin") == "second\n"


async def test_a_folded_thread_of_a_data_folder_goes_on_in_pods(open_workspaces, spec, tmp_path):
    workspaces = await open_workspaces()
    settings = workspaces._site.settings.model_copy(update={"sandbox": "bubblewrap", "data_dir": tmp_path / "local"})
    local = await LocalWorkspaces.open(settings)
    thread = await prepared(local, "a", spec)
    await thread.checkpoint("run")
    await sh(thread, "echo mine > app.py")
    await local.fold("test:a")
    await local.close()
    await move_workspaces(settings.data_dir, workspaces._site.shelf)
    moved = await prepared(workspaces, "a", spec)
    assert "Run the tests." in await moved.instructions()
    assert await sh(moved, LOOK) == "mine\nv1\nx\n M app.py\n"
    await moved.restore("run", backup="undo")
    assert await sh(moved, LOOK) == "print(1)\nv1\nx\n"


async def test_a_held_push_is_sent_by_a_bot_that_has_lost_its_disk_and_its_thread_goes_on(
    bot, chat, model, service, database_url, tmp_path
):
    bot.configure(database_url=database_url)
    upstream, thread, request = await test_git.in_project(bot, service)
    services.commit(upstream, {"theirs": "new\n"})
    request = await services.sh(model, request, "git pull -q origin main; echo 1 > a; git add a; git commit -qm Ours")
    request.call("shell", command="git push -q origin HEAD:main")
    prompt = await bot.approval(thread)
    assert "updates refs/heads/main" in services.prompt_text(bot, thread)
    await bot.start(data_dir=tmp_path / "another disk")
    await chat.react(prompt, "✅")
    request = await services.sh(model, await asyncio.wait_for(model.next(), 60), "git log -1 --format=%s; cat theirs")
    assert request.last == "Ours\nnew" and test_git.remote(service, "log", "-1", "--format=%s", "main") == "Ours"
    assert len(bot.events(PromptOpened)) == 1 and len(service.writes) == 1
