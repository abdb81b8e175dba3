"""What a workspace is, wherever it runs. Paths are as its commands see them; none names a file of the bot's machine."""

import asyncio
import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Generic, Protocol, TypeVar

from bot.core.errors import SetupError, SteerbotError
from bot.core.files import Loss, Restored
from bot.core.masking import Mask
from bot.slots import Slots
from bot.workspace.gateway import Gateway, GitLogin, Push, RefReport
from bot.workspace.output import Output

T = TypeVar("T")

SAVED = ".steerbot"  # the workspace's folder of attachments and long outputs
OUTPUTS = f"{SAVED}/outputs"
MAX_COMMAND_BYTES = 120_000  # Linux takes 128 KiB in one argument
KILLED = 128 + 9  # a shell's exit code for SIGKILL
INSIDE = "/workspace"
HOME = "/home/sandbox"
SEED = "/run/agent-home"  # where a spawned process finds the files that it was given


class WorkspaceError(SteerbotError):
    """A file, command or checkpoint of a workspace could not be had."""


class FileTooLargeError(WorkspaceError):
    def __init__(self, path: str, size: int) -> None:
        super().__init__(f"{path} is too large ({size:,} bytes).")
        self.size = size


class NotAPatternError(WorkspaceError):
    """It is no regular expression."""


class BinaryFileError(WorkspaceError):
    def __init__(self, path: str, size: int) -> None:
        super().__init__(f"{path} is binary ({size:,} bytes).")
        self.size = size


class Unavailable(WorkspaceError):
    """The cluster or the database cannot do it now, and may later."""


class SandboxLost(WorkspaceError):
    """It stopped answering during a call, whose outcome is unknown."""


class FilesLost(WorkspaceError):
    """The call did not begin, since it was planned on files that have turned out to be lost."""


class NoSandbox(SetupError):
    """None can be started, so the call did not begin, and no later one of the run would."""


def branch_of(workspace_name: str) -> str:
    return f"steerbot/{workspace_name.removeprefix('steerbot-')}"


def name_for(text: str) -> str:
    """Short, and fit for a folder or a label."""
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def check_command(command: str) -> None:
    if len(command.encode(errors="replace")) > MAX_COMMAND_BYTES:
        raise WorkspaceError(f"A command may be {MAX_COMMAND_BYTES:,} bytes long. Write a script, and run that.")
    if "\0" in command:
        raise WorkspaceError("A command cannot hold a null character. Write it as an escape, such as printf '\\0'.")


@dataclass(frozen=True, slots=True)
class Placement:
    """For a pod. What is left empty comes from the bot's settings."""

    image: str = ""
    runtime_class: str = ""
    node_selector: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class WorkspaceSpec:
    """What the operator asks a workspace to be."""

    project: str = field(default="", repr=False)  # a git path or URL, which may hold a token
    setup: str = ""
    credentials: Mapping[str, str] = field(default_factory=dict, repr=False)  # only for `outside` commands
    git_name: str = "steerbot"
    git_email: str = "steerbot@localhost"
    in_place: Path | None = None  # work in this folder, not in one of the thread's own
    protected: tuple[Path, ...] = ()  # visible, read-only
    hidden: tuple[Path, ...] = ()  # unreadable
    name: str = ""  # the sandbox's stable name, if not derived from the thread
    setup_credentials: Mapping[str, str] = field(default_factory=dict, repr=False)
    skill_folders: tuple[Path, ...] = ()  # the operator's, which it can read
    logins: tuple[GitLogin, ...] = ()  # for the bot's own git
    setup_gateway: Gateway | None = field(default=None, compare=False, repr=False)
    placement: Placement = field(default_factory=Placement)
    has_agent: bool = False  # whether `spawn` will be used


@dataclass(frozen=True, slots=True)
class Confinement:
    """The limits that can change during a run."""

    protected: tuple[str, ...] = ()  # from the workspace's root
    hosts: tuple[str, ...] | None = None  # in place of the bot's own allowed hosts


@dataclass(frozen=True, slots=True)
class CommandResult:
    exit_code: int
    output: str
    timed_out: bool = False
    refused_hosts: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Changes:
    summary: str = ""
    diff: str = ""


