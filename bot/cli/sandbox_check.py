"""What `steerbot doctor` finds out about the sandbox."""

from bot.chat.platform import Check
from bot.config.settings import Settings
from bot.workspace.manager import LocalWorkspaces


async def check_sandbox(settings: Settings) -> list[Check]:
    workspaces = await LocalWorkspaces.open(settings)
    await workspaces.close()
    sandbox = workspaces.sandbox
    fix = "Install bubblewrap, Podman or Docker. To approve every command instead, set STEERBOT_SANDBOX=none."
    return [Check("Sandbox", sandbox.finding, "" if sandbox.confined or settings.sandbox == "none" else fix)]
