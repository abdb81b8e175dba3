"""Structured settings from `steerbot.toml`. None of them can hand a tool the bot's own tokens or model keys."""

import re
import shlex
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from bot.config.fields import (
    AnyCase,
    Hosts,
    Labels,
    Listed,
    LocalPath,
    Project,
    Seconds,
    Section,
    Url,
    UserIds,
    WorkspacePaths,
    ZeroIsOff,
    expectation,
    suggest,
)
from bot.config.models import ModelEntry, ModelOptions, Price
from bot.config.platforms import platform_entries
from bot.config.secrets import names_a_secret
from bot.config.services import REFERENCE, ServiceEntry
from bot.config.settings import DEFAULT_MODELS, FOR_AGENT, PREFIX, Settings, read_text
from bot.config.triggers import TriggerEntry, TriggerName, checked_secret
from bot.core.effects import Rule
from bot.core.errors import SetupError

MAX_MISTAKES_SHOWN = 10
_LOGIN = re.compile(r"https?://[^/\s]*@")
_LOOKS_LIKE_A_NAME = re.compile(r"[A-Za-z_]+\d{0,2}[A-Za-z_]*")
# These providers' keys count as the bot's own even where no model names the provider.
_PROVIDERS = (*(key.removesuffix("_API_KEY") for key in DEFAULT_MODELS), "OPENROUTER")
_OTHER_KEYS = {
    "ANTHROPIC": ("ANTHROPIC_AUTH_TOKEN",),
    "BEDROCK": ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_BEARER_TOKEN_BEDROCK"),
    "VERTEX_AI": ("GOOGLE_APPLICATION_CREDENTIALS", "VERTEXAI_CREDENTIALS"),
}


def _channel_id(value: str) -> str:
    if not value or value.startswith(("#", "<")):
        raise ValueError("expected the channel's id, not its name")
    return value


def _shell_words(value: object) -> object:
    return shlex.split(value) if isinstance(value, str) else value


def _one_or_more(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _folder(path: Path) -> Path:
    if not path.is_dir():
        raise ValueError(f"expected a folder, and {path} is none")
    return path.absolute()


_Folder = Annotated[LocalPath, AfterValidator(_folder)]
_ChannelId = Annotated[str, AfterValidator(_channel_id)]
_VariableName = Annotated[str, AfterValidator(lambda name: name.upper())]


class Channel(ModelOptions):
    """`[defaults]`, or a `[channels.ID]` laid over it."""

    model: str = ""
    instructions: str = ""
    project: Project = ""
    projects: Annotated[tuple[Url, ...], Listed] = ()  # others, which a thread clones when it needs one
    services: Annotated[tuple[str, ...], Listed] = ()
    mcp: Annotated[tuple[str, ...] | None, Listed] = None  # the names of its MCP servers; None for all
    setup: str = ""
    # Names of environment variables that an approved `outside` command gets.
    credentials: Annotated[tuple[_VariableName, ...], Listed] = ()
    setup_credentials: Annotated[tuple[_VariableName, ...], Listed] = ()  # and those that `setup` gets
    git_name: str = "steerbot"
    git_email: str = "steerbot@localhost"
    agent: str = ""
    tools: dict[str, Annotated[Rule, AnyCase]] = {}
    allowed_users: UserIds | None = None  # None leaves the bot's own setting in force, as for the next two
    approvers: UserIds | None = None
    allowed_hosts: Hosts | None = None
    approvals: Annotated[int, Field(ge=1, le=10, strict=True)] = 1  # or `true` would pass for 1
    max_daily_cost: ZeroIsOff = 0
    image: str = ""  # these three are for pods; if empty, the bot's own setting holds
    runtime_class: str = ""
    node_selector: Labels = {}
    protect: WorkspacePaths = ()
    skills: Annotated[tuple[_Folder, ...], BeforeValidator(_one_or_more)] = ()
    recall: Annotated[tuple[_ChannelId, ...], Listed] = ()  # other channels, whose threads this one can search

    @property
    def all_projects(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, (self.project, *self.projects))))


