"""What is true of a thread now. Only `bot.core.fold` changes it."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from bot.core.channel_rules import ChannelRules
from bot.core.checklist import Step
from bot.core.effects import Effect
from bot.core.events import (
    AgentSession,
    ApprovalGiven,
    CallOutcome,
    CallPlanned,
    Fate,
    FilesSaved,
    Form,
    PromptClosed,
    PromptOpened,
    PromptShown,
    Protected,
    RunEnded,
    RunPaused,
    RunStarted,
    StopRequested,
    SystemPrompt,
    Verdict,
)
from bot.core.inputs import UNPLACED, Attachment, Person, ThreadRef
from bot.core.posts import Post
from bot.core.spec import BusyMode, RunSpec, SequenceTask
from bot.core.writes import PullRequest, Write

MAIN = "main"
ENGINE_TOOLS = ("decide", "release", "delegate")  # they act only through the journal, so they can be resumed
Status: TypeAlias = Literal["live", "kept", "idle"]


@dataclass(slots=True)
class Entry:
    """A message in the inbox."""

    id: str
    source: str
    author: Person
    text: str
    at: float
    fate: Fate
    priority: int
    files: tuple[Attachment, ...]
    edited_at: float
    command: str
    capped: bool
    saved: FilesSaved | None = None
    read_by: set[str] = field(default_factory=set)


@dataclass(slots=True)
class Version:
    """The latest version of a platform's message: as much as an edit of it needs, without its text."""

    id: str
    fate: Fate  # its first
    command: str
    text_hash: int
    edited_at: float
    run: str  # the run that was live when it came
    withdrawn: bool = False


@dataclass(slots=True)
class Call:
    plan: CallPlanned
    effect: Effect | None = None  # known once it starts
    started_at: float = 0
    ended_at: float = 0
    seconds: float = 0
    outcome: CallOutcome | None = None
    result: str = ""
    last_line: str = ""
    images: tuple[str, ...] = ()  # references
    released: bool = False
    prompt: "Prompt | None" = None
    write: Write | None = None  # if it is a request to a service, as are the next three
    follows: str = ""  # the id of the one that must succeed first
    known_steers: frozenset[str] = frozenset()  # the ids of those that the model had taken in when it was made
    reported: bool = False

    @property
    def held(self) -> Write:
        if self.write is None:
            raise LookupError(f"{self.plan.id} is no request to a service")
        return self.write

    @property
    def running(self) -> bool:
        return self.effect is not None and self.outcome is None

    @property
    def acting(self) -> bool:
        """Running, with effects that a crash would leave unknown. An engine tool has none."""
        return self.running and self.plan.tool not in ENGINE_TOOLS

    @property
    def arguments(self) -> dict[str, Any]:
        """Only of a call that has been understood: the model may have written anything."""
        arguments: dict[str, Any] = json.loads(self.plan.arguments or "{}")
        return arguments

    @property
    def title(self) -> str:
        return f"{self.plan.tool} {self.plan.subject}".strip()


@dataclass(slots=True)
class Prompt:
    opened: PromptOpened
    post: Post
    closed: PromptClosed | None = None
    spent: bool = False
    approvals: dict[str, ApprovalGiven] = field(default_factory=dict)  # by the person's id
    opened_at: float = 0
    closed_at: float | None = None
    pages: list[str] = field(default_factory=list)  # the ids of their messages
    message_id: str = ""  # of its last page, once all of it is delivered
    posted_at: float = 0
    shown: PromptShown | None = None

    @property
    def id(self) -> str:
        return self.opened.id

    @property
    def verdict(self) -> Verdict | None:
        return self.closed.verdict if self.closed else None

    @property
    def in_force(self) -> bool:
        """Open, or approved and not yet acted on."""
        return self.closed is None or (self.verdict == "approved" and not self.spent)

    @property
    def outdated(self) -> bool:
        """Whether its message has yet to show the verdict or, while there is none, the reactions to click."""
        return bool(self.message_id) and (self.shown is None or self.shown.verdict != self.verdict)


@dataclass(slots=True)
class Context:
    """One model history."""

    task: str = ""  # a worker's own
    history: list[dict[str, Any]] = field(default_factory=list)
    batch: list[Call] = field(default_factory=list)  # the calls of its latest step
    unprompted: list[Call] = field(default_factory=list)  # finished since it was last told anything
    owes_reply: bool = False
    unanswered: set[str] = field(default_factory=set)  # the ids of the messages that it was told since its last reply
    answer: str | None = None  # its last reply, if that called no tool and has not been dealt with
    cut_off: bool = False
    report: str | None = None  # a worker's result
    steps: int = 0
    tokens: int = 0  # as the provider counted the first `counted` messages
    counted: int = 0
    just_compacted: bool = False
    tools_key: str = ""  # of those that it was last offered
    timed_until: float = 0  # its calls' time is in the run's up to here
    corrections: int = 0  # since it last called a tool or was told anything else

    @property
    def next_call(self) -> Call | None:
        return next((call for call in self.batch if call.outcome is None), None)


