"""Puts tasks in the order written, except that each comes after those that it needs."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush
from typing import Any

from bot.cli.roles.document import Document, Place
from bot.core.text import brief

_DEPENDENCIES: Place = ("dependencies",)


@dataclass(frozen=True, slots=True)
class Task:
    place: Place
    role: str
    name: str
    text: str
    tools: tuple[str, ...] = ()  # besides its role's
    output_file: str = ""
    context: tuple[str, ...] | None = None  # whose results it is given; None for all earlier ones
    depends_on: tuple[str, ...] = ()
    round: int = 0  # among those of the same full name

    @property
    def full_name(self) -> str:
        return f"{self.role}.{self.name}"

    @property
    def title(self) -> str:
        return f"{self.full_name} ({self.round})" if self.round else self.full_name


def in_order(document: Document, tasks: list[Task], dependencies: Any) -> list[Task]:
    """In the tasks that it returns, `context` has titles."""
    named = _indexes_by_name(tasks)

    def find(names: tuple[str, ...], place: Place) -> list[int]:
        for name in names:
            if name not in named:
                raise document.mistake(place, f"names {brief(name)!r}, which is no task or role of this file")
        return list(dict.fromkeys(index for name in dict.fromkeys(names) for index in named[name]))

    graph: TopologicalSorter[int] = TopologicalSorter()
    resolved = []
    for index, task in enumerate(tasks):
        given = [other for other in find(task.context or (), (*task.place, "context")) if other != index]
        graph.add(index, *given, *find(task.depends_on, (*task.place, "depends_on")))
        titles = None if task.context is None else tuple(tasks[other].title for other in given)
        resolved.append(replace(task, context=titles))
    for later, earlier in dict.fromkeys(_pairs(document, dependencies)):
        for index in find((later,), _DEPENDENCIES):
            graph.add(index, *find(earlier, _DEPENDENCIES))
    try:
        graph.prepare()
    except CycleError as error:
        circle = [tasks[index] for index in error.args[1]]
        titles_in_circle = brief(" before ".join(task.title for task in circle), 400)
        raise document.mistake(circle[0].place, f"waits for itself: {titles_in_circle}. Remove one of these") from None
    return [resolved[index] for index in _earliest_first(graph)]


def _indexes_by_name(tasks: list[Task]) -> dict[str, list[int]]:
    """A role's name stands for all its tasks, unless a task has that name."""
    by_role = defaultdict(list)
    by_task = defaultdict(list)
    for index, task in enumerate(tasks):
        by_role[task.role].append(index)
        by_task[task.name].append(index)
        by_task[task.full_name].append(index)
    return {**by_role, **by_task}


def _earliest_first(graph: TopologicalSorter[int]) -> Iterator[int]:
    ready: list[int] = []
    while graph.is_active():
        for index in graph.get_ready():
            heappush(ready, index)
        index = heappop(ready)
        yield index
        graph.done(index)


def _pairs(document: Document, dependencies: Any) -> Iterator[tuple[str, tuple[str, ...]]]:
    """A name and those that it comes after, from each of the forms that people write."""
    previous: tuple[str, ...] = ()
    for item in dependencies if isinstance(dependencies, list | tuple) else [dependencies]:
        if isinstance(item, str):  # a plain list is an order
            yield item, previous
            previous = (item,)
            continue
        match item:
            case {"task": later, "depends_on": earlier}:
                pairs = [(later, earlier)]
            case dict():
                pairs = list(item.items())
            case _:
                pairs = [(None, item)]
        for later, earlier in pairs:
            names = earlier if isinstance(earlier, list) else [earlier]
            if not all(isinstance(name, str) for name in (later, *names)):
                raise document.mistake(_DEPENDENCIES, "must be a list of lines such as `- write: [research]`")
            yield later, tuple(names)