_HasParameters = TypeVar("_HasParameters", Channel, ModelEntry)


class McpOAuth(Section):
    """For a server that registers no apps by itself, or to narrow what a login may do."""

    issuer: Url = ""
    client_id: str = ""
    client_secret: str = ""
    scopes: Annotated[tuple[str, ...] | None, Listed] = None

    @model_validator(mode="after")
    def _names_a_whole_app(self) -> Self:
        if bool(self.issuer) != bool(self.client_id) or (self.client_secret and not self.client_id):
            raise ValueError("expected issuer and client_id together; `steerbot mcp login` names the issuer")
        return self


class McpServer(Section):
    command: Annotated[tuple[str, ...], BeforeValidator(_shell_words)] = ()
    url: Url = ""
    env: dict[str, str] = {}
    headers: dict[str, str] = {}
    trust_read_only_hints: bool = False
    timeout: Seconds = 60
    isolate: bool = True  # whether a local server is kept from the bot's own files
    oauth: McpOAuth = McpOAuth()

    @property
    def has_own_authorization(self) -> bool:
        return "authorization" in map(str.lower, self.headers)

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("expected exactly one of command and url")
        return self


class Config(Section):
    defaults: Channel = Channel()
    channels: dict[_ChannelId, Channel] = {}
    mcp: dict[str, McpServer] = {}
    services: dict[str, ServiceEntry] = {}
    triggers: dict[TriggerName, TriggerEntry] = {}

    def channel(self, channel_id: str, settings: Settings) -> Channel:
        """The channel's entry over `[defaults]` over the settings. Tables and `protect` merge; others replace."""
        entries = [entry for key, entry in self.channels.items() if key.lower() == channel_id.lower()]
        merged = Channel(
            model=settings.model,
            project=settings.project,
            agent=settings.agent,
            reasoning_effort=settings.reasoning_effort,
        )
        for layer in (self.defaults, *entries[:1]):
            changes = layer.model_dump(exclude_unset=True)
            changes["tools"] = merged.tools | layer.tools
            changes["protect"] = tuple(dict.fromkeys(merged.protect + layer.protect))
            # They may hold a key, so those for one model do not go to another.
            has_other_model = layer is not self.defaults and layer.model not in ("", merged.model)
            changes["parameters"] = ({} if has_other_model else merged.parameters) | layer.parameters
            changes["models"] = merged.models | {
                name: merged.entry(name).overlaid_with(entry) for name, entry in layer.models.items()
            }
            merged = merged.model_copy(update=changes)
        return merged

    def secrets(self, env: Mapping[str, str]) -> list[str]:
        """Values to mask that their variable's name may not give away: the `extra` of a `Masker`."""
        found = []
        for entry in self.channel_sections().values():
            found += [env.get(name, "") for name in (*entry.credentials, *entry.setup_credentials)]
            found += _LOGIN.findall(entry.project)
        for service in self.services.values():
            found += service.secrets(env)
        found += [trigger.secret for trigger in self.triggers.values()]
        found += [server.oauth.client_secret for server in self.mcp.values()]
        tables = [server.env | server.headers for server in self.mcp.values()]
        for entry in self.channel_sections().values():
            for parameters in (entry.parameters, *(model.parameters for model in entry.models.values())):
                tables += [parameters, parameters.get("extra_headers", {})]
        for table in tables:
            for name, value in table.items():
                if names_a_secret(name) and isinstance(value, str):
                    without_scheme = value.rpartition(" ")[2]  # such as "Bearer"
                    found += [value, without_scheme]
        return found

    def channel_sections(self) -> dict[str, Channel]:
        """`[defaults]` and each `[channels.ID]`, by heading."""
        channels = {f"channels.{channel_id}": entry for channel_id, entry in self.channels.items()}
        return {"defaults": self.defaults} | channels