@dataclass(slots=True)
class Run:
    start: RunStarted
    started_at: float
    number: int
    model: str = ""
    briefing: str = ""
    assignment: str = ""
    checklist: tuple[Step, ...] = ()
    notes_proposed: int = 0
    steering_items: tuple[str, ...] = ()  # of STEERING.md, when the run last looked
    steering_looks: int = 0  # how often they have been stored
    calls: dict[str, Call] = field(default_factory=dict)
    writes: list[Call] = field(default_factory=list)  # those of `calls` that are requests to services
    prompts: list[Prompt] = field(default_factory=list)
    heard: list[Entry] = field(default_factory=list)  # its task, steers and answers, once it has ended
    remark: str = ""  # what the model last said beside its tool calls
    answer: str = ""  # the last that it posted
    rules: ChannelRules = field(default_factory=ChannelRules)  # as last stored
    pause: RunPaused | None = None
    pauses: int = 0
    resumed_at: float = 0
    stop: StopRequested | None = None
    end: RunEnded | None = None
    ended_at: float = 0
    checkpointed: bool = False
    cap_announced: bool = False
    recoveries: int = 0  # since it last made progress
    steps: int = 0
    tokens: int = 0
    cost: float = 0
    unpriced: bool = False
    unpriced_tokens: int = 0
    seconds: float = 0  # in model and tool calls
    card_id: str = ""
    cards_posted: int = 0
    below_card: int = 0  # messages since the card
    has_posted: bool = False  # its card, or anything else

    @property
    def id(self) -> str:
        return self.start.id

    @property
    def spec(self) -> RunSpec:
        return self.start.spec

    @property
    def requester(self) -> Person:
        return self.start.requester

    @property
    def prompt(self) -> Prompt | None:
        """The prompt in force. There is at most one, and it is the latest."""
        return self.prompts[-1] if self.prompts and self.prompts[-1].in_force else None

    @property
    def open_prompt(self) -> Prompt | None:
        return self.prompt if self.prompt and not self.prompt.closed else None

    @property
    def awaits_person(self) -> bool:
        return bool(self.pause or self.open_prompt)

    def prompt_of(self, owner: str) -> Prompt | None:
        return next((prompt for prompt in reversed(self.prompts) if prompt.opened.owner == owner), None)


@dataclass(slots=True)
class Outgoing:
    post: Post
    queued_at: float
    original: Post  # as it was queued
    form: Form = "as written"
    rewrites: int = 0
    pages_sent: int = 0  # since it was last rewritten
    doubtful_since: float | None = None  # a page may have been on its way when it was withheld


@dataclass(frozen=True, slots=True)
class Opening:
    """The message that a thread is to hang from."""

    post: Post
    at_once: bool
    requested_at: float
    refusal: str = ""


@dataclass(frozen=True, slots=True)
class UndoPoint:
    run: str
    checkpointed: bool
    irreversible: tuple[str, ...]
    folder: str  # as in its spec, as is `sandbox`
    sandbox: str


@dataclass(slots=True)
class TaskSequence:
    tasks: tuple[SequenceTask, ...]
    results: list[str] = field(default_factory=list)  # of the tasks that are done
    answers: list[str] = field(default_factory=list)  # of the current task and its follow-ups so far
    is_abandoned: bool = False  # since a task failed, was blocked or reached a limit

    @property
    def remaining(self) -> tuple[SequenceTask, ...]:
        return self.tasks[len(self.results) :]


@dataclass(frozen=True, slots=True)
class Summary:
    """What the journal indexes, so that a thread can be found without being replayed."""

    status: Status
    deadline: float | None  # when its open prompt or its pause runs out
    topic: str  # of its live run


@dataclass(slots=True)
class Credits:
    """Who has had a hand in a thread's work, by name, in the order in which they first did."""

    requester: str = ""  # of the latest run
    asked: dict[str, None] = field(default_factory=dict)
    steered: dict[str, None] = field(default_factory=dict)
    approved: dict[str, None] = field(default_factory=dict)


