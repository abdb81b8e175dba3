"""A tour in which only the model is scripted: the engine, tools, sandbox, steering, approval and stop are real."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from bot.app.configuration import NO_MODEL, Configuration
from bot.app.host import Host
from bot.app.resolver import Program
from bot.cli.keyboard import confirm
from bot.cli.terminal import Terminal, numbered
from bot.cli.tour.board import TOKEN_NAME, Board
from bot.cli.tour.guide import Guide
from bot.cli.tour.script import TASK, ScriptedModel, steps_with_board, steps_without_board
from bot.config.file import Config, config_from
from bot.config.settings import load_settings
from bot.core.inputs import TERMINAL
from bot.workspace.base import Workspaces
from bot.workspace.manager import LocalWorkspaces

__all__ = ["ScriptedModel", "offer", "tour"]


async def offer(configuration: Configuration) -> int:
    wants_tour = await confirm(f"{NO_MODEL}\n\nTake a one-minute tour on a scripted model instead?")
    if wants_tour:
        return await tour(configuration)
    print("`steerbot tour` runs the tour at any time.")
    return 1 if wants_tour is None else 0


async def tour(configuration: Configuration) -> int:
    model = ScriptedModel()
    with TemporaryDirectory(prefix="steerbot-tour-") as folder:
        async with (
            Board.open() as board,
            Host.open(
                _for_the_tour(configuration, Path(folder), board),
                Program(make_model=lambda name: model),
                temporary=True,
            ) as host,
            Terminal.attach(host, numbered(TERMINAL)) as terminal,
        ):
            show = terminal.console.show
            show("A tour on a SCRIPTED model. The engine, tools, steering, question, approval and stop are real.")
            model.is_watched = terminal.console.interactive
            if host.workspaces.reach_services:
                model.steps = steps_with_board(_python_of(host.workspaces), board.url)
                show(f"It has started a notice board at {board.url}, and listed it as a service with a made-up token.")
            else:
                model.steps = steps_without_board()
                host.configuration.change_to(Config())
                show("Commands here cannot reach the bot's proxy, so you will approve a command and not a request.")
            async with terminal.running():
                await terminal.console.type(TASK)
                await Guide(terminal, model, board).lead()
                await terminal.finish()
                show(
                    "That was the tour. "
                    "Set a model in .env for real work, and run `steerbot setup` for Slack or Discord."
                )
    return 0


def _for_the_tour(configuration: Configuration, folder: Path, board: Board) -> Configuration:
    """Of the person's settings it keeps only the sandbox."""
    sandbox = configuration.settings.model_dump(include={"sandbox", "sandbox_image"})
    own = {"data_dir": folder, "model": ScriptedModel.name, "shutdown_seconds": 0}
    settings = load_settings({}).model_copy(update=sandbox | own)
    env = {**configuration.env, TOKEN_NAME: board.token}
    return Configuration(settings, config_from(board.listing, settings, env), env)


def _python_of(workspaces: Workspaces) -> str:
    """A machine may lack curl, but a sandbox that reaches the proxy has a Python."""
    if not isinstance(workspaces, LocalWorkspaces):
        return "python3"
    return workspaces.sandbox.python if workspaces.sandbox.confined else sys.executable
