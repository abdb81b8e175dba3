"""One thread of the engine in this terminal."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from bot.app.host import Host
from bot.chat.console import Console, new_console
from bot.cli import exit_codes
from bot.cli.interrupts import ctrl_c_stops
from bot.core.errors import SetupError
from bot.core.inputs import ThreadRef
from bot.core.spec import RunSpec
from bot.core.state import Thread
from bot.core.text import brief
from bot.engine.connection import Connection
from bot.engine.handle import ThreadHandle
from bot.store.journal import AlreadyOwned


def numbered(name: str) -> Iterator[str]:
    """Each terminal is a platform of its own, so that several can share a data folder."""
    return (f"{name}-{number}" for number in itertools.count(1))


class Terminal:
    def __init__(self, host: Host, console: Console, connection: Connection, thread: ThreadHandle) -> None:
        self.console = console
        self.thread = thread
        self.is_resuming = thread.state.status == "live"
        self.input_ended = asyncio.Event()
        self.left_unanswered = False
        self._host = host
        self._connection = connection

    @classmethod
    @asynccontextmanager
    async def attach(
        cls,
        host: Host,
        names: Iterable[str],
        *,
        stays: bool = False,
        avoids: Callable[[Thread], bool] = lambda leftover: False,
        resumes: Callable[[Thread], bool] = lambda leftover: True,
    ) -> AsyncIterator["Terminal"]:
        """Takes the first name that no other process has, and under which no thread is left that it `avoids`.

        Of the unfinished threads there, it goes on with one that it `resumes`, and ends those that it does not.
        """
        async with AsyncExitStack() as stack:
            refusal = AlreadyOwned("No terminal is free.")
            for name in names:
                leftovers = await host.engine.unfinished_on(name)
                if any(map(avoids, leftovers)):
                    continue
                console = new_console(name)
                try:
                    connection = await stack.enter_async_context(host.attach(console))
                    break
                except AlreadyOwned as error:
                    refusal = error
            else:
                raise refusal
            console.stays = stays
            await _end(host, [leftover for leftover in leftovers if not resumes(leftover)])
            if resumed := next(filter(resumes, leftovers), None):
                console.thread = resumed.ref
            yield cls(host, console, connection, await host.engine.thread(console.thread))

    @classmethod
    @asynccontextmanager
    async def reopen(cls, host: Host, ref: ThreadRef, *, stays: bool = False) -> AsyncIterator["Terminal"]:
        """Goes on with an earlier thread."""
        console = new_console(ref.platform)
        console.stays = stays
        console.thread = ref
        async with AsyncExitStack() as stack:
            try:
                connection = await stack.enter_async_context(host.attach(console))
            except AlreadyOwned:
                raise SetupError("The latest conversation's terminal is still open. Go on there, or end it.") from None
            yield cls(host, console, connection, await host.engine.thread(ref))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Runs work and lines are read from here on, so a task that is started first is what those lines steer."""
        if self.is_resuming:
            self.console.show("Resuming the run that was under way when steerbot last ended.")
            await self.thread.ask_again()
        async with self._host.running(self._connection) as reading, self._connection.tenure.lasting():
            reading.add_done_callback(lambda _: self.input_ended.set())
            with ctrl_c_stops(self.thread, self.console.person):
                yield
            if reading.done():
                reading.result()

    async def finish(self) -> int:
        """Waits until the thread is idle and all is printed. Returns the exit code for its last run."""
        standing_in = asyncio.create_task(self._stand_in())
        try:
            await self.thread.wait_until_idle()
        finally:
            standing_in.cancel()
        if self.left_unanswered:
            return exit_codes.UNANSWERED
        last = self.thread.state.last_run
        return exit_codes.of_ending(last.end) if last and last.end else exit_codes.COMPLETED

    def show_last_answer(self) -> None:
        last = self.thread.state.last_run
        answer = f" Its last answer began: {brief(last.answer, 300)}" if last and last.answer else ""
        self.console.show(f"Continuing the latest conversation.{answer}")

    def show_where_files_are(self) -> None:
        if any(point.checkpointed for point in self.thread.state.undo_points):
            workspace = self._host.resolver.workspace(self.thread.ref, RunSpec())
            self.console.show(f"The files are in {workspace.location}")

    def _is_paused(self) -> bool:
        run = self.thread.state.run
        return bool(run and run.pause)

    async def _stand_in(self) -> None:
        """Once input has ended, nobody can respond: an approval is denied, and a question or pause stops the run."""
        await self.input_ended.wait()
        while True:
            await self.thread.until(lambda: self.thread.state.answerable_prompt or self._is_paused())
            prompt = self.thread.state.answerable_prompt
            if prompt and prompt.opened.kind == "approval":
                self.console.show("Input has ended, so nobody can approve this.")
                await self.thread.decide(prompt.id, approved=False, by=self.console.person)
            else:
                self.console.show(f"Input has ended, so nobody can {'answer' if prompt else 'resume'} this.")
                self.left_unanswered = True
                await self.thread.stop(by=self.console.person)


async def _end(host: Host, leftovers: Sequence[Thread]) -> None:
    for leftover in leftovers:
        thread = await host.engine.thread(leftover.ref)
        await thread.fail("an earlier `steerbot run` was cut short. It is not resumed, since its tasks were others.")
