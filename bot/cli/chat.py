"""`steerbot chat` and `steerbot run`."""

import asyncio

from bot.assembly import Assembly
from bot.cli.terminal import Terminal, open_terminal
from bot.core.errors import SetupError


async def chat(assembly: Assembly) -> int:
    async with assembly.engine() as engine, open_terminal(engine, resume=True) as terminal:
        if terminal.console.interactive:
            terminal.console.show(f"steerbot on {assembly.model_name('terminal')}. {engine.workspaces.sandbox.finding}")
            terminal.console.show("Type a task, and type again while it runs to steer it. /help lists the commands.")
        await assembly.check_models()
        await asyncio.wait([terminal.reading])
        return await _finish(terminal)


async def run(assembly: Assembly, task: str) -> int:
    if not task.strip():
        raise SetupError('The task is empty. Give one, as in: steerbot run "find the largest file"')
    assembly.require_model()
    async with assembly.engine() as engine:
        await assembly.check_models()
        async with open_terminal(engine, resume=False, task=task) as terminal:
            return await _finish(terminal)


async def _finish(terminal: Terminal) -> int:
    code = await terminal.finish()
    state, engine = terminal.thread.state, terminal.link.engine
    if any(point.checkpointed for point in state.undo_points):
        workspace = engine.workspaces.get(state.ref.key, engine.profile_for(state.ref).workspace)
        terminal.console.show(f"The files are in {workspace.root}")
    return code
