"""Finds skills in the open format: a folder whose `SKILL.md` opens with a name and a description. All calls block."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from bot.core.masking import Mask
from bot.core.text import brief
from bot.workspace.base import Skill, WorkspaceError
from bot.workspace.encodings import form_of_start
from bot.workspace.folder import AS_FOLDER, Folder

PROJECT_FOLDERS = (".agents/skills", ".claude/skills", ".agent/skills")
SHOWN_AT = "/skills"  # where a sandbox has the operator's
MAX_SKILLS = 200
_FILE_NAMES = ("SKILL.md", "skill.md")
_MAX_DEPTH = 3  # collections group their skills in folders
_MAX_FOLDERS = 1_000
_HEAD_BYTES = 2**16
_MAX_DESCRIPTION_CHARS = 1_024
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_FIELD = re.compile(r"^([\w-]+):[ \t]*(.*(?:\n[ \t]+.*)*)", re.MULTILINE)


def project_skill_files(files: Folder) -> list[str]:
    found: list[str] = []
    waiting = [(folder, 0) for folder in PROJECT_FOLDERS]
    for folder, depth in waiting:
        names = _names_in(files, folder)
        if name := next((each for each in _FILE_NAMES if each in names), None):
            found.append(f"{folder}/{name}")
        elif depth < _MAX_DEPTH and len(waiting) < _MAX_FOLDERS:
            waiting += [(f"{folder}/{each}", depth + 1) for each in names[:_MAX_FOLDERS] if not each.startswith(".")]
    return found[:MAX_SKILLS]


def project_skills(files: Folder, mask: Mask) -> list[Skill]:
    return [skill for path in project_skill_files(files) if (skill := read_skill(files, path, path, mask))]


def in_facts(facts: Mapping[str, Any]) -> tuple[Skill, ...]:
    """Those of a project's edition."""
    return tuple(Skill(**skill) for skill in facts.get("skills", ()))


def operators_skill_folders(folders: Iterable[Path]) -> dict[str, Path]:
    """Each skill's own folder, by its name. People often link them in from elsewhere, so links are followed."""
    found: dict[str, Path] = {}
    for folder in folders:
        for skill in _skill_folders_in(folder, _MAX_DEPTH):
            found.setdefault(skill.name, skill.resolve())
    return dict(list(found.items())[:MAX_SKILLS])


def operators_skills(folders: Iterable[Folder], mask: Mask) -> list[Skill]:
    named = ((folder, name) for folder in folders for name in _FILE_NAMES)
    return [skill for folder, name in named if (skill := read_skill(folder, name, f"{folder.inside}/{name}", mask))]


def first_of_each_name(found: Iterable[Skill]) -> list[Skill]:
    by_name: dict[str, Skill] = {}
    for skill in found:
        by_name.setdefault(skill.name, skill)
    return list(by_name.values())


def read_skill(files: Folder, path: str, shown_as: str, mask: Mask) -> Skill | None:
    """None if it cannot be read, or is not for the model to choose."""
    try:
        head = files.read(path, _HEAD_BYTES)
    except WorkspaceError:
        return None
    text = mask(form_of_start(head, is_whole=len(head) < _HEAD_BYTES).show(head))
    text = "\n".join(text.splitlines())
    front = _FRONT_MATTER.match(text)
    fields = _fields(front[1]) if front else {}
    if fields.get("disable-model-invocation", "").lower() == "true":
        return None
    body = text[front.end() if front else 0 :].lstrip("# \n")
    return Skill(
        name=brief(fields.get("name") or shown_as.split("/")[-2], 64),
        description=brief(fields.get("description") or body.partition("\n")[0], _MAX_DESCRIPTION_CHARS),
        path=shown_as,
    )


def _fields(front_matter: str) -> dict[str, str]:
    """Many skills are not quite YAML, most often for a colon in their description."""
    import yaml

    with suppress(yaml.YAMLError, RecursionError):
        fields = yaml.load(front_matter, yaml.BaseLoader)  # which makes only texts, lists and tables
        if isinstance(fields, dict):
            return {name: value for name, value in fields.items() if isinstance(value, str)}
    return {name: value.strip().strip("\"'") for name, value in _FIELD.findall(front_matter)}


def _names_in(files: Folder, path: str) -> list[str]:
    with suppress(WorkspaceError), files.locate(path) as (parent, name, _):
        descriptor = os.open(name, AS_FOLDER, dir_fd=parent)
        try:
            return sorted(os.listdir(descriptor))  # noqa: PTH208
        finally:
            os.close(descriptor)
    return []


def _skill_folders_in(folder: Path, depth: int) -> Iterator[Path]:
    with suppress(OSError):
        if any((folder / name).is_file() for name in _FILE_NAMES):
            yield folder
        elif depth:
            for child in sorted(folder.iterdir()):
                if child.is_dir() and not child.name.startswith("."):
                    yield from _skill_folders_in(child, depth - 1)
