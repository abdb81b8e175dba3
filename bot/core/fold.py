"""Applies events to a thread. Replaying a thread's journal gives exactly the state that wrote it."""

import re
from dataclasses import replace
from typing import Any, assert_never

from bot.core import events as e
from bot.core.effects import Effect
from bot.core.priority import SteeringPriority
from bot.core.state import MAIN, Call, Context, Entry, Outgoing, Prompt, Run, Thread, UndoPoint
from bot.core.text import text_of

_URL = re.compile(r"https?://[^\s<>\"`]+")
_UNDO_DEPTH = 20


def apply(thread: Thread, event: e.Event, at: float) -> None:
    if isinstance(event, e.CallEvent):
        _call(thread, thread.live_run, event, at)
    elif isinstance(event, e.ContextEvent):
        _context(thread, event)
    elif isinstance(event, e.InboxEvent):
        _inbox(thread, event)
    elif isinstance(event, e.OutboxEvent):
        _outbox(thread, event, at)
    elif isinstance(event, e.RunEvent):
        _run(thread, event, at)
    else:
        _thread(thread, event, at)


def _thread(thread: Thread, event: e.ThreadEvent, at: float) -> None:
    match event:
        case e.ThreadOpened():
            thread.ref, thread.since, thread.has_earlier = event.ref, event.since, event.has_earlier
            thread.cursor, thread.by_bot = min(event.since, at), event.by_bot
        case e.ModeSet():
            thread.mode = event.mode
        case e.MuteSet():
            thread.muted = event.muted
        case e.ContextCleared():
            thread.contexts[MAIN] = Context()
            thread.has_earlier &= event.reread_thread
            thread.notes.clear()
            for entry in thread.entries("aside"):
                del thread.inbox[entry.id]
        case e.Remembered():
            thread.memories = event.notes
        case e.Noted(value=None):
            thread.notes.pop(event.key, None)
        case e.Noted():
            thread.notes[event.key] = event.value
        case e.CaughtUp():
            thread.cursor = event.until
        case e.UndoSkipped():
            thread.undo_points = [point for point in thread.undo_points if point.run != event.run]
        case _:
            assert_never(event)


def _inbox(thread: Thread, event: e.InboxEvent) -> None:
    match event:
        case e.MessageReceived():
            thread.seen.add(event.id)
            if thread.run:
                thread.run.below_card += 1
            if event.names_bot or event.fate in ("task", "steer", "followup", "parked", "answer"):
                thread.participants.add(event.author.id)
                _keep_urls(thread, event.text)
            said = event.id, event.source, event.author, event.text, event.at
            entry = Entry(*said, event.fate, event.priority, event.files, event.edited_at, event.command)
            # An answer's text travels in its prompt, so only its files need the inbox.
            if event.fate in ("command", "thanks", "declined") or (event.fate == "answer" and not event.files):
                thread.last_consumed = entry
            else:
                thread.inbox[event.id] = entry
        case e.MessageMoved(fate="withdrawn"):
            del thread.inbox[event.id]
        case e.MessageMoved():
            thread.inbox[event.id].fate = event.fate
        case e.MessageEdited():
            entry = thread.inbox[event.id]
            entry.text, entry.edited_at = event.text, event.edited_at
            _keep_urls(thread, event.text)
        case e.SteerRaised():
            thread.inbox[event.id].priority = SteeringPriority.INTERRUPT
        case e.FilesSaved():
            thread.inbox[event.id].saved = event
        case _:
            assert_never(event)


def _keep_urls(thread: Thread, text: str) -> None:
    for url in _URL.findall(text):
        # Closing punctuation may belong to the URL or to the sentence.
        thread.urls.update((url, url.rstrip(".,;:!?'"), url.rstrip(".,;:!?')]")))


def _run(thread: Thread, event: e.RunEvent, at: float) -> None:
    match event:
        case e.RunStarted():
            thread.runs_started += 1
            thread.run = thread.cards[event.id] = Run(event, at, thread.runs_started)
        case e.RunPrepared():
            thread.live_run.model = event.model
            thread.system = thread.system if event.system is None else event.system
        case e.RunBriefed():
            run = thread.live_run
            run.briefing, run.start = event.text, replace(run.start, arguments=event.arguments)
        case e.RunRecovered():
            thread.live_run.recoveries += 1
        case e.Checkpointed():
            thread.live_run.checkpointed = True
        case e.CapAnnounced():
            thread.live_run.cap_announced = True
        case e.StopRequested():
            if event.then == "park":
                thread.stopped_at = max(thread.stopped_at, event.at)
            if thread.run and thread.run.start.requested_at <= event.at and not _overtaken(event, thread.run.stop):
                thread.run.stop = event
        case e.RunEnded():
            _end(thread, thread.live_run, event, at)
        case _:
            assert_never(event)


def _overtaken(stop: e.StopRequested, standing: e.StopRequested | None) -> bool:
    """Of two stops or restarts, the one sent last decides, whichever arrived last."""
    return standing is not None and standing.then != "interrupt" and stop.then != "fail" and stop.at < standing.at


def _end(thread: Thread, run: Run, event: e.RunEnded, at: float) -> None:
    run.end, run.ended_at, thread.run = event, at, None
    run.heard = [entry for entry in thread.entries("task", "steer", "answer") if entry.read_by]
    thread.inbox = {id: entry for id, entry in thread.inbox.items() if not entry.read_by}
    thread.prompts = {id: prompt for id, prompt in thread.prompts.items() if prompt.outdated or id in thread.outbox}
    if run.start.job != "undo":
        thread.last_run = run
    irreversible = tuple(call.title for call in run.calls.values() if call.effect is Effect.IRREVERSIBLE)
    thread.irreversible += irreversible
    if run.checkpointed or run.start.job != "undo":
        thread.undo_points = [*thread.undo_points[-_UNDO_DEPTH:], UndoPoint(run.id, run.checkpointed, irreversible)]
    main = replace(thread.contexts[MAIN], batch=[], unprompted=[], owes_reply=False, answer=None, just_compacted=False)
    if event.outcome == "failed":
        # An image that the provider rejects would otherwise fail every later run too.
        main.history = [_without_images(message) for message in main.history]
    thread.contexts = {MAIN: main}


