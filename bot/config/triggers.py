"""The `[triggers.NAME]` tables of `steerbot.toml`."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from bot.config.fields import Section, UserIds
from bot.core.errors import SetupError
from bot.core.times import Timing, checked_cron, checked_moment, checked_zone

MAX_TASK_CHARS = 8_000
_SHORTEST_SECRET = 16
_PLACE = re.compile(r"(?:([a-z]+)\s*:\s*)?(?:<#)?([A-Z0-9]+)(?:\|[^<>]*)?>?", re.IGNORECASE)


def _name(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,50}", value):
        raise ValueError("expected a name of at most 50 letters, digits, - and _")
    return value


def _place(value: object) -> str:
    """A channel's id says which platform it is on, since only Discord's are numbers."""
    match = _PLACE.fullmatch(str(value).strip())
    if not match or not any(map(str.isdigit, match[2])):
        raise ValueError('expected a channel\'s id, not its name, as "slack:C0123ABCD" or "discord:1234567890"')
    channel = match[2].upper()
    platform = (match[1] or ("discord" if channel.isdecimal() else "slack")).lower()
    if platform == "slack" and channel[0] in "DUW":
        raise ValueError("expected a channel, not a DM. For a schedule in a DM, ask the bot there")
    return f"{platform}:{channel}"


def _ids(value: object) -> object:
    """Discord's ids are often typed as numbers."""
    if isinstance(value, list):
        return [str(item) for item in value]
    return str(value) if isinstance(value, int) else value


def _upper(ids: tuple[str, ...]) -> tuple[str, ...]:
    if not all(id.isalnum() and any(map(str.isdigit, id)) for id in ids):
        raise ValueError("expected an id such as U0123ABCD, not a name")
    return tuple(id.upper() for id in ids)


def _pattern(value: str) -> str:
    try:
        re.compile(value)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"expected a regular expression ({error})") from None
    return value


TriggerName = Annotated[str, AfterValidator(_name)]
Cron = Annotated[str, AfterValidator(checked_cron)]
Moment = Annotated[str, BeforeValidator(checked_moment)]
Zone = Annotated[str, AfterValidator(checked_zone)]
Task = Annotated[str, AfterValidator(str.strip), Field(max_length=MAX_TASK_CHARS)]
Iterations = Annotated[int, Field(ge=0, le=99_999, strict=True)]
_Ids = Annotated[UserIds, BeforeValidator(_ids), AfterValidator(_upper)]


class TriggerEntry(Section):
    channel: Annotated[str, BeforeValidator(_place)]
    owner: _Ids
    task: Task = ""
    loop: Iterations = 0
    quiet: bool = False

    cron: Cron = ""
    at: Moment = ""
    timezone: Zone = "UTC"
    from_bot: _Ids = ()
    secret: str = ""

    match: Annotated[str, AfterValidator(_pattern)] = ""
    key: str = ""
    max_threads: Annotated[int, Field(ge=1, le=1_000)] = 5

    @property
    def platform(self) -> str:
        return self.channel.partition(":")[0]

    @property
    def timing(self) -> Timing | None:
        return Timing(self.cron, self.at, self.timezone) if self.cron or self.at else None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if len(self.owner) != 1:
            raise ValueError("expected one person's id as owner")
        if sum(map(bool, (self.cron, self.at, self.from_bot, self.secret))) != 1:
            raise ValueError("expected exactly one of cron, at, from_bot and secret")
        if bool(self.task) == bool(self.loop):
            raise ValueError("expected a task, or else loop with a number of iterations")
        if self.loop and not self.timing:
            raise ValueError("expected cron or at with loop, since no bot or webhook may start a loop")
        if self.quiet and (self.loop or self.from_bot):
            raise ValueError("expected no quiet with loop or from_bot, whose threads always show")
        if self.match and self.timing:
            raise ValueError("expected from_bot or secret with match")
        if self.key and not self.secret:
            raise ValueError("expected secret with key, which names a field of a webhook's JSON")
        return self


def checked_secret(secret: str, place: str) -> str:
    """Once its variable is filled in."""
    if len(secret.strip()) < _SHORTEST_SECRET:
        raise SetupError(
            f"{place}: expected at least {_SHORTEST_SECRET} characters. "
            'Put the output of `openssl rand -hex 24` in .env, and name it here, as in "${HOOK_SECRET}".'
        )
    return secret.strip()
