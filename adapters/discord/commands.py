"""Registers every command of the bot as a slash command, and its entry in a message's menu."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import discord
from discord import app_commands

from adapters.discord.client import Client
from bot.core.commands import COMMANDS, SHORTCUT_NAME

_Declared: TypeAlias = app_commands.Command[Any, ..., None] | app_commands.ContextMenu


class SlashCommands(app_commands.CommandTree[Client]):
    def __init__(self, client: Client) -> None:
        super().__init__(client)
        self._declared: list[_Declared] = [*map(_declare, COMMANDS), _declare_menu_entry()]
        for command in self._declared:
            self.add_command(command)

    async def interaction_check(self, interaction: discord.Interaction[Client], /) -> bool:
        """The tree runs no command: the gateway takes each one, in order with its thread's other events."""
        return False

    async def register(self) -> None:
        """Changes nothing if Discord has the same commands already, since it allows few changes a day."""
        wanted = {_outline(command) for command in self._declared}
        async with self.client.calling():
            registered = {_outline(command) for command in await self.fetch_commands()}
            if registered != wanted:
                await self.sync()


def _declare(name: str) -> app_commands.Command[Any, ..., None]:
    """discord.py reads a command's options from the signature of its callback. These are never called."""
    spec = COMMANDS[name]

    async def without_text(interaction: discord.Interaction) -> None: ...

    @app_commands.describe(text=spec.placeholder)
    async def with_optional_text(interaction: discord.Interaction, text: str = "") -> None: ...

    @app_commands.describe(text=spec.placeholder)
    async def with_required_text(interaction: discord.Interaction, text: str) -> None: ...

    callbacks: dict[str, Any] = {"none": without_text, "optional": with_optional_text, "required": with_required_text}
    return app_commands.Command(name=name, description=spec.summary, callback=callbacks[spec.text])


def _declare_menu_entry() -> app_commands.ContextMenu:
    async def on_message(interaction: discord.Interaction, message: discord.Message) -> None: ...

    return app_commands.ContextMenu(name=SHORTCUT_NAME, callback=on_message)


@dataclass(frozen=True, slots=True)
class _Outline:
    """What people see of a command or an option."""

    name: str
    description: str
    required: bool = False
    options: tuple["_Outline", ...] = ()


def _outline(command: _Declared | app_commands.AppCommand) -> _Outline:
    if isinstance(command, app_commands.ContextMenu):
        return _Outline(command.name, description="")
    options = command.options if isinstance(command, app_commands.AppCommand) else command.parameters
    outlines = [_Outline(each.name, each.description, required=getattr(each, "required", False)) for each in options]
    return _Outline(command.name, command.description, options=tuple(outlines))
