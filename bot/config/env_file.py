"""The syntax of `.env`. A bad line is named by its number, and a change leaves every other line as it was."""

import io
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

# Not part of python-dotenv's public interface, which skips a bad line with a warning and gives neither line numbers
# nor the original text. So this is its only import, and pyproject.toml bounds the version.
from dotenv.parser import Binding, parse_stream

from bot.core.errors import SetupError

_NAME = re.compile(r"[\w.-]+")
_NEEDS_NO_QUOTES = re.compile(r"[\w.,:/+=*@-]*")
_CURLY_QUOTES = tuple("“”‘’")


@dataclass(frozen=True, slots=True)
class EnvEntry:
    """An assignment or a comment."""

    name: str  # in upper case; empty for a comment
    value: str = field(repr=False)
    text: str = field(repr=False)  # as written, with the blank lines above it


def parse_env(text: str, path: Path) -> list[EnvEntry]:
    entries = []
    for binding in parse_stream(io.StringIO(text)):
        written = binding.original.string
        if _is_malformed(binding):
            line = binding.original.line + _leading_space(written).count("\n")
            raise SetupError(f"{path}, line {line}: expected NAME=value in UTF-8, with any quotes straight and closed.")
        name = binding.key or ""
        value = binding.value or ""
        entries.append(EnvEntry(name=name.upper(), value=value.strip(), text=written))
    return entries


def env_values(entries: Iterable[EnvEntry]) -> dict[str, str]:
    """An empty value is unset, and of the others the last one counts."""
    return {entry.name: entry.value for entry in entries if entry.value}


def with_values(entries: Iterable[EnvEntry], values: Mapping[str, str]) -> str:
    """The file's text, with each of `values` in the place of its old line, or else at the end."""
    lines = {name: f"{name}={_quoted(value)}\n" for name, value in values.items()}
    to_append = dict(lines)
    text = ""
    for entry in entries:
        if entry.name in lines:
            text += _leading_space(entry.text) + lines[entry.name]
            to_append.pop(entry.name, None)
        else:
            text += entry.text
    if text and not text.endswith("\n"):
        text += "\n"
    return text + "".join(to_append.values())


def _is_malformed(binding: Binding) -> bool:
    if binding.error or "\0" in binding.original.string:
        return True
    if binding.key is None:
        return False
    if binding.value is None:  # a word with no equals sign
        return True
    return not _NAME.fullmatch(binding.key) or binding.value.startswith(_CURLY_QUOTES)


def _leading_space(text: str) -> str:
    return text.removesuffix(text.lstrip())


def _quoted(value: str) -> str:
    if _NEEDS_NO_QUOTES.fullmatch(value):
        return value
    escaped = value.replace("\\", "\\\\").replace("'", "\\'")
    return f"'{escaped}'"
