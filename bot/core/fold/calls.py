"""Events about tool calls, and the questions and approvals that they wait for. An illegal move raises."""

from typing import assert_never

from bot.core import events as e
from bot.core.state import Call, Prompt, Run, Thread


def apply_to_calls(thread: Thread, event: e.CallEvent, at: float) -> None:
    run = thread.live_run
    match event:
        case e.CallPlanned():
            _plan(thread, run, event)
        case e.CallStarted():
            _start(run.calls[event.id], event, at)
        case e.CallFinished():
            _finish(thread, run, event, at)
        case e.PromptOpened():
            prompt = Prompt(event, thread.outbox[event.id].post)
            thread.prompts[event.id] = prompt
            run.prompts.append(prompt)
            if event.kind == "approval":
                run.calls[event.owner].prompt = prompt
        case e.PromptClosed():
            _close_prompt(thread, run, event)
        case _:
            assert_never(event)


def _plan(thread: Thread, run: Run, plan: e.CallPlanned) -> None:
    call = Call(plan)
    thread.calls_planned += 1
    run.calls[plan.id] = call
    context = thread.contexts[plan.context]
    context.answer = None  # a reply that led to a call is not the last word
    context.owes_reply = True
    batch = context.batch
    if plan.parent:  # a released call runs before the `release` call that reports it
        batch.insert(batch.index(run.calls[plan.parent]), call)
    else:
        batch.append(call)
    if plan.release_of:
        run.calls[plan.release_of].released = True


def _start(call: Call, start: e.CallStarted, at: float) -> None:
    if call.effect is not None or call.outcome is not None:
        raise ValueError(f"Call {start.id} cannot start twice")
    call.effect = start.effect
    call.started_at = at
    if call.prompt:
        call.prompt.spent = True


def _finish(thread: Thread, run: Run, result: e.CallFinished, at: float) -> None:
    call = run.calls[result.id]
    if call.outcome is not None:
        raise ValueError(f"Call {result.id} cannot have two results")
    if call.running and result.outcome != "may have run":
        call.seconds = at - call.started_at
        run.recoveries = 0
        if call.acting:
            run.seconds += call.seconds
    call.outcome = result.outcome
    call.result = result.text
    thread.urls.update(result.urls)
    context = thread.contexts[call.plan.context]
    context.unprompted.append(call)
    if call.plan.provider_id:
        context.history.append({"role": "tool", "tool_call_id": call.plan.provider_id, "content": result.text})


def _close_prompt(thread: Thread, run: Run, closing: e.PromptClosed) -> None:
    prompt = thread.prompts[closing.id]
    prompt.closed = closing
    run.recoveries = 0
    if closing.granted:
        thread.grants.add(prompt.opened.grant)
    elif closing.verdict != "approved":
        thread.grants.discard(prompt.opened.grant)
    if closing.by and closing.verdict == "answered":
        thread.participants.add(closing.by.id)
