"""What each process of a workspace is given: its files, variables and network. Anything not given here, it lacks."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import (
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from functools import partial
from typing import NamedTuple

from bot.core.masking import Mask
from bot.workspace import guards, handover, mirror, project, protecting, shadow, skills
from bot.workspace.base import HOME, INSIDE, CommandResult, Confinement, WorkspaceError, WorkspaceSpec, check_command
from bot.workspace.disk import DiskWatch, Usage
from bot.workspace.folder import scratch_folder
from bot.workspace.gateway import Gateway
from bot.workspace.halting import entered_in_thread
from bot.workspace.ignores import write_git_config
from bot.workspace.inodes import held_inodes
from bot.workspace.layout import Layout, ProjectLayout
from bot.workspace.networking import Networking
from bot.workspace.output import Output
from bot.workspace.process import CAPTURED, INHERITED, Started, Stdio, collect
from bot.workspace.proxy import Proxy
from bot.workspace.restrictions import Restrictions, git_controls, git_folders
from bot.workspace.rights import Rights, Setup
from bot.workspace.running import RunningCommand, see_through
from bot.workspace.sandbox import Execution, Mount, Sandbox

GIT_SETTINGS = "/etc/steerbot-git"
BASH_OR_SH = ("/bin/sh", "-c", 'command -v bash >/dev/null && exec bash "$@"; exec sh "$@"', "sh")


class Launched(NamedTuple):
    child: Started
    proxy: Proxy | None
    disk: DiskWatch

    @property
    def refused_hosts(self) -> list[str]:
        """It grows while the process runs."""
        return self.proxy.refused if self.proxy else []


class Launcher:
    def __init__(self, sandbox: Sandbox, spec: WorkspaceSpec, *, layout: Layout, name: str, mask: Mask) -> None:
        self.sandbox = sandbox
        self.spec = spec
        self.layout = layout
        self.name = name
        self.mask = mask
        self.is_confined = sandbox.confined
        self.root = spec.in_place.resolve() if spec.in_place else layout.files
        self.inside = INSIDE if sandbox.confined and not spec.in_place else str(self.root)
        self.restrictions = Restrictions(spec, root=self.root, data_dir=layout.data_dir)
        self._usage = Usage()
        self.confinement = Confinement()

    @property
    def allowed_hosts(self) -> tuple[str, ...]:
        hosts = self.confinement.hosts
        return (self.sandbox.settings.allowed_hosts if hosts is None else hosts) if handover.is_available() else ()

    def remove_placeholders(self) -> None:
        """Those that a dead process left. It blocks."""
        if self.root.is_dir():
            with guards.placeholders(self.root, self.restrictions.protected() + self.restrictions.hidden()):
                pass

    async def run(
        self, command: str, timeout: float | None, rights: Rights, output: Output | None = None
    ) -> CommandResult:
        """In a sandbox of its own."""
        check_command(command)
        output = output or Output()
        return await see_through(self._start(command, rights, output), timeout, output, rights.gateway, self.mask)

    @asynccontextmanager
    async def _start(self, command: str, rights: Rights, output: Output) -> AsyncIterator[RunningCommand]:
        async with self.launch([*BASH_OR_SH, "-c", command], CAPTURED, rights) as launched:
            running = RunningCommand(ended=partial(collect, launched.child, output), disk=launched.disk)
            yield running
        running.exit_code = await launched.child.kill()
        running.kill_reason = launched.child.kill_reason
        running.refused_hosts = tuple(launched.refused_hosts)
        running.network_fault = launched.proxy.network_fault if launched.proxy else ""

    @asynccontextmanager
    async def launch(self, argv: Sequence[str], stdio: Stdio, rights: Rights) -> AsyncIterator[Launched]:
        async with AsyncExitStack() as stack:
            try:
                setup = await self._set_up(argv, rights, stack)
                disk = self.disk_watch()
                max_file_bytes = None if rights.is_executor else disk.max_file_bytes
            except OSError as error:
                raise WorkspaceError(f"Cannot set up the sandbox: {error}.") from None
            has_other_rights = rights.agent_home or rights.has_network or stdio == INHERITED
            execution = Execution(
                workspace_name=self.name,
                argv=setup.argv,
                cwd=self.inside,
                env={**setup.env, **rights.env},
                mounts=setup.mounts,
                network=setup.network,
                # A guard holds on to a file, not its name, so one made for an earlier command may have come off since.
                ordinary=not (has_other_rights or self.spec.in_place or self.confinement.protected),
                terminal=rights.terminal,
                is_executor=rights.is_executor,
                max_file_bytes=max_file_bytes,
            )
            if not rights.is_executor:
                stack.push_async_callback(disk.finish)
            child = await stack.enter_async_context(self._sandbox_for(rights).start(execution, stdio))
            if not rights.is_executor:
                stack.enter_context(disk.watching(child))
            if setup.watched:
                watching = asyncio.create_task(guards.kill_when_replaced(child, setup.watched))
                stack.callback(watching.cancel)
            yield Launched(child, setup.proxy, disk)

    def _sandbox_for(self, rights: Rights) -> Sandbox:
        return self.sandbox

    def disk_watch(self) -> DiskWatch:
        limit = self.sandbox.settings.sandbox_disk_mb << 20
        return DiskWatch(self.layout, self._usage, limit=limit, own_folder=self.root if self.spec.in_place else None)

    async def _set_up(self, argv: Sequence[str], rights: Rights, stack: AsyncExitStack) -> Setup:
        """`stack` takes what has to be undone once the process is dead."""
        home = self.layout.agent_home if rights.agent_home else self.layout.command_home
        setup = Setup(
            argv=argv,
            env=self._variables(home=HOME if self.sandbox.confined else str(home)),
            mounts=[
                Mount(self.root, writable=True, target=self.inside),
                Mount(home, writable=True, target=HOME),
                *rights.mounts,
            ],
            tmp=self.layout.tmp,
        )
        if rights.outside:
            await self._add_credentials(setup, stack)
        if self.spec.in_place:
            await self._add_git_settings(setup)
        await self._add_network(setup, rights, stack)
        if self.sandbox.confined:
            has_own_way = rights.has_network or bool(rights.gateway and self.is_project_on(rights.gateway))
            await self._add_skills(setup)
            self._add_mirror(setup, fetches_from_it=not has_own_way)
            await self._add_guards(setup, stack, rights)
        elif not rights.network:
            protecting.require_none(self.confinement.protected)
        return setup

    def _variables(self, home: str) -> dict[str, str]:
        return {
            "HOME": home,
            "LANG": "C.UTF-8",
            "TERM": "dumb",
            "PAGER": "cat",
            "EDITOR": "true",  # nobody is there to edit, so git takes the message that it proposes
            "XDG_CACHE_HOME": f"{home}/.cache",
            "CARGO_HOME": f"{home}/.cargo",
            "GOPATH": f"{home}/go",
            "npm_config_cache": f"{home}/.npm",
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_AUTHOR_NAME": self.spec.git_name,
            "GIT_AUTHOR_EMAIL": self.spec.git_email,
            "GIT_COMMITTER_NAME": self.spec.git_name,
            "GIT_COMMITTER_EMAIL": self.spec.git_email,
        }

    async def _add_network(self, setup: Setup, rights: Rights, stack: AsyncExitStack) -> None:
        await Networking(self.sandbox, self.layout, self.spec.project, self.allowed_hosts).add(setup, rights, stack)

    async def _add_credentials(self, setup: Setup, stack: AsyncExitStack) -> None:
        setup.env |= project.with_git_login(self.spec.project, self.spec.credentials)
        if self.sandbox.confined:
            # No approver sees what earlier commands left in the home or in /tmp, so it must not count here.
            setup.tmp = await stack.enter_async_context(entered_in_thread(scratch_folder(self.layout.base)))
            setup.env["HOME"] = "/tmp"

    async def _add_git_settings(self, setup: Setup) -> None:
        mount = Mount(self.layout.git_settings, target=GIT_SETTINGS if self.sandbox.confined else "")
        hidden = self.restrictions.relative(await asyncio.to_thread(self.restrictions.hidden))
        setup.env["GIT_CONFIG_SYSTEM"] = await write_git_config(mount, hidden)
        setup.mounts.append(mount)

    async def _add_skills(self, setup: Setup) -> None:
        if self.spec.skill_folders:
            found = await asyncio.to_thread(skills.operators_skill_folders, self.spec.skill_folders)
            setup.mounts += [Mount(folder, target=f"{skills.SHOWN_AT}/{name}") for name, folder in found.items()]

    def _add_mirror(self, setup: Setup, *, fetches_from_it: bool) -> None:
        key = "" if self.spec.in_place else self.layout.project_key()
        if key:
            setup.mounts.append(Mount(ProjectLayout(self.layout.data_dir, key).upstream, target=mirror.UPSTREAM))
        if key and fetches_from_it:
            setup.env["GIT_CONFIG_SYSTEM"] = f"{mirror.UPSTREAM}/{mirror.SETTINGS}"

    def is_project_on(self, gateway: Gateway) -> bool:
        return project.is_served_by(self.spec.project, gateway)

    async def _add_guards(self, setup: Setup, stack: AsyncExitStack, rights: Rights) -> None:
        # Set-up is the operator's own command, and may be what makes a protected path.
        by_people = () if rights.network else self.confinement.protected
        guarding = self._guarding(setup, by_people, outside=rights.outside)
        if self.spec.in_place or rights.outside or by_people:
            await stack.enter_async_context(entered_in_thread(guarding))
        else:
            # With no repository of the host's to guard, this only resolves a few paths, and a stop waits for no thread.
            stack.enter_context(guarding)

    @contextmanager
    def _guarding(self, setup: Setup, by_people: Sequence[str], *, outside: bool) -> Iterator[None]:
        covered = protecting.to_cover(self.root, by_people)
        protected = self.restrictions.protected() + covered
        remote = project.local_path(self.spec.project) if outside else None
        repositories = []
        if self.spec.in_place:
            repositories = git_folders(self.root)
        elif remote:
            repositories = git_folders(remote, may_be_bare=True)
            protected += git_controls(remote, repositories)
        mounts = [
            # What a command can replace with a link must never be the source of a mount.
            *(mount for mount in self.sandbox.host_mounts if not self._is_inside(mount.place)),
            Mount(setup.tmp, writable=True, target="/tmp"),
            *setup.mounts,
            *(Mount(git, writable=True) for git in repositories if not git.is_relative_to(self.root)),
        ]
        hidden = [*self.restrictions.hidden(), *self.sandbox.login_files]
        with ExitStack() as stack:
            guarding = guards.guarded(mounts, protected=protected, hidden=hidden, blanks=self.layout.blanks)
            setup.mounts = stack.enter_context(guarding)
            if self.spec.in_place:
                setup.watched = stack.enter_context(held_inodes(self.restrictions.trusted_by_host() + covered))
                for folder in self.restrictions.folders_that_people_save_in():
                    setup.mounts = stack.enter_context(shadow.shadowed(setup.mounts, folder, scratch=self.layout.base))
            yield

    def _is_inside(self, place: str) -> bool:
        return f"{place}/".startswith(f"{self.inside}/")