def load_config(settings: Settings, env: Mapping[str, str]) -> Config:
    return config_from(config_text(settings, env), settings, env)


def config_text(settings: Settings, env: Mapping[str, str]) -> str:
    path = settings.config
    text = read_text(path)
    was_named = env.get(f"{PREFIX}CONFIG") or path != Settings.model_fields["config"].default
    if text is None and was_named:
        raise SetupError(f"{PREFIX}CONFIG names {path}, which is not a file. Create it, or remove the setting.")
    return text or ""


def config_from(text: str, settings: Settings, env: Mapping[str, str]) -> Config:
    path = settings.config
    config = _parse(text, path)
    own_secrets = _own_secrets(config, settings, env)
    for name, value in env.items():
        if name.startswith(FOR_AGENT) and value in own_secrets:
            raise SetupError(f"{name} is one of the bot's own tokens or model keys. Give the agent a key of its own.")
    return _with_variables(config, _Variables(path=path, env=env, own_secrets=own_secrets))


def _parse(text: str, path: Path) -> Config:
    try:
        return Config.model_validate(tomllib.loads(text))
    except ValidationError as error:
        mistakes = [
            f"{path}: {_describe(place=mistake['loc'], kind=mistake['type'], message=mistake['msg'])}"
            for mistake in error.errors()[:MAX_MISTAKES_SHOWN]
        ]
        raise SetupError("\n".join(mistakes)) from None
    except (ValueError, RecursionError) as error:
        cause = "nested too deeply" if isinstance(error, RecursionError) else error
        raise SetupError(f'{path} is not valid TOML: {cause}. Write key = "value", with straight quotes.') from None


def _describe(place: tuple[int | str, ...], kind: str, message: str) -> str:
    key = ".".join(str(part) for part in place if part != "[key]")
    if kind != "extra_forbidden":
        return f"{key}: {expectation(message)}."
    if key in Channel.model_fields:
        return f"{key} belongs under [defaults] or [channels.ID]."
    return f"{key} is not a key. {suggest(str(place[-1]), _section_at(place[:-1]).model_fields)}"


def _section_at(place: tuple[int | str, ...]) -> type[Section]:
    match place:
        case ():
            return Config
        case ("mcp", _):
            return McpServer
        case ("mcp", _, "oauth"):
            return McpOAuth
        case ("triggers", _):
            return TriggerEntry
        case ("services", _):
            return ServiceEntry
        case (*_, "models", _, "price"):
            return Price
        case (*_, "models", _):
            return ModelEntry
        case _:
            return Channel


@dataclass(frozen=True, slots=True, repr=False)
class _Variables:
    """The environment as the file may use it. Each `key` says where in the file a variable is named."""

    path: Path
    env: Mapping[str, str]
    own_secrets: set[str]

    def require(self, name: str, key: str) -> str:
        place = f"{self.path}: {key}"
        value = self.env.get(name.upper())
        if not value:
            # A secret is easily pasted where its variable's name belongs.
            shown = name if _LOOKS_LIKE_A_NAME.fullmatch(name) else "a variable"
            raise SetupError(f"{place} names {shown}, which is not set. Set it in .env, and give only its name here.")
        if value in self.own_secrets:
            raise SetupError(f"{place}: {name} is one of the bot's own tokens or model keys. Give tools another.")
        return value

    def fill_in(self, value: Any, key: str) -> Any:
        """In a text, or in all the texts of a table."""
        if isinstance(value, dict):
            return {name: self.fill_in(item, key) for name, item in value.items()}
        if isinstance(value, str):
            return REFERENCE.sub(lambda reference: self.require(reference[1], key), value)
        return value


