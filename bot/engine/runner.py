"""One task for each working run. Whatever happens in it, the run gets a stated ending."""

import asyncio
import logging
from typing import TYPE_CHECKING

from bot.core.errors import SteerbotError
from bot.core.events import RunRecovered
from bot.core.rules import calls, runs
from bot.core.rules.runs import Ending
from bot.engine.session import Dormant, RunOver, Session
from bot.store.thread import Interrupted

if TYPE_CHECKING:
    from bot.engine.link import LiveThread

log = logging.getLogger(__name__)
_MAX_RECOVERIES = 3
_PAUSE_AFTER_FAULT = 5


async def work_on(thread: "LiveThread", *, recovering: bool) -> None:
    session = Session(thread)
    try:
        if not await session.commit(lambda tx: tx.thread.run):  # woken for a run whose start was then not stored
            return
        while True:
            ending = await _attempt(session, recovering)
            if await session.commit(lambda tx: runs.end(tx, ending)):  # noqa: B023 (called at once)
                return
            recovering = False
    except Dormant:
        return
    except Exception:
        log.exception("Cannot end a run.", extra={"thread_key": thread.state.ref.key})
        await asyncio.sleep(_PAUSE_AFTER_FAULT)  # a new runner starts as soon as this one leaves
    finally:
        session.leave_slot()


async def _attempt(session: Session, recovering: bool) -> Ending:
    try:
        if recovering or any(call.acting for call in session.state.unfinished_calls()):
            await session.workspace.reap()
            await session.commit(calls.record_cut_short)
        await session.take_slot()
        if recovering:
            if session.run.recoveries >= _MAX_RECOVERIES:
                return Ending("failed", reason=f"I restarted {_MAX_RECOVERIES} times with no progress on this run.")
            await session.record(RunRecovered())
        return await session.engine.jobs[session.run.start.job](session)
    except Dormant:
        raise
    except Interrupted:
        return Ending("stopped")
    except RunOver as over:
        return over.ending
    except SteerbotError as error:
        return Ending("failed", reason=str(error))
    except Exception as error:
        log.exception("A run failed.", extra={"thread_key": session.state.ref.key, "run": session.run.id})
        return Ending(
            "failed", reason=f"an internal error ({type(error).__name__}); the log has it as run {session.run.id}."
        )
