"""A run's background processes: what each has written since it was last read, and how it ended."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress

import regex

from bot.concurrency import in_own_thread, uninterrupted
from bot.config.secrets import Masker
from bot.core.errors import SteerbotError
from bot.core.screen import without_decoration
from bot.core.text import brief
from bot.workspace.base import CommandResult, Workspace
from bot.workspace.output import MAX_OUTPUT_BYTES, Output

MAX_RUNNING = 8
_MAX_KEPT = 16  # with those that have ended, whose output may be large
_MATCH_SECONDS = 2
_MATCH_INTERVAL = 0.01
_OVERLAP_CHARS = 4_096  # a match may begin in output that was already searched


class BackgroundProcess:
    def __init__(self, id: str, command: str, workspace: Workspace, masker: Masker) -> None:
        self.id = id
        self.command = command
        self.result: CommandResult | None = None  # once it has ended by itself, or at a limit
        self.kill_reason = ""
        self.is_end_told = False
        self._masker = masker
        self._output = Output()
        self._unread = ""
        self.task = asyncio.create_task(self._run(workspace))

    @property
    def is_running(self) -> bool:
        return not self.task.done()

    @property
    def state(self) -> str:
        if self.is_running:
            return "is running"
        return f"exited with code {self.result.exit_code}" if self.result else f"was killed: {self.kill_reason}"

    async def _run(self, workspace: Workspace) -> None:
        try:
            self.result = await workspace.run_in_background(self.command, self._output)
        except SteerbotError as error:
            self.kill_reason = str(error).removesuffix(".")
            raise
        finally:
            self._output.began.set()
            self._output.grew.set()

    async def until_started(self) -> None:
        await self._output.began.wait()
        if self.kill_reason:
            await self.task  # for why it could not start

    async def kill(self, reason: str) -> None:
        if self.is_running:
            self.kill_reason = reason
            self.task.cancel()
            await uninterrupted(asyncio.wait([self.task]))

    async def wait(self, pattern: regex.Pattern[str] | None, seconds: float) -> bool:
        """Until it ends, or its unread output matches. False if the time ran out first."""
        searched = 0
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while pattern and self.is_running and len(self._unread) < MAX_OUTPUT_BYTES:
                    await uninterrupted(self._collect())
                    if await _matches(pattern, self._unread, max(0, searched - _OVERLAP_CHARS)):
                        return True
                    searched = len(self._unread)
                    await asyncio.sleep(_MATCH_INTERVAL)
                    if self.is_running:
                        await self._output.grew.wait()
                await asyncio.wait([self.task])
                return True
        return False

    async def read(self) -> str:
        await uninterrupted(self._collect())
        text, self._unread = self._unread, ""
        if self.result and not self.is_running:
            text += self.result.output
            self.result = CommandResult(self.result.exit_code, "")
        return text

    async def _collect(self) -> None:
        if not self.result:  # which holds the rest
            text = await self._output.read_new(self._masker)
            self._unread += text


async def _matches(pattern: regex.Pattern[str], text: str, start: int) -> bool:
    def is_in(form: str) -> bool:
        return bool(pattern.search(form, timeout=_MATCH_SECONDS, concurrent=True))

    text = text[text.rfind("\n", 0, start) + 1 or start :]
    try:
        return await in_own_thread(lambda: any(map(is_in, (text, without_decoration(text)))))
    except TimeoutError:
        raise SteerbotError("That pattern takes too long to match. Use a simpler one.") from None


class Background:
    def __init__(self, workspace: Workspace, masker: Masker, show: Callable[[list[str]], None]) -> None:
        """`show` is given the commands that are running, whenever they change."""
        self._workspace = workspace
        self._masker = masker
        self._show = show
        self._processes: dict[str, BackgroundProcess] = {}

    @property
    def running(self) -> list[BackgroundProcess]:
        return [process for process in self._processes.values() if process.is_running]

    @property
    def matters(self) -> bool:
        """Whether the model would miss anything if this were forgotten."""
        return any(not process.is_end_told for process in self._processes.values())

    async def start(self, command: str) -> BackgroundProcess:
        if len(self.running) >= MAX_RUNNING:
            ids = ", ".join(process.id for process in self.running)
            raise SteerbotError(f"A run may have {MAX_RUNNING} background processes. First kill one of these: {ids}.")
        if len(self._processes) >= _MAX_KEPT:
            del self._processes[next(id for id, process in self._processes.items() if not process.is_running)]
        # Not counted from 1, since the history may hold the ids of an earlier run, or from before a restart.
        id = f"p{secrets.token_hex(3)}"
        process = self._processes[id] = BackgroundProcess(id, command, self._workspace, self._masker)
        process.task.add_done_callback(self._ended)
        try:
            await process.until_started()
        except BaseException:
            process.is_end_told = True
            await process.kill("its call was interrupted")
            raise
        self._show_running()
        return process

    def get(self, id: str) -> BackgroundProcess:
        if process := self._processes.get(id.strip().lower()):
            return process
        running = ", ".join(process.id for process in self.running) or "none"
        raise SteerbotError(
            f"There is no process {brief(id)}. Processes die when you give an answer, and when the bot restarts. "
            f"Running now: {running}."
        )

    def news(self) -> list[str]:
        """A line for each that has ended without the model's knowing."""
        ended = [process for process in self._processes.values() if not (process.is_running or process.is_end_told)]
        for process in ended:
            process.is_end_told = True
        return [f"[Background process {process.id} {process.state}.]" for process in ended]

    async def kill_all(self, reason: str) -> None:
        if self.running:
            await uninterrupted(asyncio.gather(*(process.kill(reason) for process in self.running)))

    def _ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            task.exception()  # it has become the process's state
        self._show_running()

    def _show_running(self) -> None:
        self._show([process.command for process in self.running])
