"""The one host: it builds the engine, and runs adapters on it for the server, the terminal, the loop and programs."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Self

from bot.app.configuration import Configuration
from bot.app.fencing import fence
from bot.app.importing import importing
from bot.app.logs import log_journal
from bot.app.reloading import reloading
from bot.app.resolver import Program, SpecResolver
from bot.app.services import ServiceHub
from bot.app.toolset import open_tools
from bot.app.tracing import tracing
from bot.app.triggers import TriggerHub
from bot.chat.adapter import Adapter
from bot.chat.platform import Platform
from bot.core.clock import Clock, SystemClock
from bot.core.errors import Replaced, SetupError
from bot.engine.connection import Connection
from bot.engine.engine import Engine
from bot.engine.shared import DAY, Shared
from bot.slots import Slots
from bot.store import disks
from bot.store.journal import Candidacy, Journal
from bot.store.opening import open_journal
from bot.workspace.base import Workspaces
from bot.workspace.dead_mans_switch import DeadMansSwitch
from bot.workspace.opening import open_workspaces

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
    disk: str = ""  # tells this data folder from those of others who share the database

    @property
    def is_shared(self) -> bool:
        """Whether processes on other machines may use its journal."""
        return bool(self.disk)

    @classmethod
    @asynccontextmanager
    async def open(
        cls, configuration: Configuration, program: Program | None = None, *, temporary: bool = False
    ) -> AsyncIterator[Self]:
        """The data folder of a `temporary` host goes with its process."""
        settings = configuration.settings
        async with AsyncExitStack() as stack:
            is_shared = settings.database_url is not None and not temporary
            switch = await stack.enter_async_context(aclosing(DeadMansSwitch())) if is_shared else None
            tracers = await stack.enter_async_context(tracing(configuration))
            tools = await stack.enter_async_context(open_tools(configuration))
            journal = await stack.enter_async_context(open_journal(settings, temporary=temporary))
            disk = await asyncio.to_thread(disks.identity_of, settings.data_dir) if is_shared else ""
            workspaces = await open_workspaces(settings, configuration.mask, journal.shelf)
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
                listeners=[log_journal, *tracers],
                fence=partial(fence, switch, workspaces),
                disk="" if settings.sandbox == "kubernetes" else disk,
            )
            engine = Engine(shared)
            triggers = TriggerHub(configuration, engine, journal, hub, shared.clock)
            stack.enter_context(configuration.on_change(triggers.reconfigure))
            resolver.thread_tools = triggers.tools_for
            await stack.enter_async_context(reloading(configuration))
            yield cls(configuration, engine, resolver, journal, workspaces, shared.clock, triggers, disk)

    @asynccontextmanager
    async def attach(self, adapter: Adapter, candidacy: Candidacy | None = None) -> AsyncIterator[Connection]:
        """The platform's threads can be used from now on, but no run works until the adapter is `running`."""
        configuration = self.configuration
        async with self.engine.attach(adapter, configuration.policy_for(adapter), candidacy) as connection:

            def keep_up() -> None:
                connection.replace_policy(configuration.policy_for(adapter))

            keep_up()  # the file may have changed while the threads were being taken over
            with configuration.on_change(keep_up):
                yield connection

    async def adapter_of(self, platform: Platform) -> Adapter:
        with importing():  # the platform's SDK
            return await asyncio.to_thread(platform.adapter, self.configuration.env)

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
        """Ends only with a `SetupError`, or `Replaced`."""
        now = asyncio.get_running_loop().time
        delay = FIRST_RECONNECT_SECONDS
        is_first = True
        while True:
            began = now()
            try:
                if not is_first:
                    connection.replace_adapter(await self.adapter_of(platform))
                await connection.run()
            except (SetupError, Replaced):
                raise
            except Exception:
                log.exception("%s failed. Runs go on while it connects again.", platform.title)
            connection.adapter_failed()
            is_first = False
            if now() - began > _STEADY_SECONDS:
                delay = FIRST_RECONNECT_SECONDS
            async with connection.tenure.lasting():
                await asyncio.sleep(delay)
            delay = min(2 * delay, _LONGEST_RECONNECT_SECONDS)
