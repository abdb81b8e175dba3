"""Pods without a cluster: each is a data folder of its own, whose workspace reaches a depot only through `ask`."""

import itertools
import os
import stat

from bot.config.settings import Settings
from bot.core.shelf import MAX_ITEM_BYTES
from bot.workspace.base import WorkspaceSpec
from bot.workspace.folder import remove_tree
from bot.workspace.launcher import Launcher
from bot.workspace.layout import Layout, ProjectLayout
from bot.workspace.local import LocalWorkspace
from bot.workspace.setup_command import run_setup
from bot.workspace.shelving.cargo import Cargo
from bot.workspace.shelving.depot import Depot

NO_PROJECT = WorkspaceSpec()


class Pod:
    def __init__(self, folder, desk, spec, sandbox):
        self.layout = layout = Layout(folder, "thread")
        self.files = layout.files
        self.mounts = [layout.files, layout.command_home, layout.agent_home, layout.tmp]
        self.upstream = ProjectLayout(folder, "project").upstream
        for mount in (*self.mounts, self.upstream):
            mount.mkdir(parents=True)
            mount.chmod(0o777)
        self._identities = self._identify()
        self.answer = desk.answer  # a test may come between
        self.sent = 0
        self.received = 0
        self.cargo = Cargo(layout, self._ask, str)
        if sandbox:
            self.launcher = Launcher(sandbox, spec, layout=layout, name="steerbot-thread", mask=str)
            self.workspace = LocalWorkspace(self.launcher, self.cargo.projects)

    async def _ask(self, request):
        answer = await self.answer(request)
        assert max(len(request), len(answer)) <= MAX_ITEM_BYTES
        self.sent += len(request)
        self.received += len(answer)
        return answer

    async def save(self, note=b""):
        """Returns how many bytes that sent."""
        before = self.sent
        await self.cargo.save(note)
        assert self._identify() == self._identities, "a folder that is mounted was replaced, or given another mode"
        return self.sent - before

    def picture(self):
        return {mount.name: picture(mount) for mount in self.mounts}

    def _identify(self):
        return [(mount.stat().st_ino, mount.stat().st_mode) for mount in (*self.mounts, self.upstream)]


class Site:
    """A shelf, and the bots and pods that come and go around it."""

    def __init__(self, folder, shelf, sandbox=None):
        self.shelf = shelf
        self.set_ups = 0
        self._folders = (folder / str(number) for number in itertools.count())
        self._sandbox = sandbox
        self._depots = []
        self.depot = self.another_bot()

    def another_bot(self, **settings):
        async def set_up(scope, spec):
            self.set_ups += 1
            pod = await self.pod(scope, spec, depot)
            await self.run_setup(pod)
            await pod.save()

        depot = Depot(Settings(data_dir=next(self._folders), **settings), str, self.shelf, set_up)
        self._depots.append(depot)
        return depot

    async def run_setup(self, pod):
        await run_setup(pod.launcher)

    async def lose_bot(self):
        await self.depot.close()
        self.depot = self.another_bot()

    def empty_pod(self, scope="a", spec=NO_PROJECT, depot=None):
        return Pod(next(self._folders), (depot or self.depot).desk(scope, spec), spec, self._sandbox)

    async def pod(self, scope="a", spec=NO_PROJECT, depot=None):
        pod = self.empty_pod(scope, spec, depot)
        await pod.cargo.bring()
        return pod

    async def replace(self, pod, scope="a", spec=NO_PROJECT):
        await pod.save()
        remove_tree(pod.layout.data_dir)
        return await self.pod(scope, spec)

    async def stored_bytes(self, prefix=""):
        return sum([sum((await self.shelf.sizes(scope)).values()) for scope in await self.shelf.scopes(prefix)])

    async def close(self):
        for depot in self._depots:
            await depot.close()


def picture(root):
    """For each path: its mode, its time, what it holds, and its other names."""
    found = {}
    names = {}
    for folder, folders, files, descriptor in os.fwalk(root):
        for name in folders + files:
            path = os.path.relpath(f"{folder}/{name}", root)
            status = os.lstat(name, dir_fd=descriptor)
            content = None
            if stat.S_ISLNK(status.st_mode):
                content = os.readlink(name, dir_fd=descriptor)
            elif stat.S_ISREG(status.st_mode):
                with os.fdopen(os.open(name, os.O_RDONLY, dir_fd=descriptor), "rb") as file:
                    content = file.read()
            names.setdefault(status.st_ino, set()).add(path)
            found[path] = (status.st_mode, status.st_mtime_ns, content, names[status.st_ino])
    return found
