"""Waits for a bot, and serves one at a time. A new one, as after a failover, ends the visit of the one before."""

import asyncio
import json
import os
import signal
import socket
import sys
from contextlib import ExitStack, closing
from typing import get_args

from bot.concurrency import Tasks
from bot.workspace.base import WorkspaceError
from bot.workspace.kubernetes.contract import DATA, ENTRANCE, THREAD, Role, usher_folder
from bot.workspace.kubernetes.fingerprints import Fingerprints
from bot.workspace.kubernetes.keeper.guarding import Guarding
from bot.workspace.kubernetes.keeper.siblings import Usher
from bot.workspace.kubernetes.keeper.visit import Kept, Visit
from bot.workspace.process import readable
from bot.workspace.shelving.cargo import Cargo

LINGER_SECONDS = 3_600  # with no bot, so that one which comes back can still save the files


async def keep(guards: str) -> None:
    async def ask(request: bytes) -> bytes:
        if kept.link is None:
            raise WorkspaceError("The pod has no bot.")
        return await kept.link.ask("shelf", bytes, request)

    tasks = Tasks()
    ushers = {role: Usher(usher_folder(role)) for role in get_args(Role)}
    for usher in ushers.values():
        tasks.spawn(usher.attend())
    guarding = Guarding([(path, is_writable) for path, is_writable in json.loads(guards)])
    kept: Kept = Kept(ushers, guarding, Cargo(THREAD, ask, lambda text: kept.mask(text)), Fingerprints())
    entrance = socket.create_server(str(DATA / "draft"), family=socket.AF_UNIX)
    entrance.setblocking(False)
    (DATA / "draft").rename(ENTRANCE)
    visit: asyncio.Task[None] | None = None
    while bridge := await _next_bridge(entrance, visit):
        if visit:
            visit.cancel()
            await asyncio.wait([visit])
        visit = tasks.spawn(_serve(bridge, kept))


async def _next_bridge(entrance: socket.socket, visit: asyncio.Task[None] | None) -> socket.socket | None:
    arrival = asyncio.create_task(asyncio.get_running_loop().sock_accept(entrance))
    if visit:
        await asyncio.wait([arrival, visit], return_when=asyncio.FIRST_COMPLETED)
    await asyncio.wait([arrival], timeout=LINGER_SECONDS)
    return arrival.result()[0] if arrival.done() else None


async def _serve(bridge: socket.socket, kept: Kept) -> None:
    """The bridge is what the bot has executed in this container. It hands over its streams, and waits."""
    loop = asyncio.get_running_loop()
    with bridge, ExitStack() as stack:
        await readable(bridge.fileno())
        incoming, outgoing = socket.recv_fds(bridge, bufsize=1, maxfds=2)[1]
        reader = asyncio.StreamReader()
        reading, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(incoming))
        stack.enter_context(closing(reading))
        writing, _ = await loop.connect_write_pipe(asyncio.Protocol, os.fdopen(outgoing, "wb"))
        stack.callback(writing.abort)
        await Visit(kept, reader, writing).attend()


if __name__ == "__main__":
    # A container's first process ignores a signal that it has no handler for. The ushers follow it out.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    asyncio.run(keep(sys.argv[1]))
