"""What a process is given in a pod. Its mounts came with its container, so this only chooses the container."""

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path

from bot.core.masking import Mask
from bot.workspace import networking, project
from bot.workspace.base import INSIDE, WorkspaceError, WorkspaceSpec
from bot.workspace.kubernetes.contract import OUTSIDE_TMP, THREAD, USHER, Role, usher_folder
from bot.workspace.kubernetes.keeper.doors import Doors
from bot.workspace.kubernetes.keeper.guarding import Guarding
from bot.workspace.kubernetes.keeper.relays import RelayedGateway
from bot.workspace.kubernetes.keeper.siblings import Sibling
from bot.workspace.launcher import Launcher
from bot.workspace.rights import Rights, Setup
from bot.workspace.sandbox import Sandbox
from bot.workspace.shelving.holdings import empty_folder

_TRUSTED = "trusted.pem"


class PodLauncher(Launcher):
    def __init__(
        self,
        siblings: Mapping[Role, Sibling],
        spec: WorkspaceSpec,
        *,
        name: str,
        mask: Mask,
        doors: Doors,
        guarding: Guarding,
    ) -> None:
        super().__init__(siblings["commands"], spec, layout=THREAD, name=name, mask=mask)
        self._siblings = siblings
        self._doors = doors
        self._guards = guarding

    def _sandbox_for(self, rights: Rights) -> Sandbox:
        return self._siblings[_role_of(rights)]

    async def _add_credentials(self, setup: Setup, stack: AsyncExitStack) -> None:
        await asyncio.to_thread(empty_folder, OUTSIDE_TMP)
        setup.env |= {**project.with_git_login(self.spec.project, self.spec.credentials), "HOME": "/tmp"}

    async def _add_network(self, setup: Setup, rights: Rights, stack: AsyncExitStack) -> None:
        gateway = rights.gateway
        door = await self._doors.open(gateway.way.name) if isinstance(gateway, RelayedGateway) else None
        if door is None:
            return
        setup.env |= door.variables
        if door.trusted:
            await asyncio.to_thread(networking.put, usher_folder(_role_of(rights)) / _TRUSTED, door.trusted)
            setup.env |= dict.fromkeys(networking.TRUST_VARIABLES, str(USHER / _TRUSTED))

    async def _add_guards(self, setup: Setup, stack: AsyncExitStack, rights: Rights) -> None:
        if not rights.network and self.confinement.protected != self._guards.paths:
            raise WorkspaceError("The protected paths changed while the command was starting. Run it again.")
        _trust_the_workspace(setup.env, self.root)


def _role_of(rights: Rights) -> Role:
    if rights.outside:
        return "outside"
    return "agent" if rights.agent_home else "commands"


def _trust_the_workspace(env: dict[str, str], root: Path) -> None:
    """If the kubelet has made the folder, it is root's, and git would refuse a repository there."""
    if root.stat().st_uid == 0:
        number = int(env.get("GIT_CONFIG_COUNT", 0))
        env[f"GIT_CONFIG_KEY_{number}"] = "safe.directory"
        env[f"GIT_CONFIG_VALUE_{number}"] = INSIDE
        env["GIT_CONFIG_COUNT"] = str(number + 1)
