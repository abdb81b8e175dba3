"""`steerbot chat`."""

from bot.app.configuration import Configuration
from bot.app.host import Host
from bot.cli.terminal import Terminal
from bot.cli.workplace import Workplace
from bot.core.inputs import TERMINAL
from bot.core.spec import RunSpec


async def chat(configuration: Configuration, *, here: bool | None = None, continues: bool = False) -> int:
    is_open_question = here is None and not continues
    place = await Workplace.offered(configuration) if is_open_question else Workplace.chosen(configuration, here)
    async with Host.open(configuration, place.program) as host:
        if continues:
            place, ref = await place.latest_thread(host, here)
            attaching = Terminal.reopen(host, ref, stays=True)
        else:
            attaching = place.terminal(host, TERMINAL, stays=True)
        async with attaching as terminal:
            terminal.console.show(place.describe(configuration))
            if continues:
                terminal.show_last_answer()
            return await _converse(host, terminal)


async def _converse(host: Host, terminal: Terminal) -> int:
    console = terminal.console
    async with terminal.running():
        if console.interactive:
            console.show(f"steerbot on {host.configuration.agent_or_model(TERMINAL)}. {host.workspaces.finding}")
            console.show("Type a task, and type again while it runs to steer it. /help lists the commands.")
        await host.resolver.check(TERMINAL, RunSpec())
        await terminal.input_ended.wait()
        code = await terminal.finish()
    terminal.show_where_files_are()
    return code
