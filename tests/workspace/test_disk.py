"""A full disk is one thread's problem."""

import pytest

from bot.workspace import reserve
from bot.workspace.base import WorkspaceError, WorkspaceSpec
from tests.rig import STEERBOT
from tests.workspace.conftest import alive, every_sandbox, nap, sh

VOLUME_BYTES = 400 * 2**20
FILLERS = (
    "for n in {1..9}; do fallocate -l 200M build.$n & done; wait; sleep 30",
    "for n in {1..999}; do head -c 4M /dev/zero > build.$n; sleep 0.005; done",
    'python3 -S -c \'log = open("build.log", "w")\nwhile True: log.write("y" * 99999)\'',
    "yes > build.log; true",
)


@every_sandbox
async def test_a_writer_past_its_threads_limit_is_killed_and_the_thread_can_clean_up(open_workspaces):
    workspaces, mark = await open_workspaces(sandbox_disk_mb=20), nap()
    thread, other = (workspaces.get(key, WorkspaceSpec()) for key in "ab")
    result = await thread.run(f"head -c 15M /dev/zero > a; head -c 15M /dev/zero > ~/b; sleep {mark}", timeout=30)
    assert result.exit_code and "[Killed: this thread's files take" in result.output
    assert "STEERBOT_SANDBOX_DISK_MB" in result.output and not alive(mark)
    assert await sh(other, "head -c 15M /dev/zero > a") == ""
    assert await sh(thread, "echo note > small; rm a ~/b; head -c 5M /dev/zero > c") == ""


async def test_holes_and_a_persons_own_folder_do_not_count_toward_the_limit(make, checkout):
    workspace = await make(WorkspaceSpec(in_place=checkout), sandbox_disk_mb=5)
    assert await sh(workspace, "truncate -s 100M ~/sparse; head -c 15M /dev/zero > mine; sleep 0.1") == ""


async def test_the_bots_own_writing_stops_at_the_reserve(open_workspaces, remote, monkeypatch):
    workspaces = await open_workspaces()
    thread = workspaces.get("thread", WorkspaceSpec(str(remote)))
    await sh(thread, "head -c 3M /dev/urandom > big")
    await workspaces.close()
    monkeypatch.setattr(reserve, "space_at", lambda _: reserve.Space(free=100 * 2**20, reserve=100 * 2**20))
    for refused in (thread.checkpoint("1"), thread.write("a", bytes(2**21)), thread.save("a", bytes(2**21))):
        with pytest.raises(WorkspaceError, match="kept for its journal"):
            await refused
    await thread.write("big", b"small now")
    await thread.checkpoint("2")


async def test_filling_the_volume_fails_one_command_while_other_threads_and_stops_go_on(served, chat, model):
    data = served.folder / "data"
    data.mkdir()
    small_volume = ("--size", str(VOLUME_BYTES), "--tmpfs", data)
    await served.start(command=("bwrap", "--die-with-parent", "--dev-bind", "/", "/", *small_volume, STEERBOT, "serve"))
    thread, filling = await served.begin("build it")
    other, noting = await served.begin("take notes")

    async def shell(request, command):
        request.call("shell", command=command)
        return await model.next()

    for filler in FILLERS:
        filling = await shell(filling, "rm -f build.* && echo cleaned")
        assert filling.last == "cleaned"
        filling = await shell(filling, filler)
        assert "disk is filling up" in filling.last
        noting = await shell(noting, "head -c 2M /dev/zero >> notes && echo written")
        assert noting.last == "written"
    await chat.say(other, "stop")
    await served.card(other, "Stopped")
    filling.say("It does not fit.")
    await served.post(thread, "It does not fit.")
    assert "Traceback" not in served.log
