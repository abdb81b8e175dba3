"""Reads `tasks.json`. A mistake in it is named with its place."""

import json
from dataclasses import dataclass
from typing import Any

from bot.core.errors import SetupError
from bot.core.masking import Mask
from bot.core.text import brief, visible

TASKS = ".agent/tasks.json"
_EXAMPLE = '{"id": "TASK-1", "title": "Add a health check", "passes": false}'
_FINISHED = ("done", "complete", "completed")  # as the "status" of a task that has no "passes"


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    title: str
    passes: bool

    def __str__(self) -> str:
        return f"{self.id} {self.title}".strip()


def parse_tasks(data: bytes, mask: Mask = str) -> list[Task]:
    listed = _load(data)
    if isinstance(listed, dict):
        listed = listed.get("tasks")
    if not isinstance(listed, list):
        raise _broken("top level", f"expected a list, such as [{_EXAMPLE}]")
    tasks: dict[str, Task] = {}
    for number, fields in enumerate(listed, 1):
        task = _task(number, fields, mask)
        if task.id in tasks:
            raise _broken(f"task {number}", f"an earlier task has the id {task.id}")
        tasks[task.id] = task
    return list(tasks.values())


def _load(data: bytes) -> Any:
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        fault = f"this is not JSON ({error.msg}), which has no comments, fences or comma before a closing bracket"
        raise _broken(f"line {error.lineno}, column {error.colno}", fault) from None
    except UnicodeDecodeError as error:
        raise _broken(f"byte {error.start}", "this is not UTF-8") from None
    except (ValueError, RecursionError):
        raise _broken("top level", "it is nested too deeply, or holds an enormous number") from None


def _task(number: int, fields: Any, mask: Mask) -> Task:
    has_id = isinstance(fields, dict) and type(fields.get("id")) in (str, int) and str(fields["id"]).strip()
    if not has_id:
        raise _broken(f"task {number}", f'expected an object with an "id", such as {_EXAMPLE}')
    written_title = fields.get("title") or fields.get("name") or ""
    id, title = (visible(brief(mask(str(text)))) for text in (fields["id"], written_title))
    passes = fields.get("passes")
    if passes is None and isinstance(fields.get("status"), str):
        passes = fields["status"].lower() in _FINISHED
    if not isinstance(passes, bool):
        raise _broken(f"task {number} ({id})", '"passes" must be true or false, without quotes')
    return Task(id, title, passes)


def _broken(place: str, fault: str) -> SetupError:
    return SetupError(f"{TASKS}, {place}: {fault}. The file is untouched; correct it and start the loop again.")
