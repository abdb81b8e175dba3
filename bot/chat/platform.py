"""What a platform's package publishes under the `steerbot.platforms` entry point."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from bot.chat.adapter import Adapter
from bot.config.platforms import platform_entries


@dataclass(frozen=True, slots=True)
class Check:
    """One line of `steerbot doctor`. It passed if there is no `fix`."""

    subject: str
    finding: str
    fix: str = ""


class Platform(Protocol):
    """Importing one must be quick, so its SDK loads only in `adapter` and `check`.

    `env` is the environment laid over `.env`, with names in upper case.
    """

    title: str
    tokens: Mapping[str, str]  # each setting that `steerbot setup` asks for, and where to find its value
    settings: tuple[str, ...]  # every setting that it reads
    user_id_help: str  # how a person finds their id

    def configured(self, env: Mapping[str, str]) -> bool:
        """Whether any of its tokens is set."""

    def adapter(self, env: Mapping[str, str]) -> Adapter:
        """Raises `SetupError` for a missing or malformed setting."""

    def create_app_help(self) -> str:
        """How to create the app, with the link that does most of it."""

    async def check(self, env: Mapping[str, str]) -> list[Check]:
        """Ask the platform about the tokens and what they may do. Findings include any link needed to finish."""


def installed_platforms() -> dict[str, Platform]:
    return {entry.name: entry.load() for entry in platform_entries()}
