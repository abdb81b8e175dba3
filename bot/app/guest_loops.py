"""Runs the loops that `steerbot loop --notify` hands over, each in its own folder, and reports back to that command."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from uuid import uuid4

from pydantic import TypeAdapter, ValidationError

from bot.app import handover
from bot.app.handover import FOLDERS, Request, Update
from bot.app.host import Host
from bot.concurrency import Tasks
from bot.core.errors import SetupError, SteerbotError
from bot.core.events import PostQueued, Record, RunEnded
from bot.core.firings import Firing
from bot.core.inputs import UNPLACED, Person, ThreadRef
from bot.core.state import Thread
from bot.core.tenure import Tenure
from bot.engine.handle import ThreadHandle

log = logging.getLogger(__name__)
_DISKS = "loop disks"  # the scope of the entries that say on whose machine each of `FOLDERS` is


class GuestLoops:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._folders = host.resolver.folders
        self._guests: set[str] = set()
        self._tasks = Tasks()
        self._admitting = asyncio.Lock()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        self._host.engine.add_listener(self._hear)
        try:
            yield
        finally:
            await self._tasks.close()

    async def readmit(self) -> None:
        """Before a platform's runs resume, so that a loop outlasts a restart. On another machine it cannot."""
        host = self._host
        async with self._admitting:
            disks = await host.journal.entries(_DISKS)
            for folder, topic in (await host.journal.entries(FOLDERS)).items():
                if not await host.engine.unfinished_about(topic):
                    if folder not in self._guests:
                        await self._remove_entries(folder)
                elif (disks.get(folder) or host.disk) == host.disk:
                    self._admit(folder)

    @asynccontextmanager
    async def listening(self, tenure: Tenure) -> AsyncIterator[None]:
        """Only for the process that has that platform."""
        platform = tenure.platform
        visits = Tasks()

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            visits.spawn(self._serve(platform, reader, writer))

        def remove_socket(path: str) -> None:
            if tenure.holds:  # or it may be the next leader's by now
                Path(path).unlink(missing_ok=True)

        async with AsyncExitStack() as stack:
            stack.push_async_callback(visits.close)
            try:
                path = stack.enter_context(handover.address(self._host.configuration.settings.data_dir, platform))
                server = await asyncio.start_unix_server(accept, path, limit=handover.MAX_LINE_BYTES)
                stack.callback(remove_socket, path)
                stack.callback(server.close)
            except OSError as error:
                log.warning("`steerbot loop --notify` will not work beside this process: %s", error)
            yield

    def _admit(self, folder: str) -> None:
        self._guests.add(folder)
        self._folders.add(folder)

    def _hear(self, thread: Thread, records: Sequence[Record]) -> None:
        folder = thread.last_run.spec.folder if thread.last_run else ""
        has_ended = not thread.run and any(isinstance(record.event, RunEnded) for record in records)
        if has_ended and folder in self._guests:
            self._guests.remove(folder)
            self._folders.discard(folder)
            self._tasks.spawn(self._forget(folder))

    async def _forget(self, folder: str) -> None:
        async with self._admitting:
            if folder not in self._guests:
                await self._remove_entries(folder)

    async def _remove_entries(self, folder: str) -> None:
        for scope in (FOLDERS, _DISKS):
            await self._host.journal.remove_entry(scope, folder)

    async def _serve(self, platform: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        updates = TypeAdapter(Update)

        def send(update: Update) -> None:
            if not writer.is_closing():
                writer.write(updates.dump_json(update, exclude_defaults=True) + b"\n")

        def relay(thread: Thread, records: Sequence[Record]) -> None:
            from bot.loop.turning_points import turning_points

            for event in turning_points(thread, records):
                send(Update(end=event) if isinstance(event, RunEnded) else Update(prompt=event))
            for record in records:
                if isinstance(record.event, PostQueued):
                    send(Update(post=record.event))

        try:
            request = TypeAdapter(Request).validate_json(await reader.readline())
            operator = await self._check(request)
            thread = await self._thread_for(platform, request)
            with thread.events(relay):
                await self._start(thread, request, operator)
                send(Update(is_taken=True))
                await _follow(thread, reader, operator)
            refusal = thread.state.opening.refusal if thread.state.opening else ""
            send(Update(refusal=refusal, is_over=not refusal))
        except ValidationError:
            send(Update(refusal="`steerbot serve` is of another version. Restart it."))
        except SteerbotError as error:
            send(Update(refusal=str(error)))
        finally:
            writer.close()

    async def _check(self, request: Request) -> Person:
        """It runs under this process's settings, so one that the folder has otherwise would be silently lost."""
        configuration = self._host.configuration
        own = handover.settings_in(configuration, request.channel, only_chosen=False)
        if different := [name for name, value in request.settings.items() if own.get(name) != value]:
            raise SetupError(
                "`steerbot serve` would run this loop with its own settings, and this folder has others for "
                f"{', '.join(different)}. Make them the same, remove them here, or stop `steerbot serve` first."
            )
        await self._host.resolver.check(request.channel, request.spec)
        return handover.operator_of(configuration, request.channel)

    async def _thread_for(self, platform: str, request: Request) -> ThreadHandle:
        unfinished = await self._host.engine.unfinished_about(request.spec.topic)
        ref = next((each.ref for each in unfinished if each.ref.platform == platform), None)
        return await self._host.engine.thread(ref or ThreadRef(platform, UNPLACED + uuid4().hex[:20], request.channel))

    async def _start(self, thread: ThreadHandle, request: Request, operator: Person) -> None:
        spec = request.spec
        async with self._admitting:
            await self._host.journal.put_entries(
                {(FOLDERS, spec.folder): spec.topic, (_DISKS, spec.folder): self._host.disk}
            )
            self._admit(spec.folder)
        if thread.state.run:
            await thread.choose_agent(spec.agent, spec.agent_arguments)
        else:
            await thread.fire(Firing(uuid4().hex, operator, spec, task="", title=f"Loop in {Path(spec.folder).name}."))


async def _follow(thread: ThreadHandle, reader: asyncio.StreamReader, operator: Person) -> None:
    """Until the loop has ended, or the command has gone. The loop goes on without it."""

    async def obey() -> None:
        with suppress(ConnectionError):
            while await reader.readline() == handover.STOP:
                await thread.stop(by=operator)

    tasks = [asyncio.create_task(obey()), asyncio.create_task(thread.wait_until_idle())]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
