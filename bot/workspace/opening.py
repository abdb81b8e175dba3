"""Opens the workspaces that the settings ask for. What a pod needs is imported only if pods are used."""

import asyncio
from importlib import import_module
from importlib.util import find_spec

from bot.config.settings import Settings
from bot.core.errors import MissingExtra
from bot.core.masking import Mask
from bot.core.shelf import Shelf
from bot.workspace.base import Workspaces
from bot.workspace.manager import LocalWorkspaces


async def open_workspaces(settings: Settings, mask: Mask, shelf: Shelf) -> Workspaces:
    if settings.sandbox != "kubernetes":
        return await LocalWorkspaces.open(settings, mask)
    if not (find_spec("kubernetes_asyncio") and find_spec("msgpack")):
        raise MissingExtra("STEERBOT_SANDBOX=kubernetes", "kubernetes")
    await asyncio.to_thread(import_module, "bot.workspace.kubernetes.manager")  # the client is slow to load
    from bot.workspace.kubernetes.manager import PodWorkspaces

    return await PodWorkspaces.open(settings, mask, shelf)
