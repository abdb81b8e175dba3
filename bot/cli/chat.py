"""`steerbot chat`."""

import asyncio

from bot.app.assembly import Assembly
from bot.cli.terminal import Terminal, open_terminal


async def chat(assembly: Assembly) -> int:
    async with assembly.engine() as engine, open_terminal(engine, leftovers="resume", stays=True) as terminal:
        if terminal.console.interactive:
            terminal.console.show(f"steerbot on {assembly.model_name('terminal')}. {engine.workspaces.sandbox.finding}")
            terminal.console.show("Type a task, and type again while it runs to steer it. /help lists the commands.")
        await assembly.check_models()
        await asyncio.wait([terminal.reading])
        return await finish(terminal)


async def finish(terminal: Terminal) -> int:
    code = await terminal.finish()
    state, engine = terminal.thread.state, terminal.link.engine
    if any(point.checkpointed for point in state.undo_points):
        workspace = engine.workspaces.get(state.ref.key, engine.profile_for(state.ref).workspace)
        terminal.console.show(f"The files are in {workspace.root}")
    return code
