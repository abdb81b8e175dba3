"""The journal's vocabulary. A thread's state is these facts, applied in order.

Class and field names are the stored format: renaming one needs a migration, and a new field needs a default.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from bot.core.channel_rules import ChannelRules
from bot.core.checklist import Step
from bot.core.effects import Effect
from bot.core.inputs import Attachment, Person, ThreadRef
from bot.core.posts import Post, Upload
from bot.core.priority import SteeringPriority
from bot.core.spec import BusyMode, LoopJob, RunSpec, SequenceTask
from bot.core.trimming import Trim
from bot.core.writes import PullRequest, Write

Fate: TypeAlias = Literal[
    "task", "steer", "followup", "parked", "aside", "answer", "command", "thanks", "declined", "withdrawn", "report"
]
CallOutcome: TypeAlias = Literal["ok", "failed", "held", "denied", "killed", "never started", "may have run"]
Verdict: TypeAlias = Literal["answered", "approved", "denied", "expired", "withdrawn", "asked again"]
RunOutcome: TypeAlias = Literal["completed", "stopped", "failed", "blocked", "out of budget"]
# How a queued post is sent: as it was written, as its opening and a file, or as the rest of it after a refusal.
Form: TypeAlias = Literal["as written", "opening", "all pages", "plain", "file"]
# What a run that is out of budget ran out of, or that a blocked one awaits a decision.
Cause: TypeAlias = Literal[
    "", "steps", "time", "cost", "daily cost", "tokens", "daily tokens", "iterations", "decision"
]


@dataclass(frozen=True, slots=True)
class ThreadOpened:
    ref: ThreadRef
    since: float  # when its first message to the bot was sent
    has_earlier: bool = False  # the bot was called into it later


@dataclass(frozen=True, slots=True)
class PlaceRequested:
    """A thread that its platform does not have yet is to hang from this post."""

    post: Post
    at_once: bool = True  # or else only when it has something to say


@dataclass(frozen=True, slots=True)
class PlaceRefused:
    reason: str


@dataclass(frozen=True, slots=True)
class ThreadPlaced:
    id: str  # the platform's


@dataclass(frozen=True, slots=True)
class KeysUsed:
    """What a program asks under one of these keys has been dealt with."""

    ids: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class UnattendedRunCounted:
    """The thread's own work has led to another run."""


@dataclass(frozen=True, slots=True)
class MessageReceived:
    id: str
    author: Person
    text: str
    at: float
    fate: Fate
    source: str = ""  # the platform message that shows its receipts; an edit has its own `id` and the same source
    priority: int = SteeringPriority.NORMAL
    files: tuple[Attachment, ...] = ()
    edited_at: float = 0
    names_bot: bool = False
    command: str = ""  # the command that it is, or with which its text was typed, such as "later"
    capped: bool = False  # it is a follow-up only because the run has had all its steers


@dataclass(frozen=True, slots=True)
class MessageMoved:
    id: str
    fate: Fate


@dataclass(frozen=True, slots=True)
class MessageEdited:
    id: str
    text: str
    edited_at: float


@dataclass(frozen=True, slots=True)
class MessageDeleted:
    """Or edited, after it was dealt with. What it said stays in the history, but no other thread can recall that."""

    source: str


@dataclass(frozen=True, slots=True)
class SteerRaised:
    id: str
    by: Person


@dataclass(frozen=True, slots=True)
class FilesSaved:
    id: str
    report: str  # where each file is, or why it is missing
    images: tuple[str, ...] = ()  # references, as in `bot.core.images`


@dataclass(frozen=True, slots=True)
class Told:
    """A user message joined a context: the inbox entries in `ids`, or else the engine's own words."""

    context: str
    text: str
    ids: tuple[str, ...] = ()
    images: tuple[str, ...] = ()  # references, besides those of the entries


@dataclass(frozen=True, slots=True)
class ModeSet:
    mode: BusyMode


@dataclass(frozen=True, slots=True)
class MuteSet:
    muted: bool


@dataclass(frozen=True, slots=True)
class ContextCleared:
    reread_thread: bool = False  # whether what came before the bot was called still matters


@dataclass(frozen=True, slots=True)
class Remembered:
    notes: tuple[str, ...]  # all of them, so that forgetting is the same event


