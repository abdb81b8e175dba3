"""Turns a run's stored spec, laid over its channel's settings, into the model, tools and workspace that do it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, assert_never

from bot.app.configuration import NO_MODEL, Configuration
from bot.app.roles import Toolkit, in_role
from bot.app.services import ServiceHub, git_logins, open_to_setup, tools_for
from bot.app.toolset import ListTools
from bot.config.file import Channel
from bot.config.settings import FOR_AGENT
from bot.core.effects import Rule
from bot.core.errors import SetupError
from bot.core.inputs import ThreadRef
from bot.core.spec import LoopJob, RunSpec, TaskJob, UndoJob
from bot.models.base import Model
from bot.models.checks import check_names
from bot.models.client import LiteLLMModel
from bot.models.transcriber import LiteLLMTranscriber
from bot.run import jobs
from bot.run.builtin import BuiltInDriver
from bot.run.profile import Profile
from bot.run.runner import RunSetup
from bot.run.steps import Driver
from bot.services.channels import services_of
from bot.services.service import Service
from bot.tools.base import Tool
from bot.workspace.base import Placement, Workspace, Workspaces, WorkspaceSpec

if TYPE_CHECKING:
    from bot.loop.project import Project


@dataclass(frozen=True, slots=True)
class Program:
    """What the program that hosts the engine adds to the operator's settings."""

    defaults: RunSpec = field(default_factory=RunSpec)  # its role and model are for runs whose spec has none
    toolkits: dict[str, Toolkit] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)  # people's own, in which this process was asked to work
    folder_of: Callable[[ThreadRef], str] = lambda ref: ""  # one of those, for a thread whose every run works there
    hidden: tuple[Path, ...] = ()  # from every workspace
    make_model: Callable[[str], Model] | None = None  # in place of LiteLLM's
    backoff: float = 1  # seconds before a failed model call is first tried again