def _with_variables(config: Config, variables: _Variables) -> Config:
    """Checks every variable that the file names, and fills in each `${NAME}`."""
    servers = {}
    for name, server in config.mcp.items():
        env = variables.fill_in(server.env, key=f"mcp.{name}.env")
        headers = variables.fill_in(server.headers, key=f"mcp.{name}.headers")
        oauth = server.oauth.model_copy(update=variables.fill_in(server.oauth.model_dump(), key=f"mcp.{name}.oauth"))
        servers[name] = server.model_copy(update={"env": env, "headers": headers, "oauth": oauth})
    _check_channels_servers(config, variables.path)
    defaults = _filled_channel(config.defaults, "defaults", variables)
    channels = {id: _filled_channel(entry, f"channels.{id}", variables) for id, entry in config.channels.items()}
    services = _filled_services(config, variables)
    config = config.model_copy(update={"triggers": _filled_triggers(config, variables)})
    return config.model_copy(update={"mcp": servers, "services": services, "defaults": defaults, "channels": channels})


def _check_channels_servers(config: Config, path: Path) -> None:
    for heading, channel in config.channel_sections().items():
        for name in set(channel.mcp or ()) - set(config.mcp):
            known = ", ".join(config.mcp) or "none"
            raise SetupError(f"{path}: {heading}.mcp: add an [mcp.{name}]. The file has: {known}.")


def _filled_services(config: Config, variables: _Variables) -> dict[str, ServiceEntry]:
    for heading, channel in config.channel_sections().items():
        for name in set(channel.services) - set(config.services):
            known = ", ".join(config.services) or "none"
            raise SetupError(f"{variables.path}: {heading}.services: add a [services.{name}]. The file has: {known}.")
    variables = replace(variables, env={name: value.strip() for name, value in variables.env.items()})
    return {
        name: service.filled(partial(variables.fill_in, key=f"services.{name}"), f"{variables.path}: services.{name}")
        for name, service in config.services.items()
    }


def _filled_triggers(config: Config, variables: _Variables) -> dict[str, TriggerEntry]:
    triggers = dict(config.triggers)
    for name, trigger in config.triggers.items():
        if trigger.secret and name in config.services and config.services[name].webhook_secret:
            raise SetupError(f"{variables.path}: triggers.{name} and services.{name} need the same URL. Rename one.")
        if trigger.secret:
            key = f"triggers.{name}.secret"
            secret = checked_secret(variables.fill_in(trigger.secret, key=key), f"{variables.path}: {key}")
            triggers[name] = trigger.model_copy(update={"secret": secret})
    return triggers


def _filled_channel(channel: Channel, heading: str, variables: _Variables) -> Channel:
    for name in channel.credentials:
        variables.require(name, key=f"{heading}.credentials")
    for name in channel.setup_credentials:
        variables.require(name, key=f"{heading}.setup_credentials")
    for_models = replace(variables, own_secrets=set())  # a model's own key may go to that model

    def filled(section: _HasParameters) -> _HasParameters:
        return section.model_copy(update={"parameters": for_models.fill_in(section.parameters, key=heading)})

    return filled(channel).model_copy(
        update={"models": {name: filled(entry) for name, entry in channel.models.items()}}
    )


def _own_secrets(config: Config, settings: Settings, env: Mapping[str, str]) -> set[str]:
    """The bot's tokens and model keys. They are known by value, so that a copy under another name counts too."""
    models = [settings.model, settings.fallback_model, settings.transcription_model]
    models += [entry.model for entry in config.channel_sections().values()]
    providers = {model.partition("/")[0].upper() for model in models}
    names = [f"{PREFIX}API_KEY"]
    for provider in providers.union(_PROVIDERS):
        names += [f"{provider}_API_KEY", *_OTHER_KEYS.get(provider, ())]
    return {env[name] for name in (*names, *_platform_tokens()) if name in env}


@cache
def _platform_tokens() -> list[str]:
    """`bot.chat.platform` lists these too, but it lies in a higher layer than this module."""
    platforms = platform_entries()
    return [name for platform in platforms for name in platform.load().settings if names_a_secret(name)]
