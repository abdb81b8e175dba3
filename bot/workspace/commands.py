"""Where a workspace's command runs: in the sandbox that its run shares, or in one of its own."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from bot.workspace.base import CommandResult, WorkspaceError, check_command
from bot.workspace.gateway import Gateway
from bot.workspace.launcher import Launcher
from bot.workspace.output import Output
from bot.workspace.residence import Residence
from bot.workspace.rights import Rights
from bot.workspace.running import RunningCommand, see_through
from bot.workspace.session import Session


class Commands:
    def __init__(self, launcher: Launcher, residence: Residence) -> None:
        self._launcher = launcher
        self._residence = residence
        self.gateway: Gateway | None = None  # the run's
        self._may_share = False
        self._session: Session | None = None
        self._users = 0  # of the session
        # In a person's own folder a sandbox needs placeholders and copies, which should not outlast its commands.
        self._keeps_idle_session = not launcher.spec.in_place

    @asynccontextmanager
    async def sharing(self, gateway: Gateway | None) -> AsyncIterator[None]:
        self.gateway = gateway
        self._may_share = self._launcher.sandbox.can_share
        try:
            yield
        finally:
            self.gateway = None
            self._may_share = False
            await self.end_session()

    def warm_up(self) -> None:
        sandbox = self._launcher.sandbox
        may_wait = self._may_share and self._keeps_idle_session and sandbox.shared_count < sandbox.most_idle
        if may_wait and not self._session and self._residence.is_made:
            self._session = Session(self._launcher, self._residence, self.gateway)

    async def end_session(self, *, if_idle: bool = False) -> None:
        """The session stays known until it is dead, so that no other starts beside it."""
        session = self._session
        if session is None or (if_idle and self._users):
            return
        try:
            await session.close()
        finally:
            if self._session is session:
                self._session = None

    async def run(self, command: str, timeout: float | None, output: Output, *, outside: bool) -> CommandResult:
        """With no `timeout`, it is a background process."""
        sandbox = self._launcher.sandbox
        in_background = timeout is None
        if in_background and sandbox.confined and not sandbox.can_share:
            raise WorkspaceError(
                "Background processes need python3, with ctypes, in the sandbox (STEERBOT_SANDBOX_IMAGE). "
                "Start the server and use it in one command."
            )
        is_worth_sharing = self._keeps_idle_session or in_background or self._users
        if outside or not (self._may_share and is_worth_sharing):
            gateway = self.gateway.for_approved_command() if self.gateway and outside else self.gateway
            return await self._launcher.run(command, timeout, Rights(outside=outside, gateway=gateway), output)
        check_command(command)
        return await see_through(
            self._start_shared(command, output), timeout, output, self.gateway, self._launcher.mask
        )

    @asynccontextmanager
    async def _start_shared(self, command: str, output: Output) -> AsyncIterator[RunningCommand]:
        self._users += 1
        try:
            while self._session and not self._session.is_usable:
                await self.end_session()
            self._session = self._session or Session(self._launcher, self._residence, self.gateway)
            async with self._session.start(command, output) as running:
                yield running
        finally:
            self._users -= 1
            sandbox = self._launcher.sandbox
            if not self._keeps_idle_session or sandbox.shared_count > sandbox.most_idle:
                await self.end_session(if_idle=True)
