"""How many commands run at once, on a machine whose load the test decides."""

import asyncio
from contextlib import closing
from dataclasses import dataclass

import pytest

from bot.workspace.base import WorkspaceSpec
from bot.workspace.headroom import LOOK_SECONDS, Headroom
from tests.proof.simulation import Loop

GB = 1 << 30


@dataclass
class Machine:
    loop: Loop
    cores: int = 2
    memory: int = 32 * GB
    available: int = 30 * GB
    idle_cores: float = 0

    def __post_init__(self):
        self.room = Headroom(self, command_memory=4 * GB)
        self.started, self._idle, self._tasks = [], 0, []

    def available_memory(self):
        return self.available

    def idle_seconds(self):
        return self._idle

    def want(self, person, count=1):
        async def start():
            await self.room.take(person)
            self.started.append(person)

        self._tasks += [self.loop.create_task(start()) for _ in range(count)]

    def wait(self, looks=0):
        self.loop.run_until_complete(asyncio.sleep(LOOK_SECONDS / 10))
        for _ in range(looks):
            self._idle += self.idle_cores * LOOK_SECONDS
            self.loop.run_until_complete(asyncio.sleep(LOOK_SECONDS))
        return len(self.started)

    def close(self):
        for task in self._tasks:
            task.cancel()
        self.wait()


@pytest.fixture
def machine():
    with closing(Loop()) as loop, closing(Machine(loop)) as made:
        yield made


def test_commands_that_leave_the_cores_idle_all_start(machine):
    machine.idle_cores = 2
    machine.want("alice", 100)
    assert machine.wait() == 4
    assert machine.wait(looks=30) == 100


def test_builds_that_fill_the_cores_stop_at_eight_a_core_but_anyone_may_have_one(machine):
    machine.want("alice", 100)
    assert machine.wait(looks=50) == 16
    machine.want("bob", 3)
    assert machine.wait(looks=10) == 17 and machine.started[-1] == "bob"


def test_with_little_memory_left_commands_run_one_at_a_time_until_there_is_more(machine):
    machine.available, machine.idle_cores = 3 * GB, 2
    machine.want("alice", 2)
    machine.want("bob", 2)
    assert machine.wait(looks=10) == 1
    machine.room.give_back("alice")
    assert machine.wait(looks=10) == 2
    machine.available = 5 * GB
    assert machine.wait(looks=1) == 4


async def test_past_the_bound_on_idle_sandboxes_a_run_starts_one_for_each_command(open_workspaces):
    workspaces = await open_workspaces()
    workspaces.sandbox.most_idle = 1
    first, second = (workspaces.get(key, WorkspaceSpec()) for key in "ab")
    async with first.one_sandbox(), second.one_sandbox():
        await first.run("true")
        await second.run("echo kept > /tmp/note")
        assert workspaces.sandbox.shared_count == 1
        assert (await second.run("cat /tmp/note")).output == "kept\n"
    assert workspaces.sandbox.shared_count == 0


async def test_sandboxes_are_built_in_turn_and_then_work_side_by_side(open_workspaces):
    workspaces = await open_workspaces()
    turn = workspaces.sandbox.starting = asyncio.Lock()
    first, second = (workspaces.get(key, WorkspaceSpec()) for key in "ab")
    async with first.one_sandbox(), second.one_sandbox():
        await first.run("true")
        async with turn:
            waiting = asyncio.create_task(second.run("echo built"))
            assert (await first.run("echo working")).output == "working\n"
            assert not waiting.done()
        assert (await waiting).output == "built\n"
