"""The built-in driver: the run loop. Steers are read in one place, just before each model call."""

from contextlib import suppress

from bot.core.drift import stuck_on
from bot.core.state import MAIN
from bot.core.text import brief
from bot.engine.dispatch import settle
from bot.engine.questions import ask_and_tell
from bot.engine.reading import read_inbox
from bot.engine.session import Session
from bot.engine.thinking import think
from bot.store.thread import Interrupted


async def drive(session: Session, context: str = MAIN) -> str:
    while True:
        await session.fetch_steers()
        session.check_stop()
        now = session.state.contexts[context]
        if call := now.next_call:
            await settle(session, call.plan, drive)
        elif now.answer is not None:
            return now.answer
        elif (call := stuck_on(now)) and not session.state.unread(context):
            question = f"I keep repeating `{brief(call.title)}` with the same result. How should I go on?"
            await ask_and_tell(session, context, question, ("Try another way", "Keep going"))
        elif not now.owes_reply and not session.state.unread(context):
            return ""  # the task was deleted before it was read
        else:
            await session.check_budget()
            await read_inbox(session, context)
            if session.state.contexts[context].owes_reply:  # what was unread may have been deleted since
                with suppress(Interrupted):
                    await think(session, context)