def _without_images(message: dict[str, Any]) -> dict[str, Any]:
    return {"role": "user", "content": text_of(message)} if message["role"] == "user" else message


def _context(thread: Thread, event: e.ContextEvent) -> None:
    if isinstance(event, e.WorkerOpened):
        thread.contexts[event.context] = Context(task=event.task)
        return
    context = thread.contexts[event.context]
    match event:
        case e.Told():
            urls = list(event.images)
            for entry in (thread.inbox[id] for id in event.ids):
                entry.read_by.add(event.context)
                urls += entry.saved.images if entry.saved else ()
            images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
            content = [{"type": "text", "text": event.text}, *images] if images else event.text
            context.history.append({"role": "user", "content": content})
            context.owes_reply, context.answer, context.unprompted = thread.run is not None, None, []
        case e.WorkerClosed():
            context.report = event.report
        case e.ModelReplied(working=True):
            run = thread.live_run
            run.steps, run.recoveries, run.remark = run.steps + 1, 0, event.message["content"] or run.remark
        case e.ModelReplied():
            run, text = thread.live_run, event.message.get("content") or ""
            context.history.append(event.message)
            context.batch, context.owes_reply, context.just_compacted = [], False, False
            context.answer = None if event.message.get("tool_calls") else text
            context.cut_off = event.cut_off
            context.steps, run.steps, run.recoveries = context.steps + 1, run.steps + 1, 0
            run.remark = text if context.answer is None else ""
        case e.Spent():
            run = thread.live_run
            context.tokens, context.counted = event.input_tokens + event.output_tokens, len(context.history)
            run.tokens += context.tokens
            run.cost += event.cost or 0
            run.unpriced = not event.settles and (run.unpriced or event.cost is None)
            run.seconds += event.seconds
        case e.Compacted():
            context.history = [{"role": "user", "content": event.text}]
            context.tokens, context.counted, context.just_compacted = 0, 0, True
        case _:
            assert_never(event)


def _call(thread: Thread, run: Run, event: e.CallEvent, at: float) -> None:
    match event:
        case e.CallPlanned():
            thread.calls_planned += 1
            run.calls[event.id] = Call(event)
            batch = thread.contexts[event.context].batch
            batch.insert(batch.index(run.calls[event.parent]) if event.parent else len(batch), run.calls[event.id])
            if event.release_of:
                run.calls[event.release_of].released = True
        case e.CallStarted():
            call = run.calls[event.id]
            if call.effect is not None or call.outcome is not None:
                raise ValueError(f"Call {event.id} cannot start twice")
            call.effect, call.started_at = event.effect, at
            if call.prompt:
                call.prompt.spent = True
        case e.CallFinished():
            _finish(thread, run, run.calls[event.id], event, at)
        case e.PromptOpened():
            prompt = thread.prompts[event.id] = Prompt(event, thread.outbox[event.id].post)
            run.prompts.append(prompt)
            if event.kind == "approval":
                run.calls[event.owner].prompt = prompt
        case e.PromptClosed():
            prompt = thread.prompts[event.id]
            prompt.closed, run.recoveries = event, 0
            if event.granted:
                thread.grants.add(prompt.opened.grant)
            elif event.verdict != "approved":
                thread.grants.discard(prompt.opened.grant)
            if event.by and event.verdict == "answered":
                thread.participants.add(event.by.id)
        case _:
            assert_never(event)


def _finish(thread: Thread, run: Run, call: Call, event: e.CallFinished, at: float) -> None:
    if call.outcome is not None:
        raise ValueError(f"Call {event.id} cannot have two results")
    if call.running and event.outcome != "may have run":
        call.seconds, run.recoveries = at - call.started_at, 0
        run.seconds += call.seconds if call.acting else 0
    call.outcome, call.result = event.outcome, event.text
    thread.urls.update(event.urls)
    context = thread.contexts[call.plan.context]
    context.unprompted.append(call)
    if call.plan.provider_id:
        context.history.append({"role": "tool", "tool_call_id": call.plan.provider_id, "content": event.text})
        context.owes_reply = True


def _outbox(thread: Thread, event: e.OutboxEvent, at: float) -> None:
    match event:
        case e.PostQueued():
            thread.posts_queued += 1
            thread.outbox[event.key] = Outgoing(event.post, at)
            if event.post.kind == "answer":
                thread.contexts[MAIN].answer = None
        case e.PageSent():
            thread.outbox[event.key].pages_sent += 1
            thread.posted_at = event.at
            if thread.run:
                thread.run.below_card += 1
            if event.last:
                del thread.outbox[event.key]
            if prompt := thread.prompts.get(event.key):
                prompt.pages.append(event.message_id)
                if event.last:
                    prompt.message_id, prompt.posted_at = event.message_id, event.at
        case e.PostDropped():
            del thread.outbox[event.key]
        case e.PromptShown():
            if event.id in thread.prompts:
                thread.prompts[event.id].shown = event
        case e.CardPosted():
            run = thread.cards[event.run]
            run.card_id, run.cards_posted, run.below_card = event.message_id, run.cards_posted + 1, 0
        case e.CardClosed():
            del thread.cards[event.run]
        case _:
            assert_never(event)
