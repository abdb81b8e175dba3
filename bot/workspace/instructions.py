"""A project's own notes for agents: `AGENTS.md` or else `CLAUDE.md`, at its root and below. All calls block."""

from contextlib import suppress
from pathlib import PurePosixPath

from bot.core.masking import Mask
from bot.workspace import cuts, skills
from bot.workspace.base import WorkspaceError
from bot.workspace.cuts import MAX_SECRET_BYTES
from bot.workspace.encodings import form_of_start
from bot.workspace.folder import Folder

MAX_BYTES = 32_000
MAX_NESTED_BYTES = 8_000
_WIDEST_CHARACTER = 4  # bytes in a file for each that the limits count, which are those of UTF-8
_NAMES = ("AGENTS.md", "CLAUDE.md")
_AT_THE_ROOT = (*_NAMES, ".claude/CLAUDE.md")
_NEAREST = 4  # folders whose notes are given with a file
_NOT_THE_PROJECTS = {"node_modules", "site-packages", ".steerbot"}


def read_instructions(files: Folder, mask: Mask) -> str:
    return next(filter(None, (_read(files, name, MAX_BYTES, mask) for name in _AT_THE_ROOT)), "")


def instructions_near(files: Folder, path: str, mask: Mask) -> tuple[str, ...]:
    """Those of the folders between the root and a file, outermost first, each under a heading."""
    try:
        with files.locate(path) as location:
            folders = PurePosixPath(location.relative).parents[:-1]
    except WorkspaceError:
        return ()
    found = []
    for folder in reversed(folders):
        if folder.name in _NOT_THE_PROJECTS:
            break
        for name in (f"{folder}/{each}" for each in _NAMES):
            if text := _read(files, name, MAX_NESTED_BYTES, mask):
                found.append(f"[The project's notes for work in {folder}/, from {name}:]\n{text}")
                break
    return tuple(found[-_NEAREST:])


def needed_for_a_prompt(files: Folder) -> set[str]:
    """The paths of the root's notes and of skills, with the links that lead to them."""
    needed = set()
    for path in map(PurePosixPath, (*_AT_THE_ROOT, *skills.project_skill_files(files))):
        for step in (path, *path.parents[:-1]):
            with suppress(WorkspaceError), files.locate(str(step.parent)) as above, files.locate(str(step)) as target:
                needed |= {str(PurePosixPath(above.relative, step.name)), target.relative}
    return needed


def _read(files: Folder, path: str, limit: int, mask: Mask) -> str:
    wanted = _WIDEST_CHARACTER * (limit + MAX_SECRET_BYTES)
    try:
        data = files.read(path, wanted)
    except WorkspaceError:
        return ""
    data = form_of_start(data, is_whole=len(data) < wanted).show(data).encode()
    text = mask(cuts.decode_head(data, limit, mask)).strip()
    return f"{text}\n[Cut here. Read {path} for the rest.]" if len(data) > limit else text