@dataclass(frozen=True, slots=True)
class NoteProposed:
    key: str  # of its post
    text: str


@dataclass(frozen=True, slots=True)
class NoteKept:
    key: str


@dataclass(frozen=True, slots=True)
class EarlierRead:
    """The main context has been given what was said before the bot was called."""


@dataclass(frozen=True, slots=True)
class AgentSession:
    """What the bot knows of an external agent's own session."""

    agent: str = ""
    session_id: str = ""
    told: int = 0  # how many messages of the history it has
    instructions: str = ""  # a digest of those that it has
    tokens: int = 0  # that it had used when it last said, as is `cost`
    cost: float = 0
    outside_call: str = ""  # the call that it asked for with OUTSIDE, until it has the result
    refused_hosts: tuple[str, ...] = ()  # of which the thread has been told


@dataclass(frozen=True, slots=True)
class AgentSessionChanged:
    session: AgentSession


@dataclass(frozen=True, slots=True)
class SequenceStarted:
    tasks: tuple[SequenceTask, ...]


@dataclass(frozen=True, slots=True)
class SequenceAdvanced:
    """The sequence's current task is done, with its follow-ups."""


@dataclass(frozen=True, slots=True)
class Whispered:
    to: Person
    text: str
    about: str  # the message that they wrote or reacted to
    topic: str  # nobody is told of one twice


@dataclass(frozen=True, slots=True)
class CaughtUp:
    until: float


@dataclass(frozen=True, slots=True)
class RunStarted:
    id: str
    requester: Person
    requested_at: float
    spec: RunSpec = field(default_factory=RunSpec)
    inherited: str = ""  # an earlier run's task and steers, which this one carries on
    key: str = ""  # its caller's; a second start with the same key changes nothing

    @property
    def job(self) -> str:
        return self.spec.job.name


@dataclass(frozen=True, slots=True)
class SystemPrompt:
    general: str = ""  # the role and the built-in tools, of which an external agent is not told
    particular: str = ""  # the workspace, instructions and notes of this thread

    @property
    def text(self) -> str:
        return f"{self.general}\n\n{self.particular}" if self.particular else self.general


@dataclass(frozen=True, slots=True)
class RunPrepared:
    model: str
    system: SystemPrompt | None  # None while the thread's is unchanged


@dataclass(frozen=True, slots=True)
class RunBriefed:
    """A job's own instructions, which compaction keeps."""

    text: str


@dataclass(frozen=True, slots=True)
class PlanShown:
    steps: tuple[Step, ...]


@dataclass(frozen=True, slots=True)
class LoopAdvanced:
    loop: LoopJob  # as it now stands
    assignment: str  # the task or steering item in hand, as the model is told of it


@dataclass(frozen=True, slots=True)
class AgentChosen:
    """Whoever resumed the run named another external agent for it."""

    agent: str
    arguments: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class SteeringSeen:
    """The items that `STEERING.md` held when the run last looked."""

    items: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class RunRecovered:
    pass


@dataclass(frozen=True, slots=True)
class Checkpointed:
    pass


@dataclass(frozen=True, slots=True)
class CapAnnounced:
    pass


@dataclass(frozen=True, slots=True)
class StopRequested:
    by: Person | None
    at: float
    then: Literal["park", "interrupt", "restart", "fail"] = "park"
    text: str = ""  # the new task of a restart, or the reason for a failure


@dataclass(frozen=True, slots=True)
class RunPaused:
    by: Person
    at: float
    until: float  # when the run is stopped, unless it has been resumed


@dataclass(frozen=True, slots=True)
class RunResumed:
    by: Person
    at: float


@dataclass(frozen=True, slots=True)
class RulesApplied:
    """The channel's, when a run begins under any and whenever they change."""

    rules: ChannelRules


@dataclass(frozen=True, slots=True)
class Protected:
    path: str
    by: Person
    requester: Person  # of the run at the time, who is its approver unless others are named
    at: float = 0  # when it was last asked for


@dataclass(frozen=True, slots=True)
class ProtectionRenewed:
    """Someone asked for a protection that was in force already."""

    path: str
    at: float


@dataclass(frozen=True, slots=True)
class Unprotected:
    path: str
    by: Person


