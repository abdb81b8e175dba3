"""Ties the processes that runs start, on this machine or in pods, to the lease of their platform."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from bot.core.tenure import Tenure
from bot.workspace.base import Workspaces
from bot.workspace.dead_mans_switch import DeadMansSwitch


@asynccontextmanager
async def fence(switch: DeadMansSwitch | None, workspaces: Workspaces, tenure: Tenure) -> AsyncIterator[None]:
    if switch is None:
        yield
        return

    def vouch() -> None:
        workspaces.vouch(tenure.platform, tenure.seconds_left)

    async with switch.tied_to(tenure):
        try:
            with tenure.watched_by(vouch):
                yield
        finally:
            workspaces.vouch(tenure.platform, 0)
