"""Structured settings from `steerbot.toml`. None of them can hand a tool the bot's own tokens or model keys."""

import re
import shlex
import tomllib
from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from bot.config.secrets import names_a_secret
from bot.config.settings import (
    DEFAULT_MODELS,
    FOR_AGENT,
    PREFIX,
    AnyCase,
    Listed,
    Project,
    Seconds,
    Settings,
    Url,
    expectation,
    read_text,
    suggest,
)
from bot.core.effects import Rule
from bot.core.errors import SetupError

_REFERENCE = re.compile(r"\$\{(\w+)\}")
# Their keys count as the bot's own even where no model names them.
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


_Words = BeforeValidator(lambda value: shlex.split(value) if isinstance(value, str) else value)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)


class Channel(Section):
    """`[defaults]`, or a `[channels.ID]` laid over it."""

    model: str = ""
    instructions: str = ""
    project: Project = ""
    setup: str = ""
    # Names of environment variables that an approved `outside` command gets.
    credentials: Annotated[tuple[Annotated[str, AfterValidator(lambda name: name.upper())], ...], Listed] = ()
    git_name: str = "steerbot"
    git_email: str = "steerbot@localhost"
    agent: str = ""
    tools: dict[str, Annotated[Rule, AnyCase]] = {}


class McpServer(Section):
    command: Annotated[tuple[str, ...], _Words] = ()
    url: Url = ""
    env: dict[str, str] = {}
    headers: dict[str, str] = {}
    trust_read_only_hints: bool = False
    timeout: Seconds = 60

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("expected exactly one of command and url")
        return self


class Config(Section):
    defaults: Channel = Channel()
    channels: dict[Annotated[str, AfterValidator(_channel_id)], Channel] = {}
    mcp: dict[str, McpServer] = {}

    def channel(self, channel_id: str, settings: Settings) -> Channel:
        """The channel's entry over `[defaults]` over the settings. Tool rules merge; any other key replaces."""
        own = next((entry for key, entry in self.channels.items() if key.lower() == channel_id.lower()), Channel())
        merged = Channel(model=settings.model, project=settings.project, agent=settings.agent)
        for layer in (self.defaults, own):
            merged = merged.model_copy(
                update=layer.model_dump(exclude_unset=True) | {"tools": merged.tools | layer.tools}
            )
        return merged

    def secrets(self, env: Mapping[str, str]) -> list[str]:
        """Values to mask that their variable's name may not give away: the `extra` of a `Masker`."""
        found = [env.get(name, "") for entry in (self.defaults, *self.channels.values()) for name in entry.credentials]
        for server in self.mcp.values():
            for name, value in (server.env | server.headers).items():
                if names_a_secret(name):
                    found += [value, value.rpartition(" ")[2]]  # with and without "Bearer"
        return found


def load_config(settings: Settings, env: Mapping[str, str]) -> Config:
    path = settings.config
    text = read_text(path)
    if text is None:
        if env.get(f"{PREFIX}CONFIG") or path != Settings.model_fields["config"].default:
            raise SetupError(f"{PREFIX}CONFIG names {path}, which is not a file. Create it, or remove the setting.")
        return _with_variables(Config(), settings, env)
    try:
        config = Config.model_validate(tomllib.loads(text))
    except ValidationError as error:
        raise SetupError(
            "\n".join(f"{path}: {_mistake(e['loc'], e['type'], e['msg'])}" for e in error.errors()[:10])
        ) from None
    except (ValueError, RecursionError) as error:
        cause = "nested too deeply" if isinstance(error, RecursionError) else error
        raise SetupError(f'{path} is not valid TOML: {cause}. Write key = "value", with straight quotes.') from None
    return _with_variables(config, settings, env)


def _mistake(place: tuple[int | str, ...], kind: str, message: str) -> str:
    key = ".".join(str(part) for part in place if part != "[key]")
    if kind != "extra_forbidden":
        return f"{key}: {expectation(message)}."
    if len(place) == 1 and place[0] in Channel.model_fields:
        return f"{key} belongs under [defaults] or [channels.ID]."
    section = Config if len(place) == 1 else McpServer if place[0] == "mcp" else Channel
    return f"{key} is not a key. {suggest(str(place[-1]), section.model_fields)}"


def _with_variables(config: Config, settings: Settings, env: Mapping[str, str]) -> Config:
    """Checks every variable that the file names, and fills in each `${NAME}`."""
    own = _own_secrets(config, settings, env)
    for name in env:
        if name.startswith(FOR_AGENT) and env[name] in own:
            raise SetupError(f"{name} is one of the bot's own tokens or model keys. Give the agent a key of its own.")

    def value_of(name: str, key: str) -> str:
        place = f"{settings.config}: {key}"
        if not (value := env.get(name.upper())):
            # A secret is easily pasted where its variable's name belongs.
            shown = name if re.fullmatch(r"[A-Za-z_]+\d{0,2}[A-Za-z_]*", name) else "a variable"
            raise SetupError(f"{place} names {shown}, which is not set. Set it in .env, and give only its name here.")
        if value in own:
            raise SetupError(f"{place}: {name} is one of the bot's own tokens or model keys. Give tools another.")
        return value

    def filled(table: dict[str, str], key: str) -> dict[str, str]:
        return {name: _REFERENCE.sub(lambda match: value_of(match[1], key), text) for name, text in table.items()}

    sections = {"defaults": config.defaults} | {f"channels.{key}": entry for key, entry in config.channels.items()}
    for key, entry in sections.items():
        for name in entry.credentials:
            value_of(name, f"{key}.credentials")
    servers = {
        name: server.model_copy(
            update={table: filled(getattr(server, table), f"mcp.{name}.{table}") for table in ("env", "headers")}
        )
        for name, server in config.mcp.items()
    }
    return config.model_copy(update={"mcp": servers})


def _own_secrets(config: Config, settings: Settings, env: Mapping[str, str]) -> set[str]:
    """By value, so that a copy under another name counts too."""
    models = (
        settings.model,
        settings.fallback_model,
        config.defaults.model,
        *(c.model for c in config.channels.values()),
    )
    names = [f"{PREFIX}API_KEY"]
    for provider in {*_PROVIDERS, *(model.partition("/")[0].upper() for model in models)}:
        names += [f"{provider}_API_KEY", *_OTHER_KEYS.get(provider, ())]
    # Not through bot.chat, which the layers that read this file may not import.
    for entry in entry_points(group="steerbot.platforms"):
        names += filter(names_a_secret, entry.load().settings)
    return {env[name] for name in names if name in env}
