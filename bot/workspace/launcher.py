"""What each process of a workspace is given: its files, variables and network. Anything not given here, it lacks."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from bot.concurrency import uninterrupted
from bot.workspace import guards, project, proxy
from bot.workspace.base import HOME, WorkspaceError, WorkspaceSpec
from bot.workspace.folder import remove_tree
from bot.workspace.hosts import expand_hosts
from bot.workspace.ignores import write_git_config
from bot.workspace.process import Child, Stdio
from bot.workspace.sandbox import Job, Mount, Sandbox

GIT_SETTINGS = "/etc/steerbot-git"


@dataclass(frozen=True, slots=True)
class Launcher:
    sandbox: Sandbox
    spec: WorkspaceSpec
    name: str
    state: Path  # the thread's folder in the data folder
    root: Path
    inside: str

    def lay_out(self) -> None:
        for name in ("home", "agent", "tmp", "blanks/folder"):
            (self.state / name).mkdir(parents=True, exist_ok=True)
        (self.state / "blanks/file").touch()
        (self.state / "name").write_text(self.name)  # for removing its container
        (self.state / "doors").mkdir(0o300, exist_ok=True)  # not listable, so a job can find only its own

    def hidden(self) -> list[Path]:
        """Both a link and its target. The data folder holds every thread's files and the database."""
        paths = [_absolute(self.root / path) for path in self.spec.hidden]
        return [*dict.fromkeys((*paths, *map(Path.resolve, paths), self.state.parent.parent))]

    def protected(self) -> list[Path]:
        paths = [_absolute(self.root / path) for path in self.spec.protected]
        if self.spec.in_place:
            paths += guards.git_controls(self.root, guards.git_folders(self.root))
        return paths

    def tidy(self) -> None:
        """Remove the placeholders that a dead process left."""
        if self.root.is_dir():
            with guards.placeholders(self.root, self.protected() + self.hidden()):
                pass

    @asynccontextmanager
    async def launch(
        self,
        argv: Sequence[str],
        stdio: Stdio,
        *,
        network: bool = False,
        outside: bool = False,
        home: str = "home",
        env: Mapping[str, str] | None = None,
        hosts: Sequence[str] = (),
        mounts: Sequence[Mount] = (),
        terminal: bool = False,
    ) -> AsyncIterator[tuple[Child, list[str]]]:
        """The process, and the list that the hosts refused to it will join."""
        confined, network = self.sandbox.confined, network or outside
        variables = self._variables(HOME if confined else str(self.state / home))
        allowed = expand_hosts((*self.sandbox.settings.allowed_hosts, *hosts))
        refused: list[str] = []
        async with AsyncExitStack() as stack:
            try:
                given = [Mount(self.root, True, self.inside), Mount(self.state / home, True, HOME), *mounts]
                scratch = self.state / "tmp"
                if outside:
                    variables |= project.credentials(self.spec)
                if outside and confined:
                    # No approver sees what earlier commands left in the home or in /tmp, so it must not count here.
                    scratch, variables["HOME"] = Path(tempfile.mkdtemp(dir=self.state)), "/tmp"
                    stack.push_async_callback(lambda: uninterrupted(asyncio.to_thread(remove_tree, scratch)))
                if self.spec.in_place:
                    settings = Mount(self.state / "git", False, GIT_SETTINGS if confined else "")
                    hidden = [path.relative_to(self.root) for path in self.hidden() if path.is_relative_to(self.root)]
                    variables["GIT_CONFIG_SYSTEM"] = await write_git_config(settings.source, settings.place, hidden)
                    given.append(settings)
                if allowed and confined and not network:
                    gate = proxy.Proxy(allowed)
                    await stack.enter_async_context(gate.serving(self.state / "doors"))
                    argv, refused = gate.wrap(self.sandbox.python, argv), gate.refused
                    variables |= proxy.ENV
                    given.append(Mount(self.state / "doors", False, proxy.DOOR))
                if confined:
                    given = stack.enter_context(self._guarded([Mount(scratch, True, "/tmp"), *given], outside))
            except OSError as error:
                raise WorkspaceError(f"Cannot set up the sandbox: {error}.") from None
            # A guard holds on to a file, not its name, so one made for an earlier job may have come off since.
            ordinary = home == "home" and not (network or stdio[0] is None or self.spec.in_place)
            job = Job(self.name, argv, self.inside, {**variables, **(env or {})}, given, network, ordinary, terminal)
            trusted = guards.identities(self._trusted_by_host()) if self.spec.in_place and confined else {}
            child = await stack.enter_async_context(self.sandbox.start(job, stdio))
            if trusted:
                stack.callback(asyncio.create_task(guards.kill_when_replaced(child, trusted)).cancel)
            yield child, refused

    def _trusted_by_host(self) -> list[Path]:
        """The guarded paths, but for the project's own (named relative to it), which people save during a run."""
        own = [_absolute(self.root / path) for path in self.spec.protected if not path.is_absolute()]
        return [path for path in self.protected() + self.hidden() if path.is_relative_to(self.root) and path not in own]

    def _guarded(self, mounts: list[Mount], outside: bool) -> AbstractContextManager[list[Mount]]:
        protected, repositories = self.protected(), []
        if self.spec.in_place:
            repositories = guards.git_folders(self.root)
        elif outside and (remote := project.local_path(self.spec.project)):
            repositories = guards.git_folders(remote, may_be_bare=True)
            protected += guards.git_controls(remote, repositories)
        mounts += [Mount(git, True) for git in repositories if not git.is_relative_to(self.root)]
        # What a command can replace with a link must never be the source of a mount.
        shown = [mount for mount in self.sandbox.shown if not f"{mount.place}/".startswith(f"{self.inside}/")]
        return guards.guarded(shown + mounts, protected, [*self.hidden(), *self.sandbox.secret], self.state / "blanks")

    def _variables(self, home: str) -> dict[str, str]:
        caches = {"XDG_CACHE_HOME": ".cache", "CARGO_HOME": ".cargo", "GOPATH": "go", "npm_config_cache": ".npm"}
        variables = {"HOME": home, "LANG": "C.UTF-8", "TERM": "dumb", "PAGER": "cat", "GIT_TERMINAL_PROMPT": "0"}
        variables |= {name: f"{home}/{folder}" for name, folder in caches.items()}
        for role in ("AUTHOR", "COMMITTER"):
            variables |= {f"GIT_{role}_NAME": self.spec.git_name, f"GIT_{role}_EMAIL": self.spec.git_email}
        return variables


def _absolute(path: Path) -> Path:
    return Path(os.path.realpath(path.parent), path.name)