@dataclass(frozen=True, slots=True)
class PathChecked:
    """A run has looked for a path that someone protected."""

    path: str
    exists: bool


@dataclass(frozen=True, slots=True)
class DetailsRequested:
    run: str
    by: Person


@dataclass(frozen=True, slots=True)
class DetailsPosted:
    run: str


@dataclass(frozen=True, slots=True)
class ApprovalGiven:
    """By one of several who must. The last of them closes the prompt instead."""

    id: str
    by: Person
    granted: bool = False


@dataclass(frozen=True, slots=True)
class RunEnded:
    outcome: RunOutcome
    text: str
    cause: Cause = ""


@dataclass(frozen=True, slots=True)
class UndoSkipped:
    """The last run changed no files, so the next `undo` means the one before it."""

    run: str


@dataclass(frozen=True, slots=True)
class WorkerOpened:
    context: str
    task: str


@dataclass(frozen=True, slots=True)
class WorkerClosed:
    context: str
    report: str


@dataclass(frozen=True, slots=True)
class ToolsOffered:
    """From this step on. It is what an audit needs, besides the history, to show a request."""

    context: str
    key: str  # a digest of `schemas`
    schemas: str  # JSON


@dataclass(frozen=True, slots=True)
class ModelReplied:
    context: str
    message: dict[str, Any]
    cut_off: bool = False
    working: bool = False  # an external agent's step in mid-turn: no answer, and not history


@dataclass(frozen=True, slots=True)
class Spent:
    context: str
    input_tokens: int
    output_tokens: int
    cost: float | None
    seconds: float
    settles: bool = False  # the cost covers the run's earlier unpriced work too
    cached_tokens: int = 0  # of the input, read from the provider's cache
    aside: bool = False  # no reply joined the history: the call was cut or failed, or had another purpose
    estimated: bool = False  # the provider reported no usage, or none that could be believed
    model: str = ""  # if empty, the run's

    @property
    def unpriced_tokens(self) -> int:
        """What it counts for against a budget of tokens. Providers charge about a tenth for cached ones."""
        if self.cost is not None:
            return 0
        return self.input_tokens - self.cached_tokens + self.cached_tokens // 10 + self.output_tokens


@dataclass(frozen=True, slots=True)
class Corrected:
    """The model's last reply could not be used, and it is told why."""

    context: str
    text: str


@dataclass(frozen=True, slots=True)
class Trimmed:
    """Something was left out of a history for good, so that it fits or is accepted."""

    context: str
    trim: Trim


@dataclass(frozen=True, slots=True)
class Compacted:
    context: str
    text: str


@dataclass(frozen=True, slots=True)
class CallPlanned:
    id: str
    context: str
    tool: str
    arguments: str  # JSON as the model wrote it, which may be broken
    subject: str
    provider_id: str = ""  # empty if no tool result in the history answers it
    release_of: str = ""  # the held call that this repeats
    parent: str = ""  # the `release` call that reports its result
    had_secret: bool = False  # so `arguments` are masked, and not quite as the model wrote them


@dataclass(frozen=True, slots=True)
class WriteHeld:
    """A request to a service is a call from now on, with this id."""

    id: str
    write: Write


@dataclass(frozen=True, slots=True)
class WritesReported:
    """Their senders, or else the model, know what became of them."""

    ids: tuple[str, ...]
    is_heard: bool = True  # False takes that back, for a sender that left while it was being stored


@dataclass(frozen=True, slots=True)
class ServicesRead:
    counts: dict[str, int]  # of reads since the last such event, by service


@dataclass(frozen=True, slots=True)
class PullRequestOpened:
    """Or updated."""

    pull_request: PullRequest


@dataclass(frozen=True, slots=True)
class DiskChosen:
    """The thread's files are in this data folder, of several that share a database."""

    disk: str
    is_afresh: bool = False  # those that it had before stayed in another


@dataclass(frozen=True, slots=True)
class GrantsRevoked:
    grants: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class CallStarted:
    id: str
    effect: Effect


@dataclass(frozen=True, slots=True)
class CallFinished:
    id: str
    outcome: CallOutcome
    text: str
    urls: tuple[str, ...] = ()
    last_line: str = ""  # of a failed command's output, for the card
    images: tuple[str, ...] = ()  # references


