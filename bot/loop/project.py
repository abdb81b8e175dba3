"""The files under `.agent/`, through the confined workspace. All calls block, and none rewrites `tasks.json`."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass

from bot.core.errors import SetupError
from bot.core.text import brief, visible
from bot.workspace.base import WorkspaceError
from bot.workspace.folder import Folder

PROMPT, STEERING, TASKS = ".agent/PROMPT.md", ".agent/STEERING.md", ".agent/tasks.json"
LOG, HISTORY = ".agent/logs/LOG.md", ".agent/history"
MAX_TEXT_BYTES = 200_000
MAX_DATA_BYTES = 20_000_000
_EXAMPLE = '{"id": "TASK-1", "title": "Add a health check", "passes": false}'


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    title: str
    passes: bool

    def __str__(self) -> str:
        return f"{self.id} {self.title}".strip()


def exists(folder: Folder, path: str) -> bool:
    with suppress(WorkspaceError), folder.locate(path) as (parent, name, _):
        return bool(os.lstat(name, dir_fd=parent))
    return False


def check_layout(folder: Folder) -> None:
    for path in (PROMPT, TASKS):
        if not exists(folder, path):
            raise SetupError(f"There is no {path} in {folder.inside}. `steerbot loop --init` makes one.")
    if not exists(folder, ".git"):
        raise SetupError(f"{folder.inside} is not the top of a git repository. Run `git init` there first.")


def check(folder: Folder) -> None:
    """Raises `SetupError` unless a loop can start here."""
    check_layout(folder)
    read_text(folder, PROMPT)
    read_tasks(folder)


def _read(folder: Folder, path: str, limit: int) -> bytes:
    if len(data := folder.read(path, limit + 1)) > limit:
        raise SetupError(f"{path} is over {limit:,} bytes. Shorten it.")
    return data


def decode(data: bytes, path: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SetupError(f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8.") from None


def read_text(folder: Folder, path: str) -> str:
    return decode(_read(folder, path, MAX_TEXT_BYTES), path)


def read_tasks(folder: Folder) -> list[Task]:
    try:
        listed = json.loads(_read(folder, TASKS, MAX_DATA_BYTES))
    except json.JSONDecodeError as error:
        fault = f"this is not JSON ({error.msg}), which has no comments, fences or comma before a closing bracket"
        raise _broken(f"line {error.lineno}, column {error.colno}", fault) from None
    except UnicodeDecodeError as error:
        raise _broken(f"byte {error.start}", "this is not UTF-8") from None
    except (ValueError, RecursionError):
        raise _broken("top level", "it is nested too deeply, or holds an enormous number") from None
    if not isinstance(listed, list):
        raise _broken("top level", f"expected a list, such as [{_EXAMPLE}]")
    tasks: dict[str, Task] = {}
    for number, fields in enumerate(listed, 1):
        if not isinstance(fields, dict) or type(fields.get("id")) not in (str, int) or not str(fields["id"]).strip():
            raise _broken(f"task {number}", f'expected an object with an "id", such as {_EXAMPLE}')
        id, passes = visible(brief(str(fields["id"]))), fields.get("passes")
        if id in tasks:
            raise _broken(f"task {number}", f"an earlier task has the id {id}")
        if not isinstance(passes, bool):
            raise _broken(f"task {number} ({id})", '"passes" must be true or false, without quotes')
        tasks[id] = Task(id, visible(brief(str(fields.get("title") or ""))), passes)
    return list(tasks.values())


def _broken(place: str, fault: str) -> SetupError:
    return SetupError(f"{TASKS}, {place}: {fault}. The file is untouched; correct it and start the loop again.")


def _log(folder: Folder) -> bytes:
    return _read(folder, LOG, MAX_DATA_BYTES) if exists(folder, LOG) else b""


def log_digest(folder: Folder) -> str:
    return hashlib.sha256(_log(folder)).hexdigest()[:16]


def add_to_log(folder: Folder, entry: str) -> None:
    """Newest first: under the rule that ends the heading, if there is one."""
    head, rule, older = _log(folder).partition(b"\n---\n")
    if not rule or b"\n## " in b"\n" + head:
        head, rule, older = b"", b"", head + rule + older
    folder.write(LOG, (head + rule + f"\n{entry}\n".encode() + older).lstrip(b"\n"))


def add_missing(folder: Folder, files: dict[str, str]) -> list[str]:
    """Returns the paths that it wrote."""
    missing = [path for path in files if not exists(folder, path)]
    for path in missing:
        folder.write(path, files[path].encode())
    return missing
