"""`--notify`: the loop works in place, in a Slack or Discord thread. Other threads there keep their own workspaces."""

import asyncio
from collections.abc import Awaitable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from bot.app.configuration import Configuration
from bot.app.handover import operator_of
from bot.app.host import Host
from bot.chat.platform import Platform
from bot.cli.interrupts import ctrl_c_stops
from bot.cli.loop_alerts import Alerts
from bot.core.errors import SetupError
from bot.core.events import PostQueued, Record
from bot.core.inputs import ThreadRef
from bot.core.posts import Post, notice
from bot.core.spec import RunSpec
from bot.core.state import Thread
from bot.core.text import visible
from bot.engine.connection import Connection
from bot.engine.handle import ThreadHandle
from bot.store.journal import AlreadyOwned

_CONNECT_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Destination:
    name: str
    platform: Platform
    channel: str


def destination(target: str, configuration: Configuration, option: str = "--notify") -> Destination:
    """`target` is "slack:ID" or "discord:ID", or the id alone if one platform has tokens."""
    name, _, channel = (part.strip() for part in target.rpartition(":"))
    platforms = configuration.platforms()
    if not platforms:
        raise SetupError(f"{option} needs a Slack or Discord token. Run `steerbot setup`.")
    name = name.lower() or (next(iter(platforms)) if len(platforms) == 1 else "")
    if name not in platforms or not channel.isalnum():
        forms = " or ".join(f"{known}:ID" for known in platforms)
        raise SetupError(f"{option} takes a channel's id, not its name, as {forms}.")
    return Destination(name, platforms[name], channel.upper())


async def run_in_thread(
    host: Host, to: Destination, spec: RunSpec, alerts: Alerts, unfinished: ThreadRef | None
) -> None:
    """Until the loop has ended and all is posted."""
    operator = operator_of(host.configuration, to.channel)

    async def follow(ref: ThreadRef) -> ThreadHandle:
        thread = await host.engine.thread(ref)
        await stack.enter_async_context(alerts.listening(thread))
        stack.enter_context(thread.events(_print_posts))
        stack.enter_context(ctrl_c_stops(thread, operator))
        return thread

    async with AsyncExitStack() as stack:
        try:
            connection = await stack.enter_async_context(host.attach(await host.adapter_of(to.platform)))
        except AlreadyOwned:
            raise _taken(to.platform, is_resuming=unfinished is not None, is_shared=host.is_shared) from None
        if unfinished:
            thread = await follow(unfinished)
            await thread.choose_agent(spec.agent, spec.agent_arguments)
        adapter_task = await stack.enter_async_context(host.running(connection, to.platform))
        await _unless_it_fails(adapter_task, _wait_until_ready(connection, to.platform))
        if not unfinished:
            opening = notice(f"Loop in {Path(spec.folder).name}. Reply in this thread to steer or stop it.")
            thread = await follow(await connection.open_thread(to.channel, opening))
            await thread.start(spec, by=operator, key=uuid4().hex)
        print(f"The loop is in {to.platform.title}. Ctrl-C stops it.", flush=True)
        await _unless_it_fails(adapter_task, thread.wait_until_idle())


def _taken(platform: Platform, *, is_resuming: bool, is_shared: bool) -> SetupError:
    otherwise = "send it !loop in a thread, or leave out --notify"
    if is_resuming:
        otherwise = "reply stop in the thread of this folder's unfinished loop, so that a new loop can start"
    if is_shared:
        return SetupError(
            f"The process that leads {platform.title} is no `steerbot serve` with this data folder, so it cannot take "
            f"this loop. Run the loop beside it, or {otherwise}."
        )
    return SetupError(
        f"Another steerbot process has {platform.title}, and it is no `steerbot serve` that could take this loop. "
        f"Stop it, or {otherwise}."
    )


async def _wait_until_ready(connection: Connection, platform: Platform) -> None:
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            await connection.wait_until_ready()
    except TimeoutError:
        raise SetupError(f"Cannot reach {platform.title}. Run `steerbot doctor`.") from None


async def _unless_it_fails(adapter_task: asyncio.Task[None], work: Awaitable[None]) -> None:
    working = asyncio.ensure_future(work)
    try:
        done, _ = await asyncio.wait([adapter_task, working], return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        working.cancel()


def _print_posts(thread: Thread, records: Sequence[Record]) -> None:
    for record in records:
        if isinstance(record.event, PostQueued):
            show(record.event.post)


def show(post: Post) -> None:
    with suppress(OSError):
        print(visible(post.text), flush=True)
