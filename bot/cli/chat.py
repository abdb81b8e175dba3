"""`steerbot chat`."""

from bot.app.configuration import Configuration
from bot.app.host import Host
from bot.cli.terminal import Terminal, numbered
from bot.core.inputs import TERMINAL
from bot.core.spec import RunSpec


async def chat(configuration: Configuration) -> int:
    async with Host.open(configuration) as host, Terminal.attach(host, numbered(TERMINAL), stays=True) as terminal:
        console = terminal.console
        async with terminal.running():
            if console.interactive:
                console.show(f"steerbot on {configuration.agent_or_model(TERMINAL)}. {host.workspaces.finding}")
                console.show("Type a task, and type again while it runs to steer it. /help lists the commands.")
            await host.resolver.check(TERMINAL, RunSpec())
            await terminal.input_ended.wait()
            code = await terminal.finish()
        terminal.show_where_files_are()
        return code
