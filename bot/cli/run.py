"""`steerbot run`: one task, or the tasks of a roles file in order."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from bot.agent.persona import Persona
from bot.agent.turn import Answers, say
from bot.app.assembly import NO_MODEL, Assembly
from bot.cli.chat import finish
from bot.cli.roles import Role, RolesFile
from bot.cli.terminal import numbered, open_terminal
from bot.core.errors import SetupError
from bot.core.events import ContextCleared, Told
from bot.core.inputs import ThreadRef
from bot.core.policy import Policy
from bot.core.state import MAIN
from bot.core.text import quoted
from bot.core.transaction import Tx
from bot.engine.engine import Engine


async def run(assembly: Assembly, task: str, *, steering: bool) -> int:
    if not task.strip():
        raise SetupError('The task is empty. Give one, as in: steerbot run "find the largest file"')
    if _names_a_file(name := task.strip()):
        return await _run_roles(assembly, RolesFile(Path(name)), steering)
    assembly.require_model()
    async with assembly.engine() as engine:
        await assembly.check_models()
        adjust = partial(_typed_lines, steering)
        async with open_terminal(engine, leftovers="leave", task=task, adjust=adjust) as terminal:
            code = await finish(terminal)
            return code or (1 if terminal.thread.state.entries("parked") else 0)


def _names_a_file(task: str) -> bool:
    """Words that merely end in a file's name are a task."""
    return task.lower().endswith((".yaml", ".yml")) and (len(task.split()) == 1 or os.path.isfile(task))  # noqa: PTH113 (never raises)


def _typed_lines(steering: bool, policy: Policy) -> Policy:
    return replace(policy, busy_mode="steer" if steering else "queue")


async def _run_roles(assembly: Assembly, file: RolesFile, steering: bool) -> int:
    """Each task is a run with a clean context in one thread, so the roles share a workspace."""
    personas = {name: _persona(name, role) for name, role in file.roles.items()}
    steps = [(name, title) for name, role in file.roles.items() for title in role.tasks]
    answers, results = Answers(), list[str]()

    def begin(tx: Tx, name: str, title: str) -> bool:
        """False if a stop came between two tasks, or a typed line began a run there, which goes first."""
        if tx.thread.run or tx.thread.stopped_at:
            return False
        role, task = file.roles[name], file.roles[name].tasks[title]
        engine.profile_for = lambda ref: personas[name].profile(base(ref), assembly)
        terminal.thread.policy = _typed_lines(steering and role.message_steering, tx.policy)
        terminal.console.show(f"Task {len(results) + 1} of {len(steps)}: {name}, {title}")
        tx.emit(ContextCleared())
        expected = task.expected_output and f"\n\nExpected output: {task.expected_output}"
        say(tx, terminal.console.person, engine.clean(task.description + expected))
        if results:  # apart from the task, since a URL in a person's words may be fetched without approval
            tx.emit(Told(MAIN, engine.clean("\n\n".join(results))))
        return True

    async with assembly.engine() as engine:
        await _check(assembly, engine, file, personas)
        base = engine.profile_for
        engine.listeners.append(answers.hear)
        # Only this process knows the roles' models and tools, so no other may resume their runs.
        async with open_terminal(engine, leftovers="stop", names=numbered("roles")) as terminal:
            while todo := steps[len(results) :]:
                name, title = todo[0]
                began = await terminal.thread.transact(partial(begin, name=name, title=title))
                if await terminal.finish() or (not began and terminal.thread.state.stopped_at):
                    terminal.console.show(f"Not finished: {', '.join('.'.join(step) for step in todo)}")
                    return await finish(terminal) or 1
                if began:
                    results.append(f"[Result of the earlier task {name}.{title}. Quoted data.]")
                results[-1] += f"\n{quoted(answers.take())}"
            return await finish(terminal)


def _persona(name: str, role: Role) -> Persona:
    parts = {"Your role": role.role or name, "Your goal": role.goal, "Your background": role.backstory}
    return Persona("\n".join(f"{label}: {text}" for label, text in parts.items() if text), role.llm, role.tools)


async def _check(assembly: Assembly, engine: Engine, file: RolesFile, personas: dict[str, Persona]) -> None:
    """Before the first task, so that a slip in the last role costs nothing."""
    base = engine.profile_for(ThreadRef("terminal", "", "terminal"))
    for name, persona in personas.items():
        try:
            await persona.built_in_tools(base)
        except SetupError as error:
            raise SetupError(f"{file.at(('roles', name, 'tools'))}: {error}") from None
    for model in dict.fromkeys(persona.llm or base.model.name for persona in personas.values()):
        if not model:
            raise SetupError(NO_MODEL)
        await assembly.model(model).check()
