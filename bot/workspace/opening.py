"""Opens the workspaces that the settings ask for."""

from bot.config.settings import Settings
from bot.core.masking import Mask
from bot.core.shelf import Shelf
from bot.workspace.base import Workspaces
from bot.workspace.manager import LocalWorkspaces


async def open_workspaces(settings: Settings, mask: Mask, shelf: Shelf) -> Workspaces:
    return await LocalWorkspaces.open(settings, mask)
