"""Reads a YAML file. Every value is text as written, and has its line."""

from pathlib import Path
from typing import Any, TypeAlias

import yaml

from bot.config.settings import MAX_SETTINGS_BYTES, read_text
from bot.core.errors import SetupError
from bot.core.text import brief

Place: TypeAlias = tuple[str | int, ...]  # the keys and indexes that lead to a value
MAX_EXPANDED = 10 * MAX_SETTINGS_BYTES  # characters, with each alias written out
_MAX_DEPTH = 20
_NODE_COST = 25  # characters, so that a flood of empty values counts too
_MERGE_KEY = "<<"


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._chars_left = MAX_EXPANDED
        self._lines: dict[Place, int] = {(): 1}
        try:
            root = _read_yaml(path)
            self.data = (self._to_data(root, place=()) if root else None) or {}
        except RecursionError:
            raise SetupError(f"{path} is nested more than {_MAX_DEPTH} deep. Is it the right file?") from None

    def mistake(self, place: Place, problem: str) -> SetupError:
        subject = brief(".".join(map(str, place)), 120) or "the file"
        return SetupError(f"{self.at(place)}: {subject} {problem}.")

    def at(self, place: Place) -> str:
        """The file and line of a value, or of the nearest key above it."""
        while place not in self._lines:
            place = place[:-1]
        return f"{self.path}, line {self._lines[place]}"

    def _to_data(self, node: yaml.Node, place: Place) -> Any:
        self._chars_left -= _NODE_COST + len(node.value)
        if self._chars_left < 0 or len(place) > _MAX_DEPTH:
            raise SetupError(f"{self.at(place)}: this is too large or too deep once aliases are written out.")
        if isinstance(node, yaml.ScalarNode):
            if node.tag.startswith(("!", "tag:yaml.org,2002:python")):
                raise SetupError(f"{self.at(place)}: YAML takes a leading ! for a tag. Put the text in quotes.")
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return self._to_list(node, place)
        return self._to_table(node, place)

    def _to_list(self, node: yaml.Node, place: Place) -> list[Any]:
        items: list[Any] = []
        for child in node.value:
            here = (*place, len(items))
            self._lines[here] = child.start_mark.line + 1
            if (item := self._to_data(child, here)) not in (None, ""):
                items.append(item)
        return items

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
        keys_name_roles_or_tasks = len(place) % 2 == 1 and place[-1] in ("roles", "agents", "tasks")
        if keys_name_roles_or_tasks:
            return {name: {} if value is None else value for name, value in table.items()}
        return {name: value for name, value in table.items() if value is not None}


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


def _describe_syntax_error(path: Path, error: yaml.MarkedYAMLError) -> str:
    place = str(path)
    if error.problem_mark:
        place += f", line {error.problem_mark.line + 1}, column {error.problem_mark.column + 1}"
    context = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
    remedy = "Remove any ``` lines" if "`" in str(error.problem) else "Indent with spaces"
    return f"{place}: {error.problem}{context}. {remedy}, and put text that has a colon or a symbol in quotes."
