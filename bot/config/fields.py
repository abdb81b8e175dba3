"""The kinds of value that settings take, as people type them, and the words for a value that does not fit."""

import os.path
import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from bot.core.paths import paths_in, workspace_path

_MENTION = re.compile(r"<(?:@[!&]?|!subteam\^)(\w+)(?:\|[^<>]*)?>")
_LIST_ITEM = re.compile(r"""[^\s,;"'\[\]]+""")


def _split_list(value: object) -> object:
    if not isinstance(value, str):
        return value
    return _LIST_ITEM.findall(_MENTION.sub(r" \1 ", value))


def _lower_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _user_id(value: str) -> str:
    if not re.fullmatch(r"\*|[^@#<>*“”‘’][^<>]*", value):
        raise ValueError("expected ids separated by commas, or *; a name such as @dana is not an id")
    return value


def _host(value: str) -> str:
    if "/" in value:
        raise ValueError("expected host names such as docs.python.org, without https:// or a path")
    if value == "*":
        raise ValueError("expected host names or presets such as pypi; * cannot open every host")
    return value.lower()


def _split_paths(value: object) -> object:
    return paths_in(value) if isinstance(value, str) else value


def _url(value: str) -> str:
    if value and not re.fullmatch(r"https?://[^\s/]\S*", value, re.IGNORECASE):
        raise ValueError("expected a URL that starts with http:// or https://")
    return value


def _split_labels(value: object) -> object:
    if not isinstance(value, str):
        return value
    pairs = [item.partition("=") for item in _LIST_ITEM.findall(re.sub(r"\s*=\s*", "=", value))]
    if not all(name and sign for name, sign, _ in pairs):
        raise ValueError("expected labels such as pool=builds, separated by commas")
    return {name: label for name, _, label in pairs}


def _expand_home(value: str) -> str:
    # `Path.expanduser` raises for an unknown user, and would drop one of a URL's two slashes.
    return os.path.expanduser(value)  # noqa: PTH111


AnyCase = BeforeValidator(_lower_case)
Listed = BeforeValidator(_split_list)

Count = Annotated[int, Field(ge=1, le=10**9)]
Cores = Annotated[float, Field(ge=0.001, le=1024)]
ZeroIsOff = Annotated[float, Field(ge=0, le=10**9)]
Seconds = Annotated[float, Field(gt=0, le=365 * 86_400)]
Url = Annotated[str, AfterValidator(_url)]
Project = Annotated[str, AfterValidator(_expand_home)]  # a path or a URL
LocalPath = Annotated[Path, AfterValidator(lambda path: Path(_expand_home(str(path))))]
UserIds = Annotated[tuple[Annotated[str, AfterValidator(_user_id)], ...], Listed]
Hosts = Annotated[tuple[Annotated[str, AfterValidator(_host)], ...], Listed]
WorkspacePaths = Annotated[tuple[Annotated[str, AfterValidator(workspace_path)], ...], BeforeValidator(_split_paths)]
Labels = Annotated[dict[str, str], BeforeValidator(_split_labels)]
Effort = Annotated[Literal["", "none", "minimal", "low", "medium", "high", "xhigh", "max"], AnyCase]


class Section(BaseModel):
    """A table of `steerbot.toml`."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
        defer_build=True,  # most are only ever checked as part of the whole file
    )


def suggest(wrong: str, names: Iterable[str], env_prefix: str = "") -> str:
    """Points to the name that was probably meant. With `env_prefix`, it is spelled as a variable."""
    (nearest,) = get_close_matches(wrong.lower()[:100], list(names), n=1, cutoff=0)
    if env_prefix:
        nearest = env_prefix + nearest.upper()
    return f"The nearest is {nearest}; docs/settings.md lists all."


def expectation(message: str) -> str:
    """Pydantic's message, in the terms of someone who edits a settings file."""
    message = message.removeprefix("Value error, ")
    message = message.partition(", unable to ")[0]
    message = message.replace("Input should be", "expected")
    message = message.replace("valid tuple", "list in [brackets]")
    message = message.replace("a valid integer", "a whole number")
    return re.sub(r"valid dictionary.*", "table", message)
