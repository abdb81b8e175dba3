"""What the bot and a pod's keeper must agree on: where things lie in a pod, and the values that pass between them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

from bot.workspace.base import Skill
from bot.workspace.layout import Layout, ProjectLayout

VERSION = 1  # of this file and of the keeper's calls
SILENCE_SECONDS = 10  # after which each side gives the other up, and the keeper kills all commands

PYTHON = "/opt/steerbot/bin/python"  # in the image of manifests/Dockerfile
DATA = Path("/data")  # the keeper sees the pod's whole volume here; other containers see only parts
THREAD = Layout(DATA, "thread")
PROJECT = ProjectLayout(DATA, "project")
ENTRANCE = DATA / "keeper.socket"
GUARDED_MARK = DATA / "guarded"  # until it exists, a pod with protected paths starts no other container
OUTSIDE_TMP = DATA / "outside-tmp"
SKILLS = DATA / "skills"
AGENT_SEED = DATA / "seed"
USHER = Path("/run/steerbot")  # where each of the other containers sees its folder of `ushers`
OUTSIDE = "outside"  # the name of an approved command's way out

Role: TypeAlias = Literal["commands", "outside", "agent"]  # each has a container
Guard: TypeAlias = tuple[str, bool]  # a path in the workspace that is mounted on itself, and whether it is writable
Files: TypeAlias = list[tuple[str, bool, bytes]]  # each one's path, whether it is executable, and its content


def usher_folder(role: Role) -> Path:
    return DATA / "ushers" / role


@dataclass(frozen=True, slots=True)
class Opening:
    """All that a keeper learns of its thread. It has no secret."""

    name: str
    project: str
    git_name: str
    git_email: str
    is_confined: bool
    memory_mb: int
    disk_mb: int
    processes: int
    skills: Files


@dataclass(frozen=True, slots=True)
class Way:
    """A process's way to the bot's proxy, by the name under which the bot has granted it."""

    name: str
    serves_project: bool = False
    holds_requests: bool = False  # so the bot says when a command's time is up


@dataclass(frozen=True, slots=True)
class Door:
    """How a process finds the proxy."""

    variables: Mapping[str, str]
    ports: tuple[int, ...]  # on loopback, besides the proxy's own
    trusted: bytes


@dataclass(frozen=True, slots=True)
class Note:
    """Kept with each save, so that a run can begin without a pod."""

    at: float
    instructions: str = ""
    skills: tuple[Skill, ...] = ()
    facts: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Inspection:
    pod_address: str
    node_address: str
    name_server: str  # empty if it has none
    api_service: tuple[str, int]
    rights: list[str]  # that a confined command must not have
