"""What `steerbot doctor` finds out about the sandbox."""

from bot.chat.platform import Check
from bot.config.settings import Settings
from bot.workspace import handover
from bot.workspace.manager import LocalWorkspaces


async def check_sandbox(settings: Settings) -> list[Check]:
    workspaces = await LocalWorkspaces.open(settings)
    await workspaces.close()
    sandbox = workspaces.sandbox
    fix = ""
    if not sandbox.confined and settings.sandbox != "none":
        remedy = sandbox.remedy or "Install bubblewrap, Podman or Docker."
        fix = f"{remedy}\nTo approve every command instead, set STEERBOT_SANDBOX=none."
    checks = [Check("Sandbox", sandbox.finding, fix)]
    if sandbox.confined and settings.allowed_hosts and not handover.is_available():
        finding = "commands can reach them only on a Linux host"
        checks.append(Check("Allowed hosts", finding, "Run the bot on Linux, or unset STEERBOT_ALLOWED_HOSTS."))
    return checks
