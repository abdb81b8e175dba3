"""What a roles file means: its roles, and their tasks in the order in which they run."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

from bot.cli.roles.document import Document, Place
from bot.cli.roles.keys import RoleKeys, StepKeys, TaskKeys, read_keys
from bot.cli.roles.ordering import Task, in_order
from bot.cli.roles.placeholders import Placeholders, has_placeholder
from bot.cli.roles.tool_names import TOOLSETS
from bot.core.text import brief

MAX_TASKS = 500


@dataclass(frozen=True, slots=True)
class FileRole:
    place: Place
    instructions: str
    tools: tuple[str, ...]  # as the file names them
    model: str
    message_steering: bool


class RolesFile:
    """Raises `SetupError`, with the line, for any mistake."""

    def __init__(self, path: Path) -> None:
        self.document = Document(path)
        self._keys, self.ignored = read_keys(self.document)
        keys = self._keys
        if keys.process.lower() not in ("sequential", "workflow"):
            raise self.document.mistake(("process",), "must be sequential: no manager chooses among the roles")
        self._topic = keys.input or keys.topic
        topics = {"input": self._topic, "topic": keys.topic or keys.input} if self._topic else {}
        self._placeholders = Placeholders(self.document, topics | keys.variables)
        self._written = self._roles_by_name()
        self.roles = {name: self._role(name, *written) for name, written in self._written.items()}
        tasks = list(islice(self._tasks(), MAX_TASKS + 1))
        if len(tasks) > MAX_TASKS:
            raise self.document.mistake((), f"has over {MAX_TASKS} tasks. Split it")
        self.tasks = in_order(self.document, _with_own_titles(tasks), keys.dependencies)

    def _roles_by_name(self) -> dict[str, tuple[Place, RoleKeys]]:
        if self._keys.roles and self._keys.agents:
            raise self.document.mistake(("agents",), "is another word for roles. Use one of the two")
        heading = "agents" if self._keys.agents else "roles"
        found: dict[str, tuple[Place, RoleKeys]] = {}
        for key, role in (self._keys.agents or self._keys.roles).items():
            name = _name(key, role.name or role.role, "role")
            if name in found:
                raise self.document.mistake((heading, key), "has the name of an earlier one. Rename it")
            found[name] = (heading, key), role
        if not found:
            raise self.document.mistake(("roles",), "is missing")
        return found

    def _role(self, name: str, place: Place, role: RoleKeys) -> FileRole:
        parts = {
            "Your role": role.role or name,
            "Your goal": role.goal,
            "Your background": role.backstory,
            "Your instructions": role.instructions,
        }
        instructions = "\n".join(f"{label}: {text}" for label, text in parts.items() if text)
        tools = [*role.tools, *(["delegate"] if role.allow_delegation else [])]
        for toolset in role.toolsets:
            if toolset not in TOOLSETS:
                raise self.document.mistake((*place, "toolsets"), f"must be among {', '.join(TOOLSETS)}")
            tools += TOOLSETS[toolset]
        return FileRole(
            place=place,
            instructions=self._placeholders.fill(instructions, place),
            tools=tuple(tools),
            model=role.llm.model or role.model or self._keys.model,
            message_steering=role.message_steering,
        )

    def _tasks(self) -> Iterator[Task]:
        keys = self._keys
        assigns_work = bool(keys.steps or keys.tasks or keys.task)
        if keys.steps and any(role.tasks for _, role in self._written.values()):
            raise self.document.mistake(("steps",), "cannot be ordered among the roles' own tasks. Use one of the two")
        for name, (place, role) in self._written.items():
            if role.tasks or not assigns_work:
                yield from self._tasks_of(name, place, role)
        for key, task in keys.tasks.items():
            place = ("tasks", key)
            yield self._task(place, self._role_named(task.agent, place), _name(key, task.name, "task"), task)
        if keys.task:
            yield self._task(("task",), next(iter(self.roles)), "task", TaskKeys(description=keys.task))
        yield from self._steps()

    def _tasks_of(self, name: str, place: Place, role: RoleKeys) -> Iterator[Task]:
        """The role's `context` is for each of its tasks that has none, and its `output_file` for the last."""
        tasks = role.tasks or {"task": self._implied_task(place, role)}
        last = list(tasks)[-1]
        for key, task in tasks.items():
            context = role.context if task.context is None else task.context
            output_file = task.output_file or (role.output_file if key == last else "")
            whole = task.model_copy(update={"context": context, "output_file": output_file})
            yield self._task((*place, "tasks", key), name, _name(key, task.name, "task"), whole)

    def _implied_task(self, place: Place, role: RoleKeys) -> TaskKeys:
        """As in PraisonAI, a role without tasks does what its instructions say."""
        text = (role.instructions or role.backstory).strip()
        if not text:
            raise self.document.mistake((*place, "tasks"), "is missing")
        return TaskKeys(description=f"{text}\n\nTopic: {{input}}" if self._topic else text)

    def _steps(self) -> Iterator[Task]:
        earlier: list[Task] = []
        for index, step in enumerate(self._keys.steps):
            before = tuple(dict.fromkeys(task.full_name for task in earlier))
            for task in self._step(("steps", index), step, step.name or f"step{index + 1}"):
                # Tasks that would run side by side do not see one another's results.
                is_one_of_many = bool(step.parallel or step.loop)
                yield replace(task, context=before) if is_one_of_many and task.context is None else task
                earlier.append(task)

    def _step(self, place: Place, step: StepKeys, name: str) -> Iterator[Task]:
        if step.parallel and step.loop:
            raise self.document.mistake((*place, "loop"), "belongs to one agent's step. Move it under `parallel`")
        if step.parallel:
            for index, branch in enumerate(step.parallel):
                yield from self._step((*place, "parallel", index), branch, branch.name or name)
            return
        if not step.agent:
            raise self.document.mistake((*place, "agent"), "is missing")
        role = self._role_named(step.agent, place)
        if step.loop is None:
            yield self._task(place, role, name, step)
            return
        items = self._placeholders.values.get(step.loop.over)
        if not isinstance(items, list) or not items:
            raise self.document.mistake((*place, "loop", "over"), "must name a list under `variables`")
        if len(items) > 1 and step.output_file and not has_placeholder(step.output_file, step.loop.var_name):
            remedy = f"Put {{{step.loop.var_name}}} in its name"
            raise self.document.mistake((*place, "output_file"), f"would be overwritten by each round. {remedy}")
        for item in items:
            yield self._task(place, role, name, step, {step.loop.var_name: item})

    def _task(
        self, place: Place, role: str, name: str, keys: TaskKeys | StepKeys, more: Mapping[str, Any] | None = None
    ) -> Task:
        text = keys.action or keys.description if isinstance(keys, StepKeys) else keys.description
        if not text:
            raise self.document.mistake((*place, "action"), "is missing")
        if keys.expected_output:
            text += f"\n\nExpected output: {keys.expected_output}"
        output_file = self._placeholders.fill(keys.output_file, place, more)
        path = PurePosixPath(output_file)
        if path.is_absolute() or ".." in path.parts or output_file.startswith("~") or output_file.endswith("/"):
            raise self.document.mistake((*place, "output_file"), "must name a file within the workspace, as out/a.md")
        text = self._placeholders.fill(text, place, more)
        if output_file:
            text += f"\n\nYour answer will be saved as {output_file}, so give only what that file should hold."
        return Task(place, role, name, text, keys.tools, output_file, keys.context, keys.depends_on)

    def _role_named(self, name: str, place: Place) -> str:
        if name not in self.roles:
            raise self.document.mistake((*place, "agent"), f"must be one of {brief(', '.join(self.roles), 400)}")
        return name


def _name(key: str | int, own_name: str, kind: str) -> str:
    """One in a list has only its index for a key."""
    return key if isinstance(key, str) else own_name or f"{kind}{key + 1}"


def _with_own_titles(tasks: list[Task]) -> list[Task]:
    """Numbers those that would share a title, as the rounds of a loop do."""
    totals = Counter(task.title for task in tasks)
    so_far: Counter[str] = Counter()
    numbered = []
    for task in tasks:
        so_far[task.title] += 1
        numbered.append(replace(task, round=so_far[task.title]) if totals[task.title] > 1 else task)
    return numbered
