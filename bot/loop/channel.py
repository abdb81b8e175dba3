"""`--notify`: the loop works in place, in a Slack or Discord thread. Other threads there keep their own workspaces."""

import asyncio
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from uuid import uuid4

from bot.chat.platform import Platform, installed_platforms
from bot.core.errors import SetupError
from bot.core.events import PostQueued, Record, StopRequested, ThreadOpened
from bot.core.inputs import Person, ThreadRef
from bot.core.posts import notice
from bot.core.rules import runs
from bot.core.state import Thread
from bot.core.text import visible
from bot.core.transaction import Tx
from bot.engine.engine import Engine
from bot.engine.link import Link
from bot.engine.profile import Profile
from bot.loop.state import Loop
from bot.store.database import AlreadyOwned
from bot.store.thread import replay

_CONNECT_SECONDS = 60


def _destination(target: str, env: Mapping[str, str]) -> tuple[Platform, str]:
    name, _, channel = (part.strip() for part in target.rpartition(":"))
    ready = {name: platform for name, platform in installed_platforms().items() if platform.configured(env)}
    if not ready:
        raise SetupError("--notify needs a Slack or Discord token. Run `steerbot setup`.")
    platform = ready.get(name.lower()) if name or len(ready) > 1 else next(iter(ready.values()))
    if platform is None or not channel.isalnum():
        raise SetupError(f"--notify takes a channel's id, not its name, as {' or '.join(f'{n}:ID' for n in ready)}.")
    return platform, channel.upper()


async def run_in_channel(
    engine: Engine, env: Mapping[str, str], target: str, loop: Loop, adjust: Callable[[Profile], Profile]
) -> None:
    """Until the loop has ended and all is posted."""
    platform, channel = _destination(target, env)
    if not (allowed := engine.settings.allowed_users):
        raise SetupError("Nobody could reply to the loop. Put your id in STEERBOT_ALLOWED_USERS.")
    operator = Person(next((id for id in allowed if id != "*"), "operator"), "the terminal")
    adapter = await asyncio.to_thread(platform.adapter, env)
    ref = await _unfinished(engine, adapter.name, loop)
    usual = engine.profile_for
    engine.profile_for = lambda other: adjust(usual(other)) if ref and other.key == ref.key else usual(other)

    def show(thread: Thread, records: Sequence[Record]) -> None:
        for record in records if ref and thread.ref.key == ref.key else ():
            if isinstance(record.event, PostQueued):
                with suppress(OSError):
                    print(
                        visible(engine.clean("\n".join(block.text for block in record.event.post.blocks))), flush=True
                    )

    def begin(tx: Tx) -> None:
        if tx.thread.since is None:
            tx.emit(ThreadOpened(tx.thread.ref, tx.now, by_bot=True))
            loop.begin(tx, operator)

    async def work(link: Link) -> None:
        nonlocal ref
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                await link.room.online.wait()
        except TimeoutError:
            raise SetupError(f"Cannot reach {platform.title}. Run `steerbot doctor`.") from None
        opening = notice(f"Loop in {Path(loop.folder).name}. Reply in this thread to steer or stop it.")
        thread = await link.thread(ref := ref or await adapter.open_thread(channel, opening, uuid4().hex[:24]))
        await thread.transact(begin, durable=True)
        print(f"The loop is in {platform.title}. Ctrl-C stops it.", flush=True)

        async def stop() -> None:
            events.remove_signal_handler(signal.SIGINT)  # a second Ctrl-C leaves at once
            await thread.persist(lambda tx: runs.request_stop(tx, StopRequested(operator, tx.now)), durable=True)

        events = asyncio.get_running_loop()
        events.add_signal_handler(signal.SIGINT, lambda: link.tasks.spawn(stop()))
        await thread.until(lambda: thread.state.status != "live")
        await thread.transact(lambda tx: None)  # the last write may still be on its way

    engine.listeners.append(show)
    async with AsyncExitStack() as stack:
        try:
            link = await stack.enter_async_context(Link.open(engine, adapter))
        except AlreadyOwned:
            raise SetupError(
                f"Another steerbot process has {platform.title}, and only one can. Stop it (this one serves "
                f"{platform.title} until the loop ends), or send it !loop in a thread, or leave out --notify."
            ) from None
        both = [asyncio.create_task(adapter.run(link)), asyncio.create_task(work(link))]
        stack.push_async_callback(asyncio.wait, both)
        for task in both:
            stack.callback(task.cancel)
        done, _ = await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()


async def _unfinished(engine: Engine, platform: str, loop: Loop) -> ThreadRef | None:
    for ref in await engine.journal.threads(platform, "live"):
        if loop.owns((thread := replay(ref, await engine.journal.records(ref.key))).run):
            return thread.ref
    return None
