"""Events that change a model's history."""

from typing import assert_never

from bot.core import events as e
from bot.core.images import with_images
from bot.core.state import Context, Run, Thread
from bot.core.trimming import trimmed


def apply_to_context(thread: Thread, event: e.ContextEvent) -> None:
    if isinstance(event, e.WorkerOpened):
        thread.contexts[event.context] = Context(task=event.task)
        return
    context = thread.contexts[event.context]
    match event:
        case e.Told():
            _tell(thread, context, event)
        case e.ToolsOffered():
            context.tools_key = event.key
        case e.WorkerClosed():
            context.report = event.report
        case e.ModelReplied(working=True):
            _count_step(thread.live_run)
            thread.live_run.remark = event.message["content"] or thread.live_run.remark
        case e.ModelReplied():
            _count_step(thread.live_run)
            _reply(thread.live_run, context, event)
        case e.Spent():
            _spend(thread.live_run, context, event)
        case e.Corrected():
            _ask_for_reply(thread, context, event.text)
            context.corrections += 1
        case e.Trimmed():
            context.history = trimmed(context.history, event.trim)
            context.tokens = 0
            context.counted = 0
        case e.Compacted():
            context.history = [{"role": "user", "content": event.text}]
            context.tokens = 0
            context.counted = 0
            context.just_compacted = True
        case _:
            assert_never(event)


def _tell(thread: Thread, context: Context, told: e.Told) -> None:
    image_urls = list(told.images)
    for id in told.ids:
        entry = thread.inbox[id]
        entry.read_by.add(told.context)
        context.unanswered.add(id)
        if entry.fate == "steer":
            thread.credits.steered[entry.author.name] = None
        if entry.saved:
            image_urls += entry.saved.images
    _ask_for_reply(thread, context, with_images(told.text, image_urls) if image_urls else told.text)
    context.unprompted = []
    context.corrections = 0


def _ask_for_reply(thread: Thread, context: Context, content: object) -> None:
    context.history.append({"role": "user", "content": content})
    context.owes_reply = thread.run is not None
    context.answer = None


def _count_step(run: Run) -> None:
    run.steps += 1
    run.recoveries = 0


def _reply(run: Run, context: Context, reply: e.ModelReplied) -> None:
    text = reply.message.get("content") or ""
    calls_tools = bool(reply.message.get("tool_calls"))
    context.history.append(reply.message)
    context.steps += 1
    context.batch = []
    context.owes_reply = False
    context.unanswered = set()
    context.just_compacted = False
    context.cut_off = reply.cut_off
    context.answer = None if calls_tools else text
    run.remark = (text.strip() or run.remark) if calls_tools else ""  # a quick next step must not hide it
    if calls_tools:
        context.corrections = 0


def _spend(run: Run, context: Context, spent: e.Spent) -> None:
    tokens = spent.input_tokens + spent.output_tokens
    if not spent.aside:
        context.tokens = tokens
        context.counted = len(context.history)
    run.tokens += tokens
    run.unpriced_tokens = 0 if spent.settles else run.unpriced_tokens + spent.unpriced_tokens
    run.cost += spent.cost or 0
    run.unpriced = not spent.settles and (run.unpriced or spent.cost is None)
    run.seconds += spent.seconds
