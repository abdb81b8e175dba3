"""Reads a roles file. Every value is text as written, and every mistake is reported with its line."""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import yaml
from pydantic import Field, StringConstraints, ValidationError

from bot.config.fields import Listed, Section
from bot.config.file import MAX_MISTAKES_SHOWN
from bot.config.settings import MAX_SETTINGS_BYTES, read_text
from bot.core.errors import SetupError
from bot.core.text import brief

Place: TypeAlias = tuple[str | int, ...]  # the keys and indexes that lead to a value
_MAX_DEPTH = 20
_MAX_EXPANDED = 10 * MAX_SETTINGS_BYTES  # characters, with each alias written out
_NODE_COST = 25  # characters, so that a flood of empty values counts too
_MERGE_KEY = "<<"
_EXPECTED = {
    "missing": "is missing",
    "string_type": "must be text. Put it in quotes",
    "string_too_short": "is empty",
    "too_short": "is empty",
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
    "tuple_type": "must be a list of names",
}


class TaskSection(Section):
    description: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    expected_output: str = ""


class RoleSection(Section):
    role: str = ""
    goal: str = ""
    backstory: str = ""
    llm: str = ""
    tools: Annotated[tuple[str, ...], Listed] = ()
    message_steering: bool = True
    tasks: dict[str, TaskSection] = Field(min_length=1)


class Roles(Section):
    framework: str = ""  # accepted so that existing files load
    roles: dict[str, RoleSection] = Field(min_length=1)


class RolesFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._chars_left = _MAX_EXPANDED
        self._lines: dict[Place, int] = {(): 1}
        try:
            root = _read_yaml(path)
            data = self._to_data(root, place=()) if root else None
            self.roles = Roles.model_validate(data or {}).roles
        except RecursionError:
            raise SetupError(f"{path} is nested more than {_MAX_DEPTH} deep. Is it the right file?") from None
        except ValidationError as error:
            mistakes = [self._describe(each["loc"], each["type"]) for each in error.errors()[:MAX_MISTAKES_SHOWN]]
            raise SetupError("\n".join(mistakes)) from None

    def at(self, place: Place) -> str:
        """The file and line of a value, or of the nearest key above it."""
        while place not in self._lines:
            place = place[:-1]
        return f"{self._path}, line {self._lines[place]}"

    def _to_data(self, node: yaml.Node, place: Place) -> Any:
        self._chars_left -= _NODE_COST + len(node.value)
        if self._chars_left < 0 or len(place) > _MAX_DEPTH:
            raise SetupError(f"{self.at(place)}: this is too large or too deep once aliases are written out.")
        if isinstance(node, yaml.ScalarNode):
            if node.tag.startswith(("!", "tag:yaml.org,2002:python")):
                raise SetupError(f"{self.at(place)}: YAML takes a leading ! for a tag. Put the text in quotes.")
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            items = [self._to_data(item, (*place, index)) for index, item in enumerate(node.value)]
            return [item for item in items if item not in (None, "")]
        return self._to_table(node, place)

    def _to_table(self, node: yaml.Node, place: Place) -> dict[str, Any]:
        table: dict[str, Any] = {}
        for key, value in node.value:
            name = key.value if isinstance(key, yaml.ScalarNode) else "?"
            here = (*place, name)
            self._lines[here] = key.start_mark.line + 1
            if name in table:
                raise SetupError(f"{self.at(here)}: {brief(name)} is given twice. Rename or remove one.")
            value_place = place if name == _MERGE_KEY else here
            table[name] = self._to_data(value, value_place)
        if isinstance(table.get(_MERGE_KEY), dict):
            table = table.pop(_MERGE_KEY) | table
        # A key with no value counts as absent, except that a role or task must not vanish.
        keys_name_roles_or_tasks = len(place) % 2 == 1
        if keys_name_roles_or_tasks:
            return {name: {} if value is None else value for name, value in table.items()}
        return {name: value for name, value in table.items() if value is not None}

    def _describe(self, place: Place, kind: str) -> str:
        if kind == "extra_forbidden":
            problem = f"is not a key here. Use {_likely_keys(place)}, or check the indentation"
        else:
            problem = _EXPECTED.get(kind, "must have `key: value` lines indented under it")
        subject = brief(".".join(map(str, place)), 120) or "the file"
        return f"{self.at(place)}: {subject} {problem}."


def _read_yaml(path: Path) -> yaml.Node | None:
    """As nodes, which keep each value's spelling and line. None for an empty file."""
    text = read_text(path)
    if text is None:
        raise SetupError(f"There is no file {path.absolute()}. Check its name and the folder that you are in.")
    text = text.replace("\xa0", " ")  # text pasted from a web page is often indented with no-break spaces
    try:
        root: yaml.Node | None = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        raise SetupError(_describe_syntax_error(path, error)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise SetupError(f"{path}, line {line}: there is a control character. Remove it.") from None
    return root


def _likely_keys(place: Place) -> str:
    """The key that was probably meant, or else all that are allowed there."""
    sections_by_depth = (Roles, RoleSection, TaskSection)
    keys = list(sections_by_depth[len(place) // 2].model_fields)
    nearest = get_close_matches(str(place[-1]).lower()[:100], keys, n=1)
    return ", ".join(nearest or keys)


def _describe_syntax_error(path: Path, error: yaml.MarkedYAMLError) -> str:
    place = str(path)
    if error.problem_mark:
        place += f", line {error.problem_mark.line + 1}, column {error.problem_mark.column + 1}"
    context = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
    remedy = "Remove any ``` lines" if "`" in str(error.problem) else "Indent with spaces"
    return f"{place}: {error.problem}{context}. {remedy}, and put text that has a colon or a symbol in quotes."