@dataclass(frozen=True, slots=True)
class PromptOpened:
    id: str  # the key of its post
    kind: Literal["question", "approval"]
    owner: str  # the call, or other step, that waits for it
    expires_at: float
    options: tuple[str, ...] = ()
    grant: str = ""
    question: str = ""  # or, for an approval, its heading
    lead: str = ""  # what the model said before it asked
    diff: Upload | None = None  # the file that an approver must be able to read too
    others: tuple[str, ...] = ()  # the calls that it covers besides `owner`

    @property
    def text(self) -> str:
        return f"{self.lead}\n\n{self.question}".strip()


@dataclass(frozen=True, slots=True)
class PromptClosed:
    """An approval that is not yet spent can be closed a second time."""

    id: str
    verdict: Verdict
    by: Person | None = None
    text: str = ""
    granted: bool = False


@dataclass(frozen=True, slots=True)
class PromptShown:
    """Its message now carries the verdict or, while there is none, the reactions to click."""

    id: str
    verdict: Verdict | None


@dataclass(frozen=True, slots=True)
class PostQueued:
    key: str
    post: Post


@dataclass(frozen=True, slots=True)
class PageSent:
    key: str
    message_id: str
    at: float
    last: bool


@dataclass(frozen=True, slots=True)
class PostDropped:
    key: str
    reason: str


@dataclass(frozen=True, slots=True)
class PostRewritten:
    """What is unsent of a queued post goes as `post`, which also carries the posts whose keys are in `ids`."""

    key: str
    post: Post
    form: Form = "as written"
    ids: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class PostsWithheld:
    ids: tuple[str, ...]  # their keys


@dataclass(frozen=True, slots=True)
class PostsReleased:
    """All that were withheld are queued again."""


@dataclass(frozen=True, slots=True)
class CardPosted:
    run: str
    message_id: str


@dataclass(frozen=True, slots=True)
class CardClosed:
    run: str


InboxEvent: TypeAlias = MessageReceived | MessageMoved | MessageEdited | SteerRaised | FilesSaved
ThreadEvent: TypeAlias = (
    ThreadOpened
    | PlaceRequested
    | PlaceRefused
    | ThreadPlaced
    | KeysUsed
    | UnattendedRunCounted
    | ModeSet
    | MuteSet
    | ContextCleared
    | Remembered
    | NoteProposed
    | NoteKept
    | MessageDeleted
    | EarlierRead
    | AgentSessionChanged
    | SequenceStarted
    | SequenceAdvanced
    | Whispered
    | CaughtUp
    | UndoSkipped
    | ServicesRead
    | PullRequestOpened
    | GrantsRevoked
    | DiskChosen
)
RunEvent: TypeAlias = (
    RunStarted
    | RunPrepared
    | RunBriefed
    | PlanShown
    | LoopAdvanced
    | AgentChosen
    | SteeringSeen
    | RunRecovered
    | Checkpointed
    | CapAnnounced
    | StopRequested
    | RunEnded
)
ControlEvent: TypeAlias = (
    RunPaused
    | RunResumed
    | RulesApplied
    | Protected
    | ProtectionRenewed
    | Unprotected
    | PathChecked
    | ApprovalGiven
    | DetailsRequested
    | DetailsPosted
)
ContextEvent: TypeAlias = (
    ToolsOffered | Told | WorkerOpened | WorkerClosed | ModelReplied | Spent | Corrected | Trimmed | Compacted
)
CallEvent: TypeAlias = (
    CallPlanned | WriteHeld | WritesReported | CallStarted | CallFinished | PromptOpened | PromptClosed
)
OutboxEvent: TypeAlias = (
    PostQueued
    | PageSent
    | PostDropped
    | PostRewritten
    | PostsWithheld
    | PostsReleased
    | PromptShown
    | CardPosted
    | CardClosed
)
Event: TypeAlias = InboxEvent | ThreadEvent | RunEvent | ContextEvent | CallEvent | ControlEvent | OutboxEvent


@dataclass(frozen=True, slots=True)
class Record:
    """An event as the journal holds it."""

    at: float
    run: str  # the run that was live, or ""
    event: Event

    @property
    def is_activity(self) -> bool:
        """Whether it keeps its thread from being removed as idle. Every restart catches up, so that does not."""
        return not isinstance(self.event, CaughtUp)
