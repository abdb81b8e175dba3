"""Reads a roles file. Every value is text as written, and every mistake is reported with its line."""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import yaml
from pydantic import Field, StringConstraints, ValidationError

from bot.config.file import Section
from bot.config.settings import MAX_SETTINGS_BYTES, Listed, read_text
from bot.core.errors import SetupError
from bot.core.text import brief

Place: TypeAlias = tuple[str | int, ...]
_MAX_DEPTH = 20
_MAX_EXPANDED = 10 * MAX_SETTINGS_BYTES  # characters, with each alias written out
_NODE_COST = 25
_EXPECTED = {
    "missing": "is missing",
    "string_type": "must be text. Put it in quotes",
    "string_too_short": "is empty",
    "too_short": "is empty",
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
    "tuple_type": "must be a list of names",
}


class Task(Section):
    description: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    expected_output: str = ""


class Role(Section):
    role: str = ""
    goal: str = ""
    backstory: str = ""
    llm: str = ""
    tools: Annotated[tuple[str, ...], Listed] = ()
    message_steering: bool = True
    tasks: dict[str, Task] = Field(min_length=1)


class Roles(Section):
    framework: str = ""  # accepted so that existing files load
    roles: dict[str, Role] = Field(min_length=1)


class RolesFile:
    def __init__(self, path: Path) -> None:
        self._path, self._budget = path, _MAX_EXPANDED
        self._lines: dict[Place, int] = {(): 1}
        text = read_text(path)
        if text is None:
            raise SetupError(f"There is no file {path.absolute()}. Check its name and the folder that you are in.")
        try:
            node = yaml.compose(text.replace("\xa0", " "), yaml.SafeLoader)  # as pasted from a web page
            self.roles = Roles.model_validate((node and self._plain(node, ())) or {}).roles
        except yaml.MarkedYAMLError as error:
            raise SetupError(_syntax(path, error)) from None
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise SetupError(f"{path}, line {line}: there is a control character. Remove it.") from None
        except RecursionError:
            raise SetupError(f"{path} is nested more than {_MAX_DEPTH} deep. Is it the right file?") from None
        except ValidationError as error:
            raise SetupError("\n".join(self._mistake(it["loc"], it["type"]) for it in error.errors()[:10])) from None

    def at(self, place: Place) -> str:
        while place not in self._lines:
            place = place[:-1]
        return f"{self._path}, line {self._lines[place]}"

    def _plain(self, node: yaml.Node, place: Place) -> Any:
        self._budget -= _NODE_COST + len(node.value)
        if self._budget < 0 or len(place) > _MAX_DEPTH:
            raise SetupError(f"{self.at(place)}: this is too large or too deep once aliases are written out.")
        if isinstance(node, yaml.ScalarNode):
            if node.tag.startswith(("!", "tag:yaml.org,2002:python")):
                raise SetupError(f"{self.at(place)}: YAML takes a leading ! for a tag. Put the text in quotes.")
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            items = (self._plain(item, (*place, index)) for index, item in enumerate(node.value))
            return [item for item in items if item not in (None, "")]
        table: dict[str, Any] = {}
        for key, value in node.value:
            name = key.value if isinstance(key, yaml.ScalarNode) else "?"
            self._lines[here := (*place, name)] = key.start_mark.line + 1
            if name in table:
                raise SetupError(f"{self.at(here)}: {brief(name)} is given twice. Rename or remove one.")
            table[name] = self._plain(value, place if name == "<<" else here)
        if isinstance(table.get("<<"), dict):
            table = table.pop("<<") | table
        # A key with no value counts as absent, except that a role or task must not vanish.
        keys_are_names = len(place) % 2 == 1
        return {key: {} if it is None else it for key, it in table.items() if it is not None or keys_are_names}

    def _mistake(self, place: Place, kind: str) -> str:
        problem = _EXPECTED.get(kind, "must have `key: value` lines indented under it")
        if kind == "extra_forbidden":
            keys = list((Roles, Role, Task)[len(place) // 2].model_fields)
            near = get_close_matches(str(place[-1]).lower()[:100], keys, n=1)
            problem = f"is not a key here. Use {near[0] if near else ', '.join(keys)}, or check the indentation"
        return f"{self.at(place)}: {brief('.'.join(map(str, place)), 120) or 'the file'} {problem}."


def _syntax(path: Path, error: yaml.MarkedYAMLError) -> str:
    mark, began = error.problem_mark, error.context_mark
    place = f"{path}, line {mark.line + 1}, column {mark.column + 1}" if mark else str(path)
    context = f" ({error.context}, from line {began.line + 1})" if began else ""
    remedy = "Remove any ``` lines" if "`" in str(error.problem) else "Indent with spaces"
    return f"{place}: {error.problem}{context}. {remedy}, and put text that has a colon or a symbol in quotes."
