"""Events about the thread as a whole."""

from dataclasses import replace
from typing import assert_never

from bot.core import events as e
from bot.core.state import MAIN, Context, Opening, TaskSequence, Thread


def apply_to_thread(thread: Thread, event: e.ThreadEvent, at: float) -> None:
    match event:
        case e.ThreadOpened():
            _open(thread, event, at)
        case e.PlaceRequested():
            thread.opening = Opening(event.post, event.at_once, requested_at=at)
        case e.PlaceRefused():
            thread.opening = thread.opening and replace(thread.opening, at_once=False, refusal=event.reason)
        case e.ThreadPlaced():
            thread.ref = replace(thread.ref, id=event.id, alias=thread.ref.id)
            thread.opening = None
        case e.KeysUsed():
            thread.seen.update(event.ids)
        case e.UnattendedRunCounted():
            thread.unattended_runs += 1
        case e.ModeSet():
            thread.mode = event.mode
        case e.MuteSet():
            thread.muted = event.muted
        case e.ContextCleared():
            _clear_context(thread, event)
        case e.Remembered():
            thread.memories = event.notes
        case e.NoteProposed():
            thread.proposed_notes[event.key] = event.text
            thread.live_run.notes_proposed += 1
        case e.NoteKept():
            del thread.proposed_notes[event.key]
        case e.MessageDeleted():
            pass  # only the journal's index changes
        case e.EarlierRead():
            thread.earlier_read = True
        case e.AgentSessionChanged():
            thread.agent_session = event.session
        case e.SequenceStarted():
            thread.sequence = TaskSequence(event.tasks)
        case e.SequenceAdvanced():
            assert thread.sequence
            thread.sequence.results.append("\n\n".join(thread.sequence.answers))
            thread.sequence.answers = []
        case e.Whispered():
            thread.whispered.add((event.to.id, event.topic))
        case e.CaughtUp():
            thread.cursor = event.until
        case e.UndoSkipped():
            thread.undo_points = [point for point in thread.undo_points if point.run != event.run]
        case e.ServicesRead():
            pass  # it is only for the audit trail
        case e.PullRequestOpened():
            thread.pull_requests[event.pull_request.url] = event.pull_request
        case e.GrantsRevoked():
            thread.grants.difference_update(event.grants)
        case e.DiskChosen():
            _choose_disk(thread, event)
        case _:
            assert_never(event)


def _open(thread: Thread, event: e.ThreadOpened, at: float) -> None:
    thread.ref = event.ref
    thread.since = event.since
    thread.cursor = min(event.since, at)
    thread.earlier_matters = event.has_earlier
    # Where no thread can be made, the conversation is a whole channel, which did not begin with the task either.
    is_whole_channel = event.ref.id == event.ref.channel and not event.ref.direct
    thread.joined_later = event.has_earlier or is_whole_channel


def _choose_disk(thread: Thread, event: e.DiskChosen) -> None:
    thread.disk = event.disk
    if event.is_afresh:
        thread.has_own_files = False
        thread.undo_points = []
        thread.live_run.checkpointed = False


def _clear_context(thread: Thread, event: e.ContextCleared) -> None:
    thread.contexts[MAIN] = Context()
    thread.agent_session = e.AgentSession()
    thread.earlier_matters &= event.reread_thread
    thread.earlier_read = False
    for entry in thread.entries("aside"):
        del thread.inbox[entry.id]
