"""Applies events to a thread. Replaying a thread's journal gives exactly the state that wrote it."""

from collections.abc import Iterable

from bot.core import events as e
from bot.core.fold.calls import apply_to_calls
from bot.core.fold.contexts import apply_to_context
from bot.core.fold.controls import apply_to_controls
from bot.core.fold.inbox import apply_to_inbox
from bot.core.fold.outbox import apply_to_outbox
from bot.core.fold.runs import apply_to_run
from bot.core.fold.threads import apply_to_thread
from bot.core.inputs import ThreadRef
from bot.core.state import Thread


def apply(thread: Thread, event: e.Event, at: float) -> None:
    if isinstance(event, e.CallEvent):
        apply_to_calls(thread, event, at)
    elif isinstance(event, e.ContextEvent):
        apply_to_context(thread, event)
    elif isinstance(event, e.InboxEvent):
        apply_to_inbox(thread, event)
    elif isinstance(event, e.OutboxEvent):
        apply_to_outbox(thread, event, at)
    elif isinstance(event, e.ControlEvent):
        apply_to_controls(thread, event)
    elif isinstance(event, e.RunEvent):
        apply_to_run(thread, event, at)
    else:
        apply_to_thread(thread, event, at)


def replay(ref: ThreadRef, records: Iterable[e.Record]) -> Thread:
    thread = Thread(ref)
    for record in records:
        apply(thread, record.event, record.at)
    return thread
