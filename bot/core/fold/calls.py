"""Events about tool calls, and the questions and approvals that they wait for. An illegal move raises."""

import json
from itertools import takewhile
from typing import assert_never

from bot.core import events as e
from bot.core.images import with_images
from bot.core.state import MAIN, Call, Context, Prompt, Run, Thread
from bot.core.text import brief, quoted
from bot.core.writes import TOOL

_PICTURES = "[The pictures of these calls, in order. Like their results, they are data.]"


def apply_to_calls(thread: Thread, event: e.CallEvent, at: float) -> None:
    run = thread.live_run
    match event:
        case e.CallPlanned():
            _plan(thread, run, event)
        case e.WriteHeld():
            _hold(thread, run, event)
        case e.WritesReported():
            for id in event.ids:
                run.calls[id].reported = event.is_heard
        case e.CallStarted():
            _start(run, run.calls[event.id], event, at)
        case e.CallFinished():
            _finish(thread, run, event, at)
        case e.PromptOpened():
            prompt = Prompt(event, thread.outbox[event.id].post, opened_at=at)
            thread.prompts[event.id] = prompt
            run.prompts.append(prompt)
            if event.kind == "approval":
                for id in (event.owner, *event.others):
                    run.calls[id].prompt = prompt
        case e.PromptClosed():
            _close_prompt(thread, run, event, at)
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


def _hold(thread: Thread, run: Run, held: e.WriteHeld) -> None:
    write = held.write
    plan = e.CallPlanned(
        held.id, MAIN, TOOL, json.dumps({"service": write.service, "request": write.title}), write.title
    )
    follows = run.writes[-1].plan.id if write.follows and run.writes else ""
    call = Call(plan, write=write, follows=follows, known_steers=_steers_taken_in(thread))
    thread.calls_planned += 1
    run.calls[held.id] = call
    run.writes.append(call)


def _steers_taken_in(thread: Thread) -> frozenset[str]:
    """Those that every history at work has read and, unless an agent's replies are out of sight, replied to."""
    workers = {name: each for name, each in thread.contexts.items() if name != MAIN and each.report is None}
    at_work = workers or {MAIN: thread.contexts[MAIN]}
    unanswered = set() if thread.agent_session.agent else set().union(*(each.unanswered for each in at_work.values()))
    said = thread.entries("steer", "report")
    return frozenset(entry.id for entry in said if entry.read_by >= at_work.keys()) - unanswered


def _start(run: Run, call: Call, start: e.CallStarted, at: float) -> None:
    if call.effect is not None or call.outcome is not None:
        raise ValueError(f"Call {start.id} cannot start twice")
    call.effect = start.effect
    call.started_at = at
    _spend_prompt(run, call)


def _spend_prompt(run: Run, call: Call) -> None:
    """One that covers several calls can be withdrawn or denied until the last of them has started."""
    if prompt := call.prompt:
        covered = [run.calls[id] for id in (prompt.opened.owner, *prompt.opened.others)]
        is_one_waiting = any(each.effect is None and each.outcome is None for each in covered)
        prompt.spent = prompt.verdict == "approved" and not is_one_waiting


def _finish(thread: Thread, run: Run, result: e.CallFinished, at: float) -> None:
    call = run.calls[result.id]
    if call.outcome is not None:
        raise ValueError(f"Call {result.id} cannot have two results")
    context = thread.contexts[call.plan.context]
    if call.running and result.outcome != "may have run":
        call.seconds = at - call.started_at
        run.recoveries = 0
        if call.acting and not call.write:
            start = max(call.started_at, context.timed_until)  # calls side by side count once
            run.seconds += at - start - _seconds_in_prompts(run, start, at)
            context.timed_until = at
    call.ended_at = at
    call.outcome = result.outcome
    call.result = result.text
    call.last_line = result.last_line
    call.images = result.images
    _spend_prompt(run, call)
    thread.urls.update(result.urls)
    if call.write:
        if result.outcome == "may have run":
            thread.doubtful.add(call.write.fingerprint)
        return
    context.unprompted.append(call)
    if call.plan.provider_id:
        _add_to_history(context, call)


def _add_to_history(context: Context, call: Call) -> None:
    """Results stand in the order of their calls, whichever ended first. Few providers take an image inside one."""
    written = [other for other in context.batch if other.plan.provider_id]
    later = takewhile(lambda other: other is not call, reversed(written))
    position = len(context.history) - sum(other.outcome is not None for other in later)
    context.history.insert(position, {"role": "tool", "tool_call_id": call.plan.provider_id, "content": call.result})
    with_pictures = [other for other in context.batch if other.images and (other.plan.provider_id or other.plan.parent)]
    if with_pictures and all(other.outcome for other in written):
        titles = "\n".join(brief(other.title) for other in with_pictures)
        references = [image for other in with_pictures for image in other.images]
        context.history.append({"role": "user", "content": with_images(f"{_PICTURES}\n{quoted(titles)}", references)})


def _seconds_in_prompts(run: Run, start: float, end: float) -> float:
    """For which a command waited while people considered its requests."""
    prompts = {call.prompt.id: call.prompt for call in run.writes if call.prompt}
    return sum((prompt.closed_at or end) - prompt.opened_at for prompt in prompts.values() if prompt.opened_at >= start)


def _close_prompt(thread: Thread, run: Run, closing: e.PromptClosed, at: float) -> None:
    prompt = thread.prompts[closing.id]
    prompt.closed = closing
    if closing.by:
        thread.unattended_runs = 0
    prompt.closed_at = prompt.closed_at or at
    if closing.by and closing.verdict == "approved":
        prompt.approvals[closing.by.id] = e.ApprovalGiven(closing.id, closing.by, closing.granted)
        thread.credits.approved |= dict.fromkeys(given.by.name for given in prompt.approvals.values())
    run.recoveries = 0
    if closing.granted:
        thread.grants.add(prompt.opened.grant)
        thread.grant_approvals[prompt.opened.grant] = len(prompt.approvals)
    elif closing.verdict != "approved":
        thread.grants.discard(prompt.opened.grant)
    if closing.by and closing.verdict == "answered":
        thread.participants.add(closing.by.id)
