"""Sees a command through to its result, in whichever sandbox it runs."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass

from bot.concurrency import uninterrupted
from bot.core.masking import Mask
from bot.workspace.base import CommandResult
from bot.workspace.disk import DiskWatch
from bot.workspace.gateway import Gateway
from bot.workspace.output import Output


@dataclass(slots=True, kw_only=True)
class RunningCommand:
    """How it ended is filled in when the block that started it ends."""

    ended: Callable[[], Awaitable[object]]
    disk: DiskWatch
    exit_code: int = 0
    kill_reason: str = ""
    refused_hosts: tuple[str, ...] = ()
    network_fault: str = ""


async def see_through(
    start: AbstractAsyncContextManager[RunningCommand],
    timeout: float | None,
    output: Output,
    gateway: Gateway | None,
    mask: Mask,
) -> CommandResult:
    async with start as running:
        output.began.set()
        overdue = await _wait(running, timeout, gateway)
    running.kill_reason = running.kill_reason or overdue or ""
    exit_code = running.exit_code
    text = await output.rest(mask)
    if running.kill_reason:
        exit_code = exit_code or 1
        text += f"\n[Killed: {running.kill_reason}.]"
    elif warning := await running.disk.verdict(exit_code, text):
        text += f"\n[It wrote too much: {warning}.]"
    if exit_code and running.network_fault:
        text += f"\n[Only programs that use HTTPS_PROXY had a network, since {running.network_fault}.]"
    return CommandResult(exit_code, text, timed_out=overdue == "", refused_hosts=running.refused_hosts)


async def _wait(command: RunningCommand, timeout: float | None, gateway: Gateway | None) -> str | None:
    """None if it ended by itself. Otherwise why it must be killed, which is empty if its time ran out."""
    if timeout is None or gateway is None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await command.ended()
                return None
        return ""
    overdue = asyncio.create_task(gateway.outwait(timeout))
    ended = asyncio.ensure_future(command.ended())
    try:
        await asyncio.wait([overdue, ended], return_when=asyncio.FIRST_COMPLETED)
        return None if ended.done() else overdue.result()
    finally:
        overdue.cancel()
        ended.cancel()
        await uninterrupted(asyncio.wait([ended]))