@dataclass(frozen=True, slots=True)
class Skill:
    name: str
    description: str
    path: str  # of its SKILL.md


@dataclass(frozen=True, slots=True)
class PageRequest:
    first_line: int  # counted from 1
    max_lines: int
    max_chars: int
    max_file_bytes: int
    margin: int = 0  # characters to allow beside each line


@dataclass(frozen=True, slots=True)
class FilePage:
    """Whole lines of a text file, or the start of one line that is longer than a page. Secrets are masked."""

    text: str
    line_count: int
    file_size: int
    has_more: bool = False
    cut_line_length: int | None = None  # the whole length of the line, if it is cut


@dataclass(frozen=True, slots=True)
class FileQuery:
    """Which files to list or search, and when to stop. What git ignores is left out unless `path` is in it."""

    path: str  # a folder, or one file
    glob: str  # for a file's name or path; if empty, every file matches
    max_results: int
    max_seconds: float
    include_ignored: bool = False  # and caches, but never `.git`
    context_lines: int = 0  # around a match


@dataclass(frozen=True, slots=True)
class MatchingLine:
    path: str
    number: int
    text: str  # of a long line, only the part around its first match
    is_context: bool = False


@dataclass(frozen=True, slots=True)
class OversizedFile:
    """A file that was too large to search."""

    path: str


@dataclass(frozen=True, slots=True)
class Found(Generic[T]):
    results: Sequence[T]
    has_more: bool = False
    timed_out: bool = False
    skipped: Sequence[str] = ()  # folders, each with its slash, and then files


class Process(Protocol):
    """A long-lived program in a workspace."""

    @property
    def stdin(self) -> asyncio.StreamWriter: ...

    @property
    def stdout(self) -> asyncio.StreamReader: ...

    @property
    def stderr(self) -> asyncio.StreamReader: ...

    @property
    def refused_hosts(self) -> Sequence[str]:
        """Grows while it runs."""

    async def wait(self) -> int:
        """Its exit code."""


