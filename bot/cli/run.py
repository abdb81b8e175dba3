"""`steerbot run`."""

from bot.assembly import Assembly
from bot.cli.chat import finish
from bot.cli.terminal import open_terminal
from bot.core.errors import SetupError


async def run(assembly: Assembly, task: str, *, steering: bool) -> int:
    if not task.strip():
        raise SetupError('The task is empty. Give one, as in: steerbot run "find the largest file"')
    assembly.require_model()
    async with assembly.engine() as engine:
        await assembly.check_models()
        async with open_terminal(engine, resume=False, task=task) as terminal:
            return await finish(terminal)
