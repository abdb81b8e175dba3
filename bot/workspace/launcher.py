"""What each process of a workspace is given: its files, variables and network. Anything not given here, it lacks."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bot.concurrency import uninterrupted
from bot.core.masking import Mask
from bot.workspace import guards, handover, mirror, open_network, project, protecting, shadow, skills
from bot.workspace.base import HOME, INSIDE, CommandResult, Confinement, WorkspaceError, WorkspaceSpec
from bot.workspace.disk import DiskWatch, Usage
from bot.workspace.folder import scratch_folder
from bot.workspace.gateway import Gateway
from bot.workspace.halting import entered_in_thread
from bot.workspace.hosts import expand_hosts
from bot.workspace.ignores import write_git_config
from bot.workspace.layout import Layout, ProjectLayout
from bot.workspace.output import Output
from bot.workspace.process import CAPTURED, INHERITED, Child, Stdio, collect
from bot.workspace.proxy import Proxy, Reach
from bot.workspace.restrictions import Restrictions, git_controls, git_folders
from bot.workspace.sandbox import Execution, Mount, Network, Sandbox

GIT_SETTINGS = "/etc/steerbot-git"
TRUSTED = "/etc/steerbot-trusted.pem"
# Each of these names the certificates that some family of programs trusts.
TRUST_VARIABLES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS"),
    *("CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "DENO_CERT"),
)
MAX_COMMAND_BYTES = 120_000  # Linux takes 128 KiB in one argument
BASH_OR_SH = ("/bin/sh", "-c", 'command -v bash >/dev/null && exec bash "$@"; exec sh "$@"', "sh")


@dataclass(frozen=True, slots=True, kw_only=True)
class Rights:
    """What a process has that an ordinary command has not."""

    network: bool = False  # the host's
    outside: bool = False  # the credentials, and a network that reaches all but the host
    gateway: Gateway | None = None
    agent_home: bool = False  # in place of the home that commands share
    env: Mapping[str, str] = field(default_factory=dict)
    hosts: Sequence[str] = ()
    mounts: Sequence[Mount] = ()
    terminal: bool = False
    is_executor: bool = False  # its commands get their own limits on disk

    @property
    def has_network(self) -> bool:
        return self.network or self.outside


class Launched(NamedTuple):
    child: Child
    proxy: Proxy | None
    disk: DiskWatch

    @property
    def refused_hosts(self) -> list[str]:
        """It grows while the process runs."""
        return self.proxy.refused if self.proxy else []


@dataclass(slots=True, kw_only=True)
class RunningCommand:
    """How it ended is filled in when the block that started it ends."""

    ended: Callable[[], Awaitable[object]]
    disk: DiskWatch
    exit_code: int = 0
    kill_reason: str = ""
    refused_hosts: tuple[str, ...] = ()
    network_fault: str = ""


def check_command(command: str) -> None:
    if len(command.encode(errors="replace")) > MAX_COMMAND_BYTES:
        raise WorkspaceError(f"A command may be {MAX_COMMAND_BYTES:,} bytes long. Write a script, and run that.")
    if "\0" in command:
        raise WorkspaceError("A command cannot hold a null character. Write it as an escape, such as printf '\\0'.")


@dataclass(slots=True, kw_only=True)
class _Setup:
    """What the steps of one launch have put together so far."""

    argv: Sequence[str]
    env: dict[str, str]
    mounts: list[Mount]
    tmp: Path
    proxy: Proxy | None = None
    network: Network = "none"
    watched: dict[Path, int] = field(default_factory=dict)  # the inodes of guarded files


class Launcher:
    def __init__(self, sandbox: Sandbox, spec: WorkspaceSpec, *, layout: Layout, name: str, mask: Mask) -> None:
        self.sandbox = sandbox
        self.spec = spec
        self.layout = layout
        self.name = name
        self.mask = mask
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
        return await self.see_through(self._start(command, rights, output), timeout, output, rights.gateway)

    async def see_through(
        self,
        start: AbstractAsyncContextManager[RunningCommand],
        timeout: float | None,
        output: Output,
        gateway: Gateway | None,
    ) -> CommandResult:
        async with start as running:
            output.began.set()
            overdue = await _wait(running, timeout, gateway)
        running.kill_reason = running.kill_reason or overdue or ""
        exit_code = running.exit_code
        text = await output.rest(self.mask)
        if running.kill_reason:
            exit_code = exit_code or 1
            text += f"\n[Killed: {running.kill_reason}.]"
        elif warning := await running.disk.verdict(exit_code, text):
            text += f"\n[It wrote too much: {warning}.]"
        if exit_code and running.network_fault:
            text += f"\n[Only programs that use HTTPS_PROXY had a network, since {running.network_fault}.]"
        return CommandResult(exit_code, text, timed_out=overdue == "", refused_hosts=running.refused_hosts)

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
            child = await stack.enter_async_context(self.sandbox.start(execution, stdio))
            if not rights.is_executor:
                stack.enter_context(disk.watching(child))
            if setup.watched:
                watching = asyncio.create_task(guards.kill_when_replaced(child, setup.watched))
                stack.callback(watching.cancel)
            yield Launched(child, setup.proxy, disk)

    def disk_watch(self) -> DiskWatch:
        limit = self.sandbox.settings.sandbox_disk_mb << 20
        return DiskWatch(self.layout, self._usage, limit=limit, own_folder=self.root if self.spec.in_place else None)

    async def _set_up(self, argv: Sequence[str], rights: Rights, stack: AsyncExitStack) -> _Setup:
        """`stack` takes what has to be undone once the process is dead."""
        home = self.layout.agent_home if rights.agent_home else self.layout.command_home
        setup = _Setup(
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

    async def _add_credentials(self, setup: _Setup, stack: AsyncExitStack) -> None:
        setup.env |= project.with_git_login(self.spec.project, self.spec.credentials)
        if self.sandbox.confined:
            # No approver sees what earlier commands left in the home or in /tmp, so it must not count here.
            setup.tmp = await stack.enter_async_context(entered_in_thread(scratch_folder(self.layout.base)))
            setup.env["HOME"] = "/tmp"

    async def _add_git_settings(self, setup: _Setup) -> None:
        mount = Mount(self.layout.git_settings, target=GIT_SETTINGS if self.sandbox.confined else "")
        hidden = self.restrictions.relative(await asyncio.to_thread(self.restrictions.hidden))
        setup.env["GIT_CONFIG_SYSTEM"] = await write_git_config(mount, hidden)
        setup.mounts.append(mount)

    async def _add_skills(self, setup: _Setup) -> None:
        if self.spec.skill_folders:
            found = await asyncio.to_thread(skills.operators_skill_folders, self.spec.skill_folders)
            setup.mounts += [Mount(folder, target=f"{skills.SHOWN_AT}/{name}") for name, folder in found.items()]

    def _add_mirror(self, setup: _Setup, *, fetches_from_it: bool) -> None:
        key = "" if self.spec.in_place else self.layout.project_key()
        if key:
            setup.mounts.append(Mount(ProjectLayout(self.layout.data_dir, key).upstream, target=mirror.UPSTREAM))
        if key and fetches_from_it:
            setup.env["GIT_CONFIG_SYSTEM"] = f"{mirror.UPSTREAM}/{mirror.SETTINGS}"

    def is_project_on(self, gateway: Gateway) -> bool:
        host = project.web_host(self.spec.project)
        return host is not None and gateway.serves(*host)

    async def _add_network(self, setup: _Setup, rights: Rights, stack: AsyncExitStack) -> None:
        if rights.hosts and not handover.is_available():
            raise WorkspaceError(
                f"A sandbox needs a Linux host to reach {', '.join(rights.hosts)}. Run the bot on one."
            )
        allowed = expand_hosts((*self.allowed_hosts, *rights.hosts))
        if rights.outside and (host := project.web_host(self.spec.project)):
            allowed += (f"{host[0]}:{host[1]}",)  # the operator has listed it, as the project
        if rights.network or not self.sandbox.confined:
            setup.network = "host"
            if rights.gateway:
                setup.proxy = Proxy(allowed, Reach.ALL, rights.gateway)
                await stack.enter_async_context(setup.proxy.serving_on_host())
        elif rights.outside and not self.sandbox.has_proxy:
            setup.network = "engine"
        elif allowed or rights.gateway or rights.outside:
            setup.proxy = Proxy(allowed, Reach.ALL_BUT_THE_HOST if rights.outside else Reach.LISTED, rights.gateway)
            handing = await stack.enter_async_context(setup.proxy.serving_inside(self.layout.proxy_sockets))
            setup.argv = handing.wrap(self.sandbox.python, setup.argv)
            setup.mounts.append(Mount(self.layout.proxy_sockets, target=handover.SOCKETS))
            if rights.outside:
                await self._add_name_lookup(setup)
        if setup.proxy:
            setup.env |= setup.proxy.variables
        if rights.gateway and setup.proxy:
            trusted = await self._add_file(setup, await rights.gateway.trusted(), TRUSTED)
            setup.env |= {**dict.fromkeys(TRUST_VARIABLES, trusted), **rights.gateway.variables}

    async def _add_name_lookup(self, setup: _Setup) -> None:
        settings = await asyncio.to_thread(open_network.resolver_settings)
        await self._add_file(setup, settings.encode(), "/etc/resolv.conf")
        setup.mounts += self.sandbox.network_mounts

    async def _add_file(self, setup: _Setup, data: bytes, place: str) -> str:
        """Returns where the process finds it."""
        file = self.layout.base / Path(place).name  # the same each time, or a warm container could not be kept
        await asyncio.to_thread(_put, file, data)
        setup.mounts.append(Mount(file, target=place))
        return place if self.sandbox.confined else str(file)

    async def _add_guards(self, setup: _Setup, stack: AsyncExitStack, rights: Rights) -> None:
        # Set-up is the operator's own command, and may be what makes a protected path.
        by_people = () if rights.network else self.confinement.protected
        guarding = self._guarding(setup, by_people, outside=rights.outside)
        if self.spec.in_place or rights.outside or by_people:
            await stack.enter_async_context(entered_in_thread(guarding))
        else:
            # With no repository of the host's to guard, this only resolves a few paths, and a stop waits for no thread.
            stack.enter_context(guarding)

    @contextmanager
    def _guarding(self, setup: _Setup, by_people: Sequence[str], *, outside: bool) -> Iterator[None]:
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
                setup.watched = stack.enter_context(guards.held_inodes(self.restrictions.trusted_by_host() + covered))
                for folder in self.restrictions.folders_that_people_save_in():
                    setup.mounts = stack.enter_context(shadow.shadowed(setup.mounts, folder, scratch=self.layout.base))
            yield

    def _is_inside(self, place: str) -> bool:
        return f"{place}/".startswith(f"{self.inside}/")


async def _wait(command: RunningCommand, timeout: float | None, gateway: Gateway | None) -> str | None:
    """None if it ended by itself. Otherwise why it must be killed, which is empty if its time ran out."""
    if timeout is None or gateway is None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await command.ended()
                return None
        return ""
    overdue = asyncio.create_task(gateway.outwait(timeout))
    ended = asyncio.ensure_future(command.ended())
    try:
        await asyncio.wait([overdue, ended], return_when=asyncio.FIRST_COMPLETED)
        return None if ended.done() else overdue.result()
    finally:
        overdue.cancel()
        ended.cancel()
        await uninterrupted(asyncio.wait([ended]))


def _put(file: Path, data: bytes) -> None:
    """In place, since a mount holds on to the file, and only if it differs, since a process may be reading it."""
    if not file.exists() or file.read_bytes() != data:
        file.write_bytes(data)