class Workspace(Protocol):
    """One thread's files and sandbox. Every failure is a `WorkspaceError`, or `NoSandbox`.

    Where it cuts a text, it leaves no part of a secret at the cut. Masking whole secrets is left to the caller.
    """

    spec: WorkspaceSpec
    confined: bool  # whether commands run in a sandbox
    inside: str  # where commands see the files
    location: str  # where a person finds them
    command_timeout: float
    branch: str  # the thread's own
    on_wait: Callable[[str], None]  # hears what it is waiting for, such as a node, and then an empty text

    @property
    def doubt(self) -> str:
        """Why the processes that were last to be killed may still be alive. Empty if they are known to be dead."""

    @property
    def may_have_lost_files(self) -> bool:
        """If not, `loss` need not be asked."""

    async def loss(self) -> Loss | None:
        """It stays the answer, in later processes too, until `forget_loss`."""

    async def forget_loss(self) -> None: ...

    @property
    def hidden(self) -> tuple[str, ...]:
        """The paths that cannot be read."""

    @property
    def submodules(self) -> Sequence[str]:
        """The URLs of the project's, as its default branch has them."""

    @property
    def confinement(self) -> Confinement: ...

    async def confine(self, confinement: Confinement) -> None:
        """Ends the run's sandbox. All that starts afterwards keeps to this, and so do file tools and `restore`."""

    def describe(self) -> str:
        """For the system prompt."""

    async def prepare(self) -> None:
        """All that `describe` and `instructions` need. A project's files come only when something needs them."""

    async def instructions(self) -> str:
        """The project's own notes for agents."""

    async def instructions_near(self, path: str) -> tuple[str, ...]:
        """Those of the folders between the root and a file, masked, each under a heading."""

    async def skills(self) -> list[Skill]:
        """The project's, and then the operator's that have other names."""

    def one_sandbox(self, gateway: Gateway | None = None) -> AbstractAsyncContextManager[None]:
        """For a run. Its ordinary commands share a sandbox, in which nothing is alive once the block ends."""

    def warm_up(self) -> None:
        """Starts the run's sandbox, since a command is on its way."""

    async def end_sandbox(self, *, if_idle: bool = False) -> None:
        """Kills all that is in the run's sandbox; with `if_idle`, only if no command is. The next starts another."""

    async def run(
        self, command: str, *, outside: bool = False, timeout: float | None = None, output: Output | None = None
    ) -> CommandResult:
        """Once cancelled, it ends only when the command's processes are dead, and `output` has what they wrote."""

    async def run_in_background(self, command: str, output: Output) -> CommandResult:
        """As `run`, with no limit on time. The result has what was not read from `output` meanwhile."""

    def spawn(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        hosts: Sequence[str] = (),
        seed: Path | None = None,
        gateway: Gateway | None = None,
    ) -> AbstractAsyncContextManager[Process]:
        """A process with a lasting home that commands cannot see. The operator's folder `seed` shows at `SEED`."""

    async def shell(self) -> int:
        """An interactive shell on the caller's terminal."""

    async def reap(self) -> None:
        """Kills whatever an earlier process left running here."""

    async def inspect_push(self, url: str, push: Push) -> list[RefReport]:
        """What it would do to the repository at `url`. Nothing that a command can change has a say in that."""

    async def checkpoint(self, label: str) -> None:
        """Once cancelled, it ends only when it has stopped writing and given its space back.

        Raises `SetupError` if the files cannot be had at all, since no approval would make up for that.
        """

    async def has_checkpoint(self, label: str) -> bool: ...

    async def restore(self, label: str, *, backup: str) -> Restored:
        """Checkpoints the present as `backup` first, as far as it can."""

    async def changes(self) -> Changes:
        """What differs from the first checkpoint, among all that an `outside` command can see."""

    async def exists(self, path: str) -> bool:
        """False too for a path that is hidden or leads outside."""

    async def size(self, path: str) -> int:
        """A regular file's size in bytes."""

    async def read(self, path: str, limit: int) -> bytes:
        """A file's first `limit` bytes as they are, even if they end inside a secret."""

    async def read_page(self, path: str, request: PageRequest, mask: Mask) -> FilePage:
        """Raises `FileTooLargeError` or `BinaryFileError` for a file that cannot be read as text."""

    async def list_files(self, query: FileQuery) -> Found[str]:
        """Paths relative to the workspace."""

    async def search(
        self, query: FileQuery, pattern: str, *, ignore_case: bool, mask: Mask
    ) -> Found[MatchingLine | OversizedFile]:
        """The regular expression meets only masked text, so that it cannot spell out a secret."""

    async def write(self, path: str, data: bytes) -> None:
        """The whole file is written, or none of it."""

    async def edit(self, path: str, change: Callable[[bytes], bytes], limit: int) -> None:
        """Replaces a file whole or not at all, one edit at a time. Raises `FileTooLargeError` past `limit` bytes."""

    async def rewrite(self, path: str, change: Callable[[bytes], bytes]) -> None:
        """Changes a file that a person may be saving at the same moment, without losing what they save."""

    async def save(self, name: str, data: bytes | BinaryIO) -> str:
        """Keeps an attachment, and returns its path. A file is copied from its start, in pieces."""

    async def save_output(self, name: str, data: bytes) -> str:
        """Keeps a long output until later ones need its room, and returns its path."""


class Workspaces(Protocol):
    finding: str  # which sandbox is in use, in a sentence
    remedy: str  # for one that confines nothing, if any is known
    reach_services: bool  # whether commands can be given a `Gateway`
    room: Slots  # for the commands and external agents that run at once

    def get(self, thread_key: str, spec: WorkspaceSpec) -> Workspace:
        """Does no I/O."""

    async def remove(self, key: str) -> None:
        """By its thread's key or, if it was given a name, by that."""

    async def fold(self, key: str) -> None:
        """Gives up an idle thread's files that are still its project's. They come back when they are needed."""

    async def remove_unused_projects(self) -> None: ...

    def vouch(self, platform: str, seconds: float) -> None:
        """The commands of that platform's threads may live for this much longer. With no call, they have no limit."""

    async def close(self) -> None: ...
