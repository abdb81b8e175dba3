"""Events that begin, brief and end a run."""

from dataclasses import replace
from typing import Any, assert_never

from bot.core import events as e
from bot.core.effects import Effect
from bot.core.spec import UndoJob
from bot.core.state import MAIN, Run, Thread, UndoPoint

_UNDO_DEPTH = 20


def apply_to_run(thread: Thread, event: e.RunEvent, at: float) -> None:
    match event:
        case e.RunStarted():
            thread.runs_started += 1
            thread.run = Run(event, started_at=at, number=thread.runs_started)
            thread.cards[event.id] = thread.run
            thread.credits.requester = event.requester.name
            thread.credits.asked[event.requester.name] = None
            if event.key:
                thread.seen.add(event.key)
        case e.RunPrepared():
            thread.live_run.model = event.model
            thread.system = event.system or thread.system
        case e.RunBriefed():
            thread.live_run.briefing = event.text
        case e.PlanShown():
            thread.live_run.checklist = event.steps
        case e.LoopAdvanced():
            thread.live_run.assignment = event.assignment
            _change_spec(thread.live_run, job=event.loop)
        case e.AgentChosen():
            _change_spec(thread.live_run, agent=event.agent, agent_arguments=event.arguments)
        case e.SteeringSeen():
            thread.live_run.steering_items = event.items
            thread.live_run.steering_looks += 1
        case e.RunRecovered():
            thread.live_run.recoveries += 1
        case e.Checkpointed():
            thread.live_run.checkpointed = True
            thread.has_own_files = True
        case e.CapAnnounced():
            thread.live_run.cap_announced = True
        case e.StopRequested():
            _request_stop(thread, event)
        case e.RunEnded():
            _end(thread, event, at)
        case _:
            assert_never(event)


def _change_spec(run: Run, **changes: Any) -> None:
    run.start = replace(run.start, spec=replace(run.spec, **changes))


def _request_stop(thread: Thread, stop: e.StopRequested) -> None:
    if stop.then == "park":
        thread.stopped_at = max(thread.stopped_at, stop.at)
    run = thread.run
    if run and run.start.requested_at <= stop.at and not _is_overtaken(stop, run.stop):
        run.stop = stop
        run.pause = None


def _is_overtaken(stop: e.StopRequested, standing: e.StopRequested | None) -> bool:
    """Of two stops or restarts, the one sent last decides, whichever arrived last."""
    if standing is None or standing.then == "interrupt" or stop.then == "fail":
        return False
    return stop.at < standing.at


def _end(thread: Thread, end: e.RunEnded, at: float) -> None:
    run = thread.live_run
    run.end = end
    run.pause = None
    run.ended_at = at
    run.heard = [entry for entry in thread.entries("task", "steer", "answer") if entry.read_by]
    thread.run = None
    thread.inbox = {id: entry for id, entry in thread.inbox.items() if not entry.read_by}
    for entry in thread.inbox.values():
        entry.capped = False  # the cap was this run's
    thread.prompts = {id: prompt for id, prompt in thread.prompts.items() if prompt.outdated or id in thread.outbox}
    if not isinstance(run.spec.job, UndoJob):
        thread.last_run = run
    if thread.sequence and run.answer:
        thread.sequence.answers.append(run.answer)
    if thread.sequence and end.outcome not in ("completed", "stopped"):  # a stop may be an interruption or a restart
        thread.sequence.is_abandoned = True
    _add_undo_point(thread, run)
    _keep_only_history(thread)


def _add_undo_point(thread: Thread, run: Run) -> None:
    irreversible = tuple(call.title for call in run.calls.values() if call.effect is Effect.IRREVERSIBLE)
    thread.irreversible += irreversible
    if run.checkpointed or not isinstance(run.spec.job, UndoJob):
        point = UndoPoint(run.id, run.checkpointed, irreversible, run.spec.folder, run.spec.sandbox)
        thread.undo_points = [*thread.undo_points[-_UNDO_DEPTH:], point]


def _keep_only_history(thread: Thread) -> None:
    main = replace(thread.contexts[MAIN], batch=[], unprompted=[], owes_reply=False, answer=None, just_compacted=False)
    thread.contexts = {MAIN: main}
