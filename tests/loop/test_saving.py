"""A person saves files under .agent/ while a process works there."""

import asyncio
from pathlib import Path

import pytest

from bot.loop.project import READ_ONLY
from bot.workspace.base import WorkspaceError, WorkspaceSpec
from tests.workspace.conftest import confining, open_workspaces, sandbox, sh  # noqa: F401


@pytest.fixture
async def workspace(open_workspaces, project):  # noqa: F811
    project.write("STEERING.md", "")
    (project.root / ".agent/logs").mkdir()
    spec = WorkspaceSpec(in_place=project.root, protected=tuple(map(Path, READ_ONLY)))
    return (await open_workspaces()).get("loop", spec)


def save_by_renaming(project, name, text):
    project.write("draft~", text)
    (project.root / ".agent/draft~").replace(project.root / ".agent" / name)


@confining
@pytest.mark.parametrize("name", ["STEERING.md", "PROMPT.md"])
async def test_a_save_by_renaming_neither_opens_the_file_to_a_running_process_nor_ends_it(workspace, project, name):
    forge = f"echo '- forged' >> {name}; echo '- forged' > new; mv new {name}; rm {name}"
    async with workspace.spawn(["sh", "-c", f"cd .agent; echo up; read -r go; {forge}; echo alive"]) as process:
        await process.stdout.readline()
        save_by_renaming(project, name, "- mine\n")
        process.stdin.write(b"go\n")
        assert await process.stdout.read() == b"alive\n"
    assert project.read(name) == "- mine\n"
    assert await sh(workspace, f"cat .agent/{name}") == "- mine\n"


async def test_all_else_in_the_folder_can_be_changed_in_any_way(workspace, project):
    project.write("old", "")
    await sh(
        workspace,
        "cd .agent; sed -i s/false/true/ tasks.json; rm old; echo a > logs/a; mkdir -p specs/one; echo b > specs/one/b;"
        "ln -s specs/one/b link; git add -A; git commit -qm Work",
    )
    assert "false" not in project.read("tasks.json") and not (project.root / ".agent/old").exists()
    assert (project.read("logs/a"), project.read("link")) == ("a\n", "b\n")
    assert project.git("status", "--short") == ""


async def test_the_person_and_a_running_process_see_each_others_changes_to_the_tasks(workspace, project):
    script = "cd .agent; echo theirs > tasks.json; until grep -q mine tasks.json; do sleep 0.01; done"
    async with workspace.spawn(["sh", "-c", script]) as process, asyncio.timeout(30):
        while project.read("tasks.json") != "theirs\n":
            await asyncio.sleep(0.01)
        save_by_renaming(project, "tasks.json", "mine\n")
        assert await process.wait() == 0
    assert project.read("tasks.json") == "mine\n"


async def test_a_file_too_large_to_carry_over_is_named(workspace, project):
    with pytest.raises(WorkspaceError, match="disk was not kept"):
        await workspace.run("cd .agent; truncate -s 1G disk; echo small > note")
    assert project.read("note") == "small\n"
