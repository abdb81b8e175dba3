"""A local sandbox keeps a thread's files on one machine's disk, which the thread leaves behind at a takeover."""

from dataclasses import dataclass
from functools import partial

from bot.core.events import DiskChosen
from bot.core.files import Loss
from bot.run.context import RunContext
from bot.workspace.base import Workspaces

_LEFT_BEHIND = Loss("I have moved to another machine, and this thread's workspace stayed on the last one.", since=0)


@dataclass(frozen=True, slots=True)
class Disk:
    id: str  # empty if every process that can run the thread has the same files
    workspaces: Workspaces


async def settle_on(disk: Disk, context: RunContext) -> None:
    """Before a runner uses the workspace. The thread belongs to its last disk until its model has heard of the move."""
    if context.state.disk == disk.id or context.workspace.spec.in_place:
        return
    if not await _was_elsewhere(context):
        await context.record(DiskChosen(disk.id))
        return
    await disk.workspaces.remove(context.state.ref.key)  # what an earlier stay left here is out of date
    start_afresh = partial(context.record, DiskChosen(disk.id, is_afresh=True))
    if context.state.has_own_files:
        context.losses.add(_LEFT_BEHIND, on_told=start_afresh)
    else:
        await start_afresh()


async def _was_elsewhere(context: RunContext) -> bool:
    """A thread that was moved in from SQLite names no disk, but its last checkpoint is where its files are."""
    state = context.state
    if state.disk:
        return True
    labels = [point.run for point in state.undo_points if point.checkpointed and not point.folder]
    if context.run.checkpointed:
        labels.append(context.run.id)
    return bool(labels) and not await context.workspace.has_checkpoint(labels[-1])
