"""One thread of the engine in this terminal."""

import asyncio
import itertools
import signal
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Literal
from uuid import uuid4

from bot.agent.turn import say
from bot.chat.console import Console, new_console
from bot.core.events import StopRequested
from bot.core.inputs import Message, Reaction, ThreadRef
from bot.core.policy import Policy
from bot.core.posts import Emoji
from bot.core.rules import prompts, runs
from bot.engine.engine import Engine
from bot.engine.link import Link, LiveThread
from bot.store.database import AlreadyOwned, own
from bot.store.thread import StoredThread

EXIT_CODES = {"completed": 0, "blocked": 2}
EXIT_UNANSWERED = 3


@dataclass
class Terminal:
    console: Console
    link: Link
    thread: LiveThread
    reading: asyncio.Task[None]  # ends with the input
    unanswered: bool = False

    async def say(self, text: str) -> None:
        console = self.console
        await self.link.submit(Message(console.thread, uuid4().hex, console.person, text, time.time(), names_bot=True))

    async def finish(self) -> int:
        """Waits until the thread is idle and all is printed. Returns the exit code for its last run."""
        stand_in = self.link.tasks.spawn(self._stand_in())
        await self.thread.until(lambda: self.thread.state.status != "live")
        stand_in.cancel()
        await self.thread.transact(lambda tx: None)  # the last write may still be on its way
        last = self.thread.state.last_run
        if self.unanswered:
            return EXIT_UNANSWERED
        return EXIT_CODES.get(last.end.outcome, 1) if last and last.end else 0

    async def _stand_in(self) -> None:
        """Once input has ended, nobody can respond: an approval is denied, and a question stops the run."""
        await asyncio.wait([self.reading])
        while True:
            if not (prompt := self.thread.state.answerable_prompt):
                await self.thread.changed()
            elif prompt.opened.kind == "approval":
                self.console.show("Input has ended, so nobody can approve this.")
                await self.link.submit(Reaction(prompt.message_id, self.console.person, Emoji.DENY, time.time()))
            else:
                self.console.show("Input has ended, so nobody can answer this.")
                self.unanswered = True
                await self.say("stop")


def numbered(name: str) -> Iterator[str]:
    return (f"{name}-{number}" for number in itertools.count(1))


@asynccontextmanager
async def open_terminal(
    engine: Engine,
    *,
    leftovers: Literal["resume", "leave", "stop"],
    task: str = "",
    stays: bool = False,
    names: Iterable[str] | None = None,
    adjust: Callable[[Policy], Policy] = lambda policy: policy,
) -> AsyncIterator[Terminal]:
    """Takes the first of `names` that no other process has. `leftovers` are what an earlier one left unfinished."""
    async with AsyncExitStack() as stack:
        refusal = AlreadyOwned("No terminal is free.")
        for name in names or numbered("terminal"):
            unfinished = await engine.journal.threads(name, "live")
            if unfinished and leftovers == "leave":
                continue
            console = new_console(name)
            try:
                if leftovers == "stop":
                    await _stop_all(engine, name, unfinished)
                link = await stack.enter_async_context(Link.open(engine, console, adjust))
                break
            except AlreadyOwned as error:
                refusal = error
        else:
            raise refusal
        console.stays, resuming = stays, unfinished and leftovers == "resume"
        thread = await link.thread(unfinished[0] if resuming else console.thread)
        if resuming:
            console.thread = thread.state.ref
            console.show("Resuming the run that was under way when steerbot last ended.")
            await thread.transact(prompts.repeat)
        if task:
            await thread.transact(lambda tx: say(tx, console.person, engine.clean(task)), durable=True)
        terminal = Terminal(console, link, thread, link.tasks.spawn(console.run(link)))
        stack.enter_context(_interrupt_stops(terminal))
        yield terminal


async def _stop_all(engine: Engine, name: str, threads: Iterable[ThreadRef]) -> None:
    """Before anything can resume them."""
    with own(engine.settings.data_dir, name):
        stop = StopRequested(None, time.time(), "fail", "an earlier `steerbot run` was cut short, and is not resumed.")
        for ref in threads:
            await StoredThread(ref, engine.journal, Policy()).transact(partial(runs.request_stop, stop=stop))


@contextmanager
def _interrupt_stops(terminal: Terminal) -> Iterator[None]:
    """Ctrl-C arrives as a signal through a pipe, or once input has ended."""
    loop, previous = asyncio.get_running_loop(), signal.getsignal(signal.SIGINT)

    def interrupt() -> None:
        run = terminal.thread.state.run
        if run and not run.stop:
            terminal.link.tasks.spawn(terminal.say("stop"))
        elif callable(previous):
            previous(signal.SIGINT, None)

    signal.signal(signal.SIGINT, lambda *_: loop.call_soon_threadsafe(interrupt))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
