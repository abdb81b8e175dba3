"""A run's audit trail, a line for each event."""

from collections.abc import Iterator, Mapping

from bot.audit.trail import Trail, moment, who
from bot.core import events as e
from bot.core.text import count, head_and_tail, visible

_SHOWN_CHARS = 2_000


def lines_of(trail: Trail, requests: Mapping[str, str]) -> Iterator[str]:
    steps = 0
    for record in trail.records:
        text = describe(record.event)
        if isinstance(record.event, e.ModelReplied):
            steps += 1
            said = head_and_tail(record.event.message.get("content") or "", _SHOWN_CHARS)
            text = f"step {steps} of {record.event.context}: {said}".removesuffix(": ")
        elif isinstance(record.event, e.WriteHeld):
            text += f"\n{requests[record.event.id]}"
        if text:
            yield f"{moment(record.at)}  " + visible(text).replace("\n", "\n    ")


def describe(event: e.Event) -> str:
    """Empty for what is only the bot's bookkeeping."""
    match event:
        case e.RunStarted():
            return f"{who(event.requester)} started a run ({event.job}) {event.inherited}".strip()
        case e.MessageReceived():
            return f"{who(event.author)} [{event.fate} {event.id}]: {event.text}"
        case e.MessageEdited():
            return f"message {event.id} was edited: {event.text}"
        case e.MessageMoved():
            return f"message {event.id} is now: {event.fate}"
        case e.Told(ids=ids) if ids:
            return f"{event.context} read {', '.join(ids)}"
        case e.SteerRaised():
            return f"{who(event.by)} chose Interrupt now"
        case e.CallPlanned():
            return f"call {event.id} planned by {event.context}: {event.tool} {event.arguments}"
        case e.WriteHeld():
            return f"call {event.id} is a request to {event.write.service}: {event.write.title}"
        case e.ServicesRead():
            return "read " + ", ".join(f"{service} {count(reads, 'time')}" for service, reads in event.counts.items())
        case e.PullRequestOpened():
            return f"pull request {event.pull_request.url}"
        case e.GrantsRevoked():
            return f"revoked: {'; '.join(event.grants)}"
        case e.CallStarted():
            return f"call {event.id} started ({event.effect})"
        case e.CallFinished():
            return f"call {event.id} {event.outcome}: {head_and_tail(event.text, _SHOWN_CHARS)}"
        case e.PromptOpened():
            return f"{event.kind} {event.id} asked for {', '.join((event.owner, *event.others))}"
        case e.PromptClosed():
            by = f" by {who(event.by)}" if event.by else ""
            return f"prompt {event.id} {event.verdict}{by}" + (f": {event.text}" if event.text else "")
        case e.StopRequested():
            stopper = who(event.by) if event.by else "the bot"
            return f"{stopper} stopped the run (then: {event.then}) {event.text}".strip()
        case e.Whispered():
            return f"{who(event.to)} was told privately: {event.text}"
        case e.RunPaused():
            return f"{who(event.by)} paused the run"
        case e.RunResumed():
            return f"{who(event.by)} resumed the run"
        case e.Protected():
            return f"{who(event.by)} protected {event.path}"
        case e.Unprotected():
            return f"{who(event.by)} lifted the protection of {event.path}"
        case e.ApprovalGiven():
            return f"prompt {event.id} has the approval of {who(event.by)}, and needs more"
        case e.RulesApplied():
            return f"the channel's rules: {'; '.join(event.rules.in_words()) or 'none'}"
        case e.RunRecovered():
            return "recovered after a restart"
        case e.DiskChosen(is_afresh=True):
            return "the files start afresh, on another machine"
        case e.Compacted():
            return f"{event.context} was compacted"
        case e.Trimmed():
            return f"{event.context} goes on without its {event.trim}"
        case e.Corrected():
            return f"{event.context} was corrected: {event.text}"
        case e.RunEnded():
            return f"ended, {event.outcome}: {event.text}"
    return ""
