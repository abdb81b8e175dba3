"""What `steerbot doctor` finds out about the sandbox."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from bot.chat.platform import Check
from bot.config.settings import Settings
from bot.store.opening import open_journal
from bot.workspace import handover
from bot.workspace.base import Workspaces
from bot.workspace.manager import LocalWorkspaces
from bot.workspace.opening import open_workspaces


@asynccontextmanager
async def trial_workspaces(settings: Settings) -> AsyncIterator[Workspaces]:
    """They leave nothing in the data folder or the database."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        settings = settings.model_copy(update={"data_dir": Path(folder)})
        async with open_journal(settings, temporary=True) as journal:
            workspaces = await open_workspaces(settings, str, journal.shelf)
            try:
                yield workspaces
            finally:
                await workspaces.close()


async def check_sandbox(settings: Settings) -> list[Check]:
    if settings.sandbox == "kubernetes":
        async with trial_workspaces(settings) as pods:
            return [Check("Sandbox", pods.finding.removesuffix(f" {pods.remedy}"), pods.remedy)]
    workspaces = await LocalWorkspaces.open(settings)
    await workspaces.close()
    sandbox = workspaces.sandbox
    fix = ""
    if not sandbox.confined and settings.sandbox != "none":
        remedy = workspaces.remedy or "Install bubblewrap, Podman or Docker."
        fix = f"{remedy}\nTo approve every command instead, set STEERBOT_SANDBOX=none."
    checks = [Check("Sandbox", sandbox.finding, fix)]
    if sandbox.confined and settings.allowed_hosts and not handover.is_available():
        finding = "commands can reach them only on a Linux host"
        checks.append(Check("Allowed hosts", finding, "Run the bot on Linux, or unset STEERBOT_ALLOWED_HOSTS."))
    return checks