@dataclass(slots=True)
class Thread:
    ref: ThreadRef
    since: float | None = None  # None until it is one of the bot's threads
    joined_later: bool = False  # people were talking here before the bot was called
    earlier_matters: bool = False  # whether the model should know what they said
    earlier_read: bool = False
    cursor: float = 0  # everything before this has been seen
    stopped_at: float = 0
    posted_at: float = 0  # of the last page known to be delivered
    mode: BusyMode | None = None
    muted: bool = False
    seen: set[str] = field(default_factory=set)
    participants: set[str] = field(default_factory=set)  # who has addressed the bot here
    names: dict[str, str] = field(default_factory=dict)  # of everyone who has written, by id
    whispered: set[tuple[str, str]] = field(default_factory=set)  # a person's id and a topic
    inbox: dict[str, Entry] = field(default_factory=dict)
    versions: dict[str, Version] = field(default_factory=dict)  # by the platform's id
    system: SystemPrompt = field(default_factory=SystemPrompt)
    contexts: dict[str, Context] = field(default_factory=lambda: {MAIN: Context()})
    run: Run | None = None
    last_run: Run | None = None  # an undo does not count
    undo_points: list[UndoPoint] = field(default_factory=list)
    disk: str = ""  # as in `DiskChosen`
    has_own_files: bool = False  # a run may have changed one, or a person has attached one
    irreversible: list[str] = field(default_factory=list)
    urls: set[str] = field(default_factory=set)
    grants: set[str] = field(default_factory=set)
    grant_approvals: dict[str, int] = field(default_factory=dict)  # how many people gave each grant
    protections: dict[str, Protected] = field(default_factory=dict)  # by path
    unchecked_paths: list[str] = field(default_factory=list)  # those of them that no run has looked for
    details_wanted: list[str] = field(default_factory=list)  # the ids of runs
    doubtful: set[str] = field(default_factory=set)  # the fingerprints of writes that may have run
    pull_requests: dict[str, PullRequest] = field(default_factory=dict)  # by URL
    credits: Credits = field(default_factory=Credits)
    memories: tuple[str, ...] = ()
    proposed_notes: dict[str, str] = field(default_factory=dict)  # that nobody has kept, by the keys of their posts
    agent_session: AgentSession = field(default_factory=AgentSession)
    sequence: TaskSequence | None = None
    outbox: dict[str, Outgoing] = field(default_factory=dict)
    withheld: dict[str, Outgoing] = field(default_factory=dict)  # by a stop, until someone asks for them
    prompts: dict[str, Prompt] = field(default_factory=dict)  # the live run's, and any whose message is outdated
    cards: dict[str, Run] = field(default_factory=dict)  # runs whose card is not final
    runs_started: int = 0
    calls_planned: int = 0
    posts_queued: int = 0
    opening: Opening | None = None  # until it is posted
    reports_received: int = 0
    unattended_runs: int = 0  # since a person last took part

    @property
    def is_placed(self) -> bool:
        """Whether its platform has it. Until then, nothing of it can be sent or read."""
        return not self.ref.id.startswith(UNPLACED)

    @property
    def needs_place(self) -> bool:
        return self.opening is not None and (self.opening.at_once or bool(self.outbox))

    @property
    def live_run(self) -> Run:
        if self.run is None:
            raise LookupError(f"No run is live in {self.ref.key}")
        return self.run

    @property
    def status(self) -> Status:
        """A live thread has work to resume after a restart; only an idle one may be removed."""
        if self.needs_place:
            return "live"
        if self.run or self.outbox or self.cards or self.details_wanted:
            return "live"
        if any(prompt.outdated for prompt in self.prompts.values()):
            return "live"
        return "kept" if self.memories or self.entries("parked") else "idle"

    @property
    def deadline(self) -> float | None:
        if self.run is None:
            return None
        prompt = self.run.open_prompt
        deadlines = [prompt.opened.expires_at] if prompt else []
        deadlines += [self.run.pause.until] if self.run.pause else []
        return min(deadlines, default=None)

    @property
    def summary(self) -> Summary:
        return Summary(
            status=self.status,
            deadline=self.deadline,
            topic=self.run.spec.topic if self.run else "",
        )

    @property
    def open_prompt(self) -> Prompt | None:
        return self.run.open_prompt if self.run else None

    @property
    def answerable_prompt(self) -> Prompt | None:
        """The open prompt, once all of it is delivered."""
        prompt = self.open_prompt
        return prompt if prompt and prompt.message_id else None

    def busy_mode(self, default: BusyMode) -> BusyMode:
        """What a reply does during a run: as people have chosen here, or else as the run's spec says."""
        of_run = self.run.spec.busy_mode if self.run else None
        return self.mode or of_run or default

    def entries(self, *fates: Fate) -> list[Entry]:
        """In the order sent, which need not be the order of arrival."""
        return sorted((entry for entry in self.inbox.values() if entry.fate in fates), key=lambda entry: entry.at)

    def unread(self, context: str = MAIN) -> list[Entry]:
        """What the context has yet to read and must not finish without."""
        fates: tuple[Fate, ...] = ("task", "steer", "answer", "report") if context == MAIN else ("steer", "report")
        return [entry for entry in self.entries(*fates) if context not in entry.read_by]

    def steered(self, context: str, priority: int) -> bool:
        """Whether the context has an unread steer of at least this priority."""
        return any(entry.fate == "steer" and entry.priority >= priority for entry in self.unread(context))

    def unfinished_calls(self) -> list[Call]:
        calls = [call for context in self.contexts.values() for call in context.batch]
        return [call for call in (*calls, *(self.run.writes if self.run else ())) if call.outcome is None]

    def acting_calls(self) -> list[Call]:
        return [call for call in self.unfinished_calls() if call.acting]
