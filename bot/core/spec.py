"""What a run is. It is stored with the run, so that any process can resume it, and it holds no secret."""

import hashlib
import math
import os
import re
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from bot.core.inputs import Person

BusyMode: TypeAlias = Literal["steer", "queue", "interrupt"]
DEFAULT_ITERATIONS = 10
STEERING_FILE = Person(".agent/STEERING.md", "STEERING.md")  # the author of the steer that saving that file makes


@dataclass(frozen=True, slots=True)
class TaskJob:
    """Do what the run's messages ask."""

    name: Literal["task"] = "task"


@dataclass(frozen=True, slots=True)
class UndoJob:
    """Restore the files to before `run`."""

    run: str
    name: Literal["undo"] = "undo"


@dataclass(frozen=True, slots=True)
class Guidance:
    """What someone said in one iteration of a loop, which stands in the later ones."""

    text: str
    author: Person | None = None


@dataclass(frozen=True, slots=True)
class LoopJob:
    """One iteration of a loop. It holds all that the loop knows, so whatever starts the next run carries it on."""

    limit: int = DEFAULT_ITERATIONS
    keep_going: bool = False
    asks: bool = True  # BLOCKED and DECIDE wait for a reply, rather than end the loop

    began: float = 0
    iteration: int = 1
    cost: float = 0  # of earlier iterations
    unpriced: bool = False
    standing: tuple[Guidance, ...] = ()
    parked: dict[str, str] = field(default_factory=dict)  # why each blocked task or steering item is left

    run: str = ""  # the run that the remaining fields describe
    open_at_start: tuple[str, ...] = ()  # ids of tasks
    log_at_start: str = ""  # a digest
    item: str = ""  # the steering item in hand
    copies: int = 0  # of that item in the file
    report: str | None = None  # the answer to the iteration's task

    name: Literal["loop"] = "loop"

    @property
    def last_iteration(self) -> int:
        """Continuing a loop that is used up grants as many iterations again."""
        return math.ceil(self.iteration / self.limit) * self.limit


Job: TypeAlias = TaskJob | UndoJob | LoopJob


@dataclass(frozen=True, slots=True)
class Role:
    """An agent with its own instructions, and only the tools that it was given."""

    instructions: str = ""
    tools: tuple[str, ...] = ()  # names of built-in and MCP tools, or "delegate"
    asks: bool = True  # whether it is offered `decide`
    toolkit: str = ""  # the name under which a program has registered functions of its own


@dataclass(frozen=True, slots=True)
class RunSpec:
    """Whatever is left empty is as the thread's channel has it."""

    job: Job = field(default_factory=TaskJob)
    role: Role | None = None
    model: str = ""
    agent: str = ""  # an external agent's name or command
    agent_arguments: tuple[str, ...] = ()
    folder: str = ""  # a person's own folder to work in, in place of the thread's workspace
    sandbox: str = ""  # the name of a sandbox that outlasts the thread
    busy_mode: BusyMode | None = None
    topic: str = ""  # by which whoever started the run finds it again after a crash


@dataclass(frozen=True, slots=True)
class SequenceTask:
    """One of several tasks that run in order, each in a clean context."""

    title: str
    text: str
    spec: RunSpec
    context: tuple[str, ...] | None = None  # the titles of the tasks whose results it is given; None for all before it
    output_file: str = ""  # where in the workspace its result is saved


def sandbox_name(folder: str) -> str:
    """Of a folder's loop, whose checkpoints are stored under it. It is the loop's topic too."""
    digest = hashlib.sha256(os.fsencode(folder)).hexdigest()[:8]
    words = re.sub(r"[^a-z0-9]+", "-", folder.rpartition("/")[2].lower())[:30].strip("-")
    return f"steerbot-{words or 'loop'}-{digest}"
