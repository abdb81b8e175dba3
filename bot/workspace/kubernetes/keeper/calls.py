"""What the bot can ask of a thread's workspace in its pod. Each public method is a call of the link."""

import asyncio
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from bot.concurrency import in_own_thread
from bot.core.files import Restored
from bot.workspace.base import (
    Changes,
    CommandResult,
    Confinement,
    FilePage,
    FileQuery,
    FileTooLargeError,
    Found,
    MatchingLine,
    OversizedFile,
    PageRequest,
)
from bot.workspace.kubernetes.contract import AGENT_SEED, DATA, Files, Way
from bot.workspace.kubernetes.keeper.doors import Doors
from bot.workspace.kubernetes.keeper.launcher import PodLauncher
from bot.workspace.kubernetes.keeper.relays import RelayedGateway, RelayedOutput
from bot.workspace.kubernetes.keeper.streams import Streams
from bot.workspace.kubernetes.link import Link
from bot.workspace.local import LocalWorkspace
from bot.workspace.setup_command import run_setup
from bot.workspace.shelving.holdings import empty_folder


class WorkspaceCalls:
    def __init__(
        self, workspace: LocalWorkspace, launcher: PodLauncher, *, link: Link, streams: Streams, doors: Doors
    ) -> None:
        self._workspace = workspace
        self._launcher = launcher
        self._link = link
        self._streams = streams
        self._doors = doors
        self._sharing = AsyncExitStack()
        self._arriving: dict[int, BinaryIO] = {}

    # Processes

    async def share(self, way: Way) -> None:
        """From now on ordinary commands share a sandbox, and have this way out."""
        await self.stop_sharing()
        await self._sharing.enter_async_context(self._workspace.one_sandbox(RelayedGateway(self._link, way)))
        self._sharing.push_async_callback(self._doors.close, way.name)

    async def stop_sharing(self) -> None:
        await self._sharing.aclose()

    async def confine(self, confinement: Confinement) -> None:
        await self._workspace.confine(confinement)
        await self._doors.close_all()

    async def end_sandbox(self, if_idle: bool) -> None:
        await self._workspace.end_sandbox(if_idle=if_idle)

    async def run(
        self, number: int, command: str, timeout: float | None, credentials: Mapping[str, str] | None
    ) -> CommandResult:
        """Given `credentials`, even none, it runs outside. With no `timeout`, it is a background process."""
        output = RelayedOutput(self._link, number)
        sending = asyncio.create_task(output.keep_sending())
        try:
            if timeout is None:
                return await self._workspace.run_in_background(command, output)
            if credentials is None:
                return await self._workspace.run(command, timeout=timeout, output=output)
            with self._spec_having(credentials=credentials):
                return await self._workspace.run(command, outside=True, timeout=timeout, output=output)
        finally:
            sending.cancel()
            output.send_rest()

    async def set_up(self, command: str, project: str, credentials: Mapping[str, str], way: Way) -> None:
        gateway = RelayedGateway(self._link, way)
        with self._spec_having(project=project, setup=command, setup_credentials=credentials, setup_gateway=gateway):
            await run_setup(self._launcher)

    @contextmanager
    def _spec_having(self, **changes: object) -> Iterator[None]:
        """So that the keeper has a credential only for as long as its command runs."""
        usual = self._launcher.spec
        self._launcher.spec = replace(usual, **changes)  # type: ignore[arg-type]
        try:
            yield
        finally:
            self._launcher.spec = usual

    async def spawn(self, number: int, argv: list[str], env: Mapping[str, str], seed: Files, way: Way) -> None:
        """It lasts until it is cancelled, since the bot may still be reading when the process has ended."""
        if seed:
            await in_own_thread(lambda: lay_out(seed, AGENT_SEED))
        async with self._workspace.spawn(argv, env=env, gateway=RelayedGateway(self._link, way)) as process:
            with (
                self._streams.offering(process.stdout, process.stdin) as main,
                self._streams.offering(process.stderr, process.stdin) as errors,
            ):
                self._link.tell("spawned", number, main, errors)
                self._link.tell("exited", number, await process.wait())
                await asyncio.Event().wait()

    # Checkpoints

    async def checkpoint(self, label: str) -> None:
        await self._workspace.checkpoint(label)

    async def has_checkpoint(self, label: str) -> bool:
        return await self._workspace.has_checkpoint(label)

    async def restore(self, label: str, backup: str) -> Restored:
        return await self._workspace.restore(label, backup=backup)

    async def changes(self) -> Changes:
        return await self._workspace.changes()

    # Files

    async def instructions_near(self, path: str) -> tuple[str, ...]:
        return await self._workspace.instructions_near(path)

    async def exists(self, path: str) -> bool:
        return await self._workspace.exists(path)

    async def size(self, path: str) -> int:
        return await self._workspace.size(path)

    async def read(self, path: str, limit: int) -> bytes:
        return await self._workspace.read(path, limit)

    async def read_whole(self, path: str, limit: int) -> bytes:
        if (size := await self._workspace.size(path)) > limit:
            raise FileTooLargeError(path, size)
        return await self._workspace.read(path, limit)

    async def read_page(self, path: str, request: PageRequest) -> FilePage:
        return await self._workspace.read_page(path, request, self._launcher.mask)

    async def list_files(self, query: FileQuery) -> Found[str]:
        return await self._workspace.list_files(query)

    async def search(self, query: FileQuery, pattern: str, ignore_case: bool) -> Found[MatchingLine | OversizedFile]:
        return await self._workspace.search(query, pattern, ignore_case=ignore_case, mask=self._launcher.mask)

    async def write(self, path: str, data: bytes) -> None:
        await self._workspace.write(path, data)

    async def receive(self, number: int, piece: bytes) -> None:
        """Of an attachment."""
        if number not in self._arriving:
            self._arriving[number] = tempfile.TemporaryFile(dir=DATA)  # noqa: SIM115
        await asyncio.to_thread(self._arriving[number].write, piece)

    async def save_attachment(self, number: int, name: str) -> str:
        with self._arriving.pop(number) as file:
            return await self._workspace.save(name, file)

    async def save_output(self, name: str, data: bytes) -> str:
        return await self._workspace.save_output(name, data)


def lay_out(files: Files, folder: Path) -> None:
    """In place, since other containers have the folder mounted. It blocks."""
    empty_folder(folder)
    for path, is_executable, content in files:
        file = folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        file.chmod(0o755 if is_executable else 0o644)
