"""How `steerbot loop --notify` speaks to the `steerbot serve` that has its platform: JSON lines on a private socket."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bot.app.configuration import Configuration
from bot.config.settings import PREFIX
from bot.core.errors import SetupError
from bot.core.events import PostQueued, PromptOpened, RunEnded
from bot.core.inputs import Person
from bot.core.spec import RunSpec

FOLDERS = "loop folders"  # the scope of the journal's entries that name the folders which were handed over
STOP = b"stop\n"
MAX_LINE_BYTES = 64 * 2**20
_NOT_ABOUT_THE_LOOP = {"data_dir", "log_level", "health_port", "health_host", "webhook_port", "webhook_host"}
_NOT_ABOUT_THE_LOOP |= {"project", "setup", "setup_credentials", "retention_days", "shutdown_seconds", "max_runs"}
_NOT_ABOUT_THE_LOOP |= {"advertise_host", "lease_seconds"}


@dataclass(frozen=True, slots=True)
class Request:
    channel: str
    spec: RunSpec
    settings: dict[str, str]  # as `settings_in` gives them


@dataclass(frozen=True, slots=True)
class Update:
    """One field is set. The last update is `refusal` or `is_over`."""

    post: PostQueued | None = None
    prompt: PromptOpened | None = None
    end: RunEnded | None = None
    refusal: str = ""
    is_taken: bool = False
    is_over: bool = False


def operator_of(configuration: Configuration, channel: str) -> Person:
    """Whom a loop that was started in a terminal counts as started by."""
    allowed = configuration.channel(channel).allowed_users or configuration.settings.allowed_users
    if not allowed:
        raise SetupError("Nobody could reply to the loop. Put your id in STEERBOT_ALLOWED_USERS.")
    return Person(next((id for id in allowed if id != "*"), "operator"), "the terminal")


def settings_in(configuration: Configuration, channel: str, *, only_chosen: bool) -> dict[str, str]:
    """A digest of each setting that bears on a loop in that channel, by the name that its operator knows."""
    settings = configuration.settings.model_dump(exclude_unset=only_chosen, exclude=_NOT_ABOUT_THE_LOOP)
    if "config" in settings:
        settings["config"] = settings["config"].absolute()
    of_channel = configuration.file.channel(channel, configuration.settings)
    keys = of_channel.model_dump(exclude_defaults=only_chosen, exclude=_NOT_ABOUT_THE_LOOP)
    named = {PREFIX + name.upper(): value for name, value in settings.items()} | keys
    return {name: hashlib.sha256(repr(value).encode()).hexdigest() for name, value in named.items()}


@contextmanager
def address(data_dir: Path, platform: str) -> Iterator[str]:
    """In a folder that only the bot's user can enter. It holds for as long as the block lasts."""
    folder = data_dir / "locks"
    name = f"loops-{platform}.socket"
    folder.mkdir(mode=0o700, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    try:
        short_cut = Path(f"/proc/self/fd/{handle}")  # a socket's path may be only about 100 bytes long
        yield str((short_cut if short_cut.exists() else folder) / name)
    finally:
        os.close(handle)
