"""What a thread asks of its pod: its shape, its files, its set-up, and the limits on its processes."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import TypeVar

from bot.workspace import networking, project, skills
from bot.workspace.base import Confinement, NoSandbox, WorkspaceError, WorkspaceSpec
from bot.workspace.gateway import Gateway
from bot.workspace.kubernetes import manifest, shipping
from bot.workspace.kubernetes.contract import Guard, Opening, Role, Way
from bot.workspace.kubernetes.fingerprints import Fingerprints, spellings_of
from bot.workspace.kubernetes.manifest import Shape
from bot.workspace.kubernetes.pod import Pod
from bot.workspace.kubernetes.processes import Processes
from bot.workspace.kubernetes.site import Site
from bot.workspace.kubernetes.stay import Stay
from bot.workspace.kubernetes.ways import Grant
from bot.workspace.proxy import Reach
from bot.workspace.rights import Rights

T = TypeVar("T")
_ORDINARY = "ordinary"
_SETUP = "set-up"
_DIAL_SECONDS = 0.25  # an address that is open answers far sooner
_POLICY_SECONDS = 10  # some networks apply a policy to a new pod late


class ThreadTenant:
    def __init__(
        self, site: Site, spec: WorkspaceSpec, *, scope: str, platform: str, name: str, on_wait: Callable[[str], None]
    ) -> None:
        self.spec = spec
        self.shape = Shape(
            spec.placement, ("agent", "commands", "outside") if spec.has_agent else ("commands", "outside")
        )
        self.stay = Stay(site, self, scope=scope, platform=platform)
        self.confinement = Confinement()
        self.ordinary = self.grant(Rights())
        self._on_wait = on_wait
        self._site = site
        self._scope = scope
        self._name = name
        self._processes: Processes | None = None
        self._ready: set[Role] = set()
        self._readying = asyncio.Lock()
        self._needed: Sequence[Guard] | None = None  # as a keeper has said
        self._taught: list[str] | None = None  # the secrets whose fingerprints the keeper has
        self._file_calls = 0
        self._is_quiet = asyncio.Event()
        self._is_quiet.set()

    def on_wait(self, activity: str) -> None:
        self._on_wait(activity)

    @property
    def allowed_hosts(self) -> tuple[str, ...]:
        hosts = self.confinement.hosts
        return self._site.settings.allowed_hosts if hosts is None else hosts

    def grant(self, rights: Rights) -> Grant:
        def allowed() -> tuple[str, ...]:
            return networking.hosts_for(rights, self.spec.project, self.allowed_hosts)

        return Grant(allowed, Reach.ALL_BUT_THE_HOST if rights.has_network else Reach.LISTED, rights.gateway)

    async def guards(self) -> Sequence[Guard]:
        if await self._needs_setup():
            return ()  # set-up may be what makes a protected path
        return manifest.guards_for(self.confinement.protected) if self._needed is None else self._needed

    @property
    def has_own_setup(self) -> bool:
        """A project's is run once for all its threads."""
        return bool(self.spec.setup) and not self.spec.project

    async def _needs_setup(self) -> bool:
        return self.has_own_setup and await self._site.depot.note(self._scope) is None

    async def move_in(self, pod: Pod) -> None:
        self._processes = Processes(pod.link)
        self._ready.clear()
        self._taught = None
        self._teach(pod)
        checking = asyncio.create_task(self._check_network(pod))
        try:
            await pod.link.call("open", object, await self._opening())
            await checking
        finally:
            checking.cancel()
        if await self._needs_setup():
            await self.set_up(pod, self.spec)
        pod.link.tell("confine", self.confinement)
        await self._share(pod)

    async def set_up(self, pod: Pod, spec: WorkspaceSpec) -> None:
        """Nothing of one that fails is kept."""
        assert self._processes
        await pod.watching(pod.link.call("ready", object, "commands", ()), self.on_wait)
        with self._processes.ways.granting(_SETUP, self.grant(Rights(network=True, gateway=spec.setup_gateway))):
            url = project.public_url(spec.project)
            way = Way(_SETUP, project.is_served_by(url, spec.setup_gateway))
            await pod.link.call("set_up", object, spec.setup, url, dict(spec.setup_credentials), way)
        await pod.link.call("save", object, time.time())

    async def share(self, gateway: Gateway | None) -> None:
        self.ordinary = self.grant(Rights(gateway=gateway))
        if pod := self.stay.present:
            await self._share(pod)

    async def confine(self, confinement: Confinement) -> None:
        had_other_guards = self.confinement.protected not in ((), confinement.protected)
        if confinement.protected != self.confinement.protected:
            self._needed = None
        self.confinement = confinement
        self._ready.clear()
        await self.stay.settled()
        if pod := self.stay.present:
            await pod.link.call("confine", object, confinement)
            if had_other_guards:  # whose placeholders stay for as long as the pod
                await self._is_quiet.wait()
                await self.stay.give_up(pod)

    async def call(self, name: str, returns: type[T], *arguments: object, changes_files: bool = False) -> T:
        """One that starts no process."""
        async with self.stay.held(), self.stay.using(changes_files=changes_files) as pod:
            self._teach(pod)
            self._file_calls += 1
            self._is_quiet.clear()
            try:
                return await pod.link.call(name, returns, *arguments)
            finally:
                self._file_calls -= 1
                if not self._file_calls:
                    self._is_quiet.set()

    @asynccontextmanager
    async def able_to_run(self, *roles: Role) -> AsyncIterator[tuple[Pod, Processes]]:
        """Those containers have started, and have the guards of the moment."""
        async with self.stay.held():
            wanted = ("commands", *roles)  # where the keeper runs its own git
            while not (self.stay.present and self._ready.issuperset(wanted)):
                async with self._readying:
                    await self._make_ready(await self.stay.pod(), wanted)
            async with self.stay.using(changes_files=True) as pod:
                assert self._processes
                self._teach(pod)
                yield pod, self._processes

    def suspect_wear(self) -> None:
        """A container may have ended, so the keeper is asked again before the next command."""
        self._ready.clear()

    async def _make_ready(self, pod: Pod, roles: Sequence[Role]) -> None:
        for role in roles:
            if role not in self.shape.roles:
                raise WorkspaceError("This thread's pod has no container for an external agent.")
            protected = self.confinement.protected
            asking = pod.link.call("ready", tuple[bool, list[Guard]], role, protected)
            is_ready, needed = await pod.watching(asking, self.on_wait)
            if protected != self.confinement.protected:
                return
            if not is_ready:
                self._needed = needed
                await self._is_quiet.wait()
                await self.stay.give_up(pod)
                return
            self._ready.add(role)

    async def _share(self, pod: Pod) -> None:
        assert self._processes
        gateway = self.ordinary.gateway
        self._processes.ways.grant(_ORDINARY, self.ordinary)
        way = Way(_ORDINARY, project.is_served_by(self.spec.project, gateway), holds_requests=gateway is not None)
        await pod.link.call("share", object, way)

    def _teach(self, pod: Pod) -> None:
        known = spellings_of(self._site.mask)
        if known != self._taught:
            self._taught = known
            pod.link.tell("learn", Fingerprints.of(self._site.mask))

    async def _opening(self) -> Opening:
        spec, settings = self.spec, self._site.settings
        return Opening(
            name=self._name,
            project=project.public_url(spec.project),
            git_name=spec.git_name,
            git_email=spec.git_email,
            is_confined=self._site.is_confined,
            memory_mb=settings.sandbox_memory_mb,
            disk_mb=settings.sandbox_disk_mb,
            processes=settings.sandbox_processes,
            skills=await asyncio.to_thread(
                lambda: shipping.files_in(skills.operators_skill_folders(spec.skill_folders))
            ),
        )

    async def _check_network(self, pod: Pod) -> None:
        """This pod's node or runtime may not be those that were probed, and a policy can be removed."""

        async def reaches(address: tuple[str, int]) -> bool:
            return await pod.link.ask("reaches", bool, *address, _DIAL_SECONDS)

        deadline = time.monotonic() + _POLICY_SECONDS
        while any(await asyncio.gather(*map(reaches, self._site.closed_addresses))):
            if time.monotonic() > deadline:
                raise NoSandbox(
                    "This thread's pod can reach the cluster's API server, so nothing runs in it. "
                    "Restore the network policy of threads' pods, and check that it is enforced on every node."
                )
            await asyncio.sleep(_DIAL_SECONDS)
