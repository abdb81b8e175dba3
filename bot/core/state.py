"""What is true of a thread now. Only `bot.core.fold` changes it."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from bot.core.effects import Effect
from bot.core.events import (
    BusyMode,
    CallOutcome,
    CallPlanned,
    Fate,
    FilesSaved,
    PromptClosed,
    PromptOpened,
    PromptShown,
    RunEnded,
    RunStarted,
    StopRequested,
    Verdict,
)
from bot.core.inputs import Attachment, Person, ThreadRef
from bot.core.posts import Post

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
    saved: FilesSaved | None = None
    read_by: set[str] = field(default_factory=set)


@dataclass(slots=True)
class Call:
    plan: CallPlanned
    effect: Effect | None = None  # known once it starts
    started_at: float = 0
    seconds: float = 0
    outcome: CallOutcome | None = None
    result: str = ""
    released: bool = False
    prompt: "Prompt | None" = None

    @property
    def running(self) -> bool:
        return self.effect is not None and self.outcome is None

    @property
    def acting(self) -> bool:
        """Running, and outside the journal."""
        return self.running and self.plan.tool not in ENGINE_TOOLS

    @property
    def title(self) -> str:
        return f"{self.plan.tool} {self.plan.subject}".strip()


@dataclass(slots=True)
class Prompt:
    opened: PromptOpened
    post: Post
    closed: PromptClosed | None = None
    spent: bool = False
    pages: list[str] = field(default_factory=list)  # the ids of their messages
    message_id: str = ""  # of its last page, once all of it is delivered
    posted_at: float = 0
    shown: PromptShown | None = None

    @property
    def verdict(self) -> Verdict | None:
        return self.closed.verdict if self.closed else None

    @property
    def in_force(self) -> bool:
        """Open, or approved and not yet acted on."""
        return self.closed is None or (self.verdict == "approved" and not self.spent)

    @property
    def outdated(self) -> bool:
        return bool(self.message_id) and (self.shown is None or self.shown.verdict != self.verdict)


@dataclass(slots=True)
class Context:
    """One model history."""

    task: str = ""  # a worker's own
    history: list[dict[str, Any]] = field(default_factory=list)
    batch: list[Call] = field(default_factory=list)  # the calls of its latest step
    unprompted: list[Call] = field(default_factory=list)  # finished since it was last told anything
    owes_reply: bool = False
    answer: str | None = None  # its last reply, if that called no tool and has not been dealt with
    cut_off: bool = False
    report: str | None = None  # a worker's result
    steps: int = 0
    tokens: int = 0  # as the provider counted the first `counted` messages
    counted: int = 0
    just_compacted: bool = False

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
    calls: dict[str, Call] = field(default_factory=dict)
    prompts: list[Prompt] = field(default_factory=list)
    heard: list[Entry] = field(default_factory=list)  # its task, steers and answers, once it has ended
    remark: str = ""  # what the model last said beside its tool calls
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
    seconds: float = 0  # in model and tool calls
    card_id: str = ""
    cards_posted: int = 0
    below_card: int = 0  # messages since the card

    @property
    def id(self) -> str:
        return self.start.id

    @property
    def prompt(self) -> Prompt | None:
        """The prompt in force. There is at most one, and it is the latest."""
        return self.prompts[-1] if self.prompts and self.prompts[-1].in_force else None

    @property
    def open_prompt(self) -> Prompt | None:
        return self.prompt if self.prompt and not self.prompt.closed else None

    def prompt_of(self, owner: str) -> Prompt | None:
        return next((prompt for prompt in reversed(self.prompts) if prompt.opened.owner == owner), None)


@dataclass(slots=True)
class Outgoing:
    post: Post
    queued_at: float
    pages_sent: int = 0


@dataclass(frozen=True, slots=True)
class UndoPoint:
    run: str
    checkpointed: bool
    irreversible: tuple[str, ...]


@dataclass(slots=True)
class Thread:
    ref: ThreadRef
    since: float | None = None  # None until it is one of the bot's threads
    has_earlier: bool = False
    by_bot: bool = False
    cursor: float = 0  # everything before this has been seen
    stopped_at: float = 0
    posted_at: float = 0  # of the last page known to be delivered
    mode: BusyMode | None = None
    muted: bool = False
    seen: set[str] = field(default_factory=set)
    participants: set[str] = field(default_factory=set)
    inbox: dict[str, Entry] = field(default_factory=dict)
    last_consumed: Entry | None = None  # the latest message that the bot itself dealt with, in case it is edited
    system: str = ""
    contexts: dict[str, Context] = field(default_factory=lambda: {MAIN: Context()})
    run: Run | None = None
    last_run: Run | None = None  # an undo does not count
    undo_points: list[UndoPoint] = field(default_factory=list)
    irreversible: list[str] = field(default_factory=list)
    urls: set[str] = field(default_factory=set)
    grants: set[str] = field(default_factory=set)
    memories: tuple[str, ...] = ()
    notes: dict[str, Any] = field(default_factory=dict)
    outbox: dict[str, Outgoing] = field(default_factory=dict)
    prompts: dict[str, Prompt] = field(default_factory=dict)  # the live run's, and any whose message is outdated
    cards: dict[str, Run] = field(default_factory=dict)  # runs whose card is not final
    runs_started: int = 0
    calls_planned: int = 0
    posts_queued: int = 0

    @property
    def live_run(self) -> Run:
        if self.run is None:
            raise LookupError(f"No run is live in {self.ref.key}")
        return self.run

    @property
    def status(self) -> Status:
        """A live thread has work to resume after a restart; only an idle one may be removed."""
        if self.run or self.outbox or self.cards or any(prompt.outdated for prompt in self.prompts.values()):
            return "live"
        return "kept" if self.memories or self.entries("parked") else "idle"

    @property
    def deadline(self) -> float | None:
        """When its open prompt expires."""
        return self.run.open_prompt.opened.expires_at if self.run and self.run.open_prompt else None

    @property
    def answerable_prompt(self) -> Prompt | None:
        """The open prompt, once all of it is delivered."""
        prompt = self.run.open_prompt if self.run else None
        return prompt if prompt and prompt.message_id else None

    def entries(self, *fates: Fate) -> list[Entry]:
        """In the order sent, which need not be the order of arrival."""
        return sorted((entry for entry in self.inbox.values() if entry.fate in fates), key=lambda entry: entry.at)

    def unread(self, context: str = MAIN) -> list[Entry]:
        """What the context has yet to read and must not finish without."""
        fates: tuple[Fate, ...] = ("task", "steer", "answer") if context == MAIN else ("steer",)
        return [entry for entry in self.entries(*fates) if context not in entry.read_by]

    def steered(self, context: str, priority: int) -> bool:
        """Whether the context has an unread steer of at least this priority."""
        return any(entry.fate == "steer" and entry.priority >= priority for entry in self.unread(context))

    def unfinished_calls(self) -> list[Call]:
        return [call for context in self.contexts.values() for call in context.batch if call.outcome is None]