class SpecResolver:
    def __init__(
        self,
        configuration: Configuration,
        program: Program,
        workspaces: Workspaces,
        tools: ListTools,
        hub: ServiceHub,
    ) -> None:
        self._hub = hub
        self.folders = program.folders
        self.thread_tools: Callable[[ThreadRef], Sequence[Tool]] = lambda ref: ()
        self.tools = tools
        self._configuration = configuration
        self._program = program
        self._workspaces = workspaces
        self._models: dict[tuple[str, str], LiteLLMModel] = {}

    def resolve(self, ref: ThreadRef, spec: RunSpec) -> RunSetup:
        channel = self._configuration.channel(ref.channel)
        spec = self._filled_in(spec, channel)
        profile = self._profile(ref, spec, channel)
        match spec.job:
            case TaskJob():
                return RunSetup(profile, partial(jobs.task, driver=self._driver(spec)))
            case UndoJob():
                return RunSetup(profile, partial(jobs.undo, job=spec.job))
            case LoopJob():
                from bot.loop.job import iteration

                return RunSetup(profile, partial(iteration, driver=self._driver(spec), project=self.project(ref, spec)))
            case _:
                assert_never(spec.job)

    def can_work_in(self, channel_id: str) -> bool:
        spec = self._filled_in(RunSpec(), self._configuration.channel(channel_id))
        return bool(spec.agent or spec.model)

    async def check(self, channel_id: str, spec: RunSpec) -> None:
        """Raises `SetupError` if its agent or model cannot work. A model's check loads LiteLLM, which takes seconds."""
        channel = self._configuration.channel(channel_id)
        spec = self._filled_in(spec, channel)
        self._driver(spec)
        if not spec.agent:
            await check_names(self._litellm_model(spec.model, channel))

    def workspace(self, ref: ThreadRef, spec: RunSpec) -> Workspace:
        """As the run's agent has it."""
        wanted = self._workspace_spec(ref, spec)
        if isinstance(spec.job, LoopJob):
            from bot.loop.project import READ_ONLY

            wanted = replace(wanted, protected=(*wanted.protected, *map(Path, READ_ONLY)))
        return self._workspaces.get(ref.key, wanted)

    def project(self, ref: ThreadRef, spec: RunSpec) -> "Project":
        from bot.loop.project import Project

        return Project(self._workspaces.get(ref.key, self._workspace_spec(ref, spec)), self._configuration.mask)

    def _filled_in(self, spec: RunSpec, channel: Channel) -> RunSpec:
        role = spec.role or self._program.defaults.role
        return replace(
            spec,
            role=role,
            model=spec.model or self._program.defaults.model or channel.model,
            agent="" if role else spec.agent or channel.agent,  # an external agent brings its own tools
        )

    def _driver(self, spec: RunSpec) -> Driver:
        configuration = self._configuration
        if spec.agent:
            from bot.acp.driver import ExternalDriver

            agent, *arguments = map(configuration.fill_secrets, (spec.agent, *spec.agent_arguments))
            return ExternalDriver(agent, arguments, configuration.settings, configuration.env)
        if not spec.model:
            raise SetupError(NO_MODEL)
        return BuiltInDriver()

    def _profile(self, ref: ThreadRef, spec: RunSpec, channel: Channel) -> Profile:
        make_model = self._program.make_model or partial(self._litellm_model, channel=channel)
        settings = self._configuration.settings
        rules = dict(channel.tools)
        if isinstance(spec.job, LoopJob) and not spec.job.asks:
            rules["decide"] = "forbid"  # nobody is waited for, so a question must end the loop, as only the tag does
        services = self._services(channel)
        has_agent_keys = bool(spec.agent) and any(name.startswith(FOR_AGENT) for name in self._configuration.env)
        file = self._configuration.file

        def latest_rules() -> Mapping[str, Rule]:
            return channel.tools if self._configuration.file is file else self._configuration.channel(ref.channel).tools

        def latest_services() -> Sequence[Service] | None:
            is_changed = self._configuration.file is not file
            return self._services(self._configuration.channel(ref.channel)) if is_changed else None

        open_services = partial(self._hub.open, services, self._configuration.mask, latest_services)
        profile = Profile(
            services=open_services() if services or has_agent_keys else None,
            model=make_model(spec.agent or spec.model),
            tools=partial(self._tools_in, ref),
            workspace=self.workspace(ref, spec),
            room=self._workspaces.room,
            masker=self._configuration.mask,
            rules=rules,
            latest_rules=latest_rules,
            instructions=channel.instructions,
            recall_channels=tuple(map(str.upper, channel.recall)),
            transcriber=LiteLLMTranscriber(settings) if settings.transcription_model else None,
        )
        return in_role(profile, spec.role, self._toolkit(spec.role.toolkit)) if spec.role else profile

    async def _tools_in(self, ref: ThreadRef) -> list[Tool]:
        channel = self._configuration.channel(ref.channel)
        return [*tools_for(channel, self._services(channel)), *await self.tools(channel), *self.thread_tools(ref)]

    def _services(self, channel: Channel) -> tuple[Service, ...]:
        if self._workspaces.reach_services:
            return services_of(channel, self._configuration.file, self._configuration.env)
        if channel.services:
            raise SetupError("Services need a Linux host, and python3 in the sandbox's image (STEERBOT_SANDBOX_IMAGE).")
        return ()

    def _litellm_model(self, name: str, channel: Channel) -> LiteLLMModel:
        """Channels that set the same share one, and with it what it has learned of its provider."""
        key = name, channel.fingerprint
        if key not in self._models:
            self._models[key] = LiteLLMModel(name, self._configuration.settings, channel, backoff=self._program.backoff)
        return self._models[key]

    def _toolkit(self, name: str) -> Toolkit:
        if name and name not in self._program.toolkits:
            raise SetupError("This run's tools belong to a program that is no longer running. Start it from there.")
        return self._program.toolkits.get(name, Toolkit())

    @staticmethod
    def _own_and_folders(own: Path, spec: RunSpec, name: str) -> tuple[Path, ...]:
        """A loop that was handed over works in a folder that may have settings of its own."""
        is_elsewhere = spec.folder and Path(spec.folder) != Path.cwd()
        return (own.absolute(), Path(spec.folder, name)) if is_elsewhere else (own.absolute(),)

    def _workspace_spec(self, ref: ThreadRef, spec: RunSpec) -> WorkspaceSpec:
        if not spec.folder and (folder := self._program.folder_of(ref)):
            spec = replace(spec, folder=folder, sandbox=ref.platform)
        # Unless it was handed over, this process does not know that folder's settings, and could not guard it.
        if spec.folder and spec.folder not in self._program.folders:
            raise SetupError(f"This loop works in {spec.folder}. Run `steerbot loop` there to go on with it.")
        configuration = self._configuration
        channel = configuration.channel(ref.channel)
        services = self._services(channel)
        for_setup = open_to_setup(channel, services, configuration.env)
        at_the_proxy = {name for service in services for name in service.variables}
        return WorkspaceSpec(
            logins=git_logins(services),
            setup_gateway=self._hub.open(for_setup, configuration.mask).for_setup() if for_setup else None,
            project="" if spec.folder else channel.project,
            setup=channel.setup,
            credentials={name: configuration.env[name] for name in channel.credentials if name not in at_the_proxy},
            setup_credentials={name: configuration.env[name] for name in channel.setup_credentials},
            git_name=channel.git_name,
            git_email=channel.git_email,
            in_place=Path(spec.folder) if spec.folder else None,
            hidden=(*self._own_and_folders(Path(".env"), spec, ".env"), *self._program.hidden),
            protected=self._own_and_folders(configuration.settings.config, spec, "steerbot.toml"),
            name=spec.sandbox,
            skill_folders=channel.skills,
            placement=Placement(channel.image, channel.runtime_class, channel.node_selector),
            has_agent=bool(self._filled_in(spec, channel).agent),
        )
