"""The one host: it builds the engine, and runs adapters on it for the server, the terminal, the loop and programs."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Self

from bot.app.configuration import Configuration
from bot.app.logs import log_journal
from bot.app.reloading import reloading
from bot.app.resolver import Program, SpecResolver
from bot.app.services import ServiceHub
from bot.app.toolset import open_tools
from bot.app.triggers import TriggerHub
from bot.chat.adapter import Adapter
from bot.chat.platform import Platform
from bot.core.clock import Clock, SystemClock
from bot.core.errors import SetupError
from bot.engine.connection import Connection
from bot.engine.engine import Engine
from bot.engine.shared import DAY, Shared
from bot.run.slots import Slots
from bot.store.journal import Journal
from bot.store.opening import open_journal
from bot.workspace.base import Workspaces
from bot.workspace.manager import LocalWorkspaces

log = logging.getLogger(__name__)
FIRST_RECONNECT_SECONDS = 1.0
_LONGEST_RECONNECT_SECONDS = 120  # Discord resets a token that connects a thousand times in a day
_STEADY_SECONDS = 600  # an adapter that has run for this long is not failing repeatedly


@dataclass(frozen=True, slots=True)
class Host:
    configuration: Configuration
    engine: Engine
    resolver: SpecResolver
    journal: Journal
    workspaces: Workspaces
    clock: Clock
    triggers: TriggerHub

    @classmethod
    @asynccontextmanager
    async def open(
        cls, configuration: Configuration, program: Program | None = None, *, temporary: bool = False
    ) -> AsyncIterator[Self]:
        """The data folder of a `temporary` host goes with its process."""
        settings = configuration.settings
        async with AsyncExitStack() as stack:
            tools = await stack.enter_async_context(open_tools(configuration))
            journal = await stack.enter_async_context(open_journal(settings, temporary=temporary))
            workspaces = await LocalWorkspaces.open(settings, configuration.mask)
            stack.push_async_callback(workspaces.close)

            hub = ServiceHub()
            stack.push_async_callback(hub.close)
            await hub.prepare(configuration)

            resolver = SpecResolver(configuration, program or Program(), workspaces, tools, hub)
            shared = Shared(
                journal=journal,
                workspaces=workspaces,
                clock=SystemClock(),
                mask=configuration.mask,
                resolve=resolver.resolve,
                slots=Slots(settings.max_runs),
                retention_seconds=settings.retention_days * DAY,
                listeners=[log_journal],
            )
            engine = Engine(shared)
            triggers = TriggerHub(configuration, engine, journal, hub, shared.clock)
            stack.enter_context(configuration.on_change(triggers.reconfigure))
            resolver.thread_tools = triggers.tools_for
            await stack.enter_async_context(reloading(configuration))
            yield cls(configuration, engine, resolver, journal, workspaces, shared.clock, triggers)

    @asynccontextmanager
    async def attach(self, adapter: Adapter) -> AsyncIterator[Connection]:
        """The platform's threads can be used from now on, but no run works until the adapter is `running`."""
        configuration = self.configuration
        async with self.engine.attach(adapter, configuration.policy_for(adapter)) as connection:

            def keep_up() -> None:
                connection.replace_policy(configuration.policy_for(adapter))

            keep_up()  # the file may have changed while the threads were being taken over
            with configuration.on_change(keep_up):
                yield connection

    async def adapter_of(self, platform: Platform) -> Adapter:
        return await asyncio.to_thread(platform.adapter, self.configuration.env)  # it imports the platform's SDK

    @asynccontextmanager
    async def running(
        self, connection: Connection, platform: Platform | None = None
    ) -> AsyncIterator[asyncio.Task[None]]:
        """Runs the connection's adapter in the task that it yields. If one fails, `platform` makes another.

        On exit, running calls get their time to finish, and the adapter stays up meanwhile, so a stop still works.
        """
        if platform:
            await self.triggers.start(connection)
            task = asyncio.create_task(self._keep_running(connection, platform))
        else:
            task = asyncio.create_task(connection.run())
        try:
            yield task
        finally:
            try:
                await connection.shut_down(self.configuration.settings.shutdown_seconds)
            finally:
                task.cancel()
                await asyncio.gather(task, self.triggers.stop(connection), return_exceptions=True)

    async def _keep_running(self, connection: Connection, platform: Platform) -> None:
        """Ends only with a `SetupError`."""
        now = asyncio.get_running_loop().time
        delay = FIRST_RECONNECT_SECONDS
        is_first = True
        while True:
            began = now()
            try:
                if not is_first:
                    connection.replace_adapter(await self.adapter_of(platform))
                await connection.run()
            except SetupError:
                raise
            except Exception:
                log.exception("%s failed. Runs go on while it connects again.", platform.title)
            connection.adapter_failed()
            is_first = False
            if now() - began > _STEADY_SECONDS:
                delay = FIRST_RECONNECT_SECONDS
            await asyncio.sleep(delay)
            delay = min(2 * delay, _LONGEST_RECONNECT_SECONDS)
