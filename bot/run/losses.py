"""Finds out whether a run's workspace has lost files, and sees that its model and people hear of it once."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from bot.core.files import Loss
from bot.core.rules import losses
from bot.core.state import MAIN
from bot.store.thread import Interrupted, StoredThread
from bot.workspace.base import Workspace


class Losses:
    def __init__(self, thread: StoredThread, workspace: Workspace) -> None:
        self._thread = thread
        self._workspace = workspace
        self._untold: dict[Loss, Callable[[], Awaitable[None]]] = {}

    def add(self, loss: Loss, on_told: Callable[[], Awaitable[None]]) -> None:
        self._untold[loss] = on_told

    async def hold(self, call_id: str) -> bool:
        """Gives the call its result, and returns True, if it was planned without knowing of a loss."""
        await self._look()
        if not self._untold:
            return False
        await self._thread.commit(partial(losses.hold, id=call_id))
        return True

    async def tell(self, name: str) -> bool:
        """Between steps of the history that has this name. True if there is a loss, which only the main one is told."""
        await self._look()
        untold = list(self._untold.items())
        for loss, on_told in untold if name == MAIN else ():
            await self._thread.commit(partial(losses.tell, loss=loss))
            del self._untold[loss]
            await on_told()
        return bool(untold)

    async def _look(self) -> None:
        if not self._workspace.may_have_lost_files:
            return
        with suppress(Interrupted):
            async with self._thread.cancel_when(lambda: self._thread.state.live_run.stop):
                if loss := await self._workspace.loss():
                    self.add(loss, self._workspace.forget_loss)
