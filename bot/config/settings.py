"""Settings from the environment and `.env`. A mistake is a `SetupError` that gives its place and never its value."""

import os
import re
from collections.abc import Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Literal

from platformdirs import user_data_path
from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, PydanticBaseSettingsSource, SettingsConfigDict

from bot.config.env_file import EnvEntry, env_values, parse_env
from bot.config.fields import (
    AnyCase,
    Cores,
    Count,
    Effort,
    Hosts,
    Labels,
    Listed,
    LocalPath,
    Project,
    Seconds,
    Url,
    UserIds,
    ZeroIsOff,
    expectation,
    suggest,
)
from bot.core.errors import SetupError

PREFIX = "STEERBOT_"
FOR_AGENT = "FOR_AGENT_"  # FOR_AGENT_X in .env reaches an external agent as X
MAX_SETTINGS_BYTES = 256 * 1024
# With no STEERBOT_MODEL, the first of these keys that is set chooses the model.
DEFAULT_MODELS = {
    "ANTHROPIC_API_KEY": "anthropic/claude-sonnet-5-5",
    "OPENAI_API_KEY": "openai/gpt-6.2-sol",
    "GEMINI_API_KEY": "gemini/gemini-3.8-flash",
    "XAI_API_KEY": "xai/grok-4.7",
    "MISTRAL_API_KEY": "mistral/mistral-large-latest",
    "DEEPSEEK_API_KEY": "deepseek/deepseek-v4-pro",
    "GROQ_API_KEY": "groq/openai/gpt-oss-120b",
}

# A slip in the prefix would switch a setting off silently, so near misses count as ours too.
# STEERBOT_JOB is no setting: it is the sandbox's mark on its processes.
_OUR_NAME = re.compile(r"STE+R_?BOT_(?!JOB$)(?P<setting>.*)", re.DOTALL)
_NEVER_EXPORTED = (PREFIX, FOR_AGENT, "SLACK_", "DISCORD_")

# pydantic-settings asks the class for its sources and passes no argument along, so `load_settings` leaves its own here.
_given_env: ContextVar[Mapping[str, str]] = ContextVar("given_env")


class _MappingSource(EnvSettingsSource):
    """Reads a mapping just as its base class reads the process's environment."""

    def __init__(self, settings_cls: type[BaseSettings], env: Mapping[str, str]) -> None:
        super().__init__(settings_cls)
        self.env_vars = {name.lower(): value for name, value in env.items() if value}


class Settings(BaseSettings):
    """Keywords win over the process's environment; `load_settings` reads a given mapping instead."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX,
        env_ignore_empty=True,
        enable_decoding=False,
        allow_inf_nan=False,
        hide_input_in_errors=True,
    )

    model: str = ""
    api_base: Url = ""
    api_key: SecretStr | None = None
    fallback_model: str = ""
    transcription_model: str = ""
    model_timeout: Seconds = 300
    max_output_tokens: Count | None = None
    reasoning_effort: Effort = ""
    context_tokens: Count | None = None

    allowed_users: UserIds = ()
    approvers: UserIds = ()
    wait_timeout: Seconds = 43_200
    busy_mode: Annotated[Literal["steer", "queue", "interrupt"], AnyCase] = "steer"
    max_steers: Annotated[int, Field(ge=0, le=10**9)] = 5

    max_runs: Count = 1_000
    max_steps: Count = 200
    max_run_seconds: Seconds = 7_200
    max_run_cost: ZeroIsOff = 10
    max_daily_cost: ZeroIsOff = 100
    max_run_tokens: ZeroIsOff = 3_000_000
    max_daily_tokens: ZeroIsOff = 30_000_000
    shutdown_seconds: ZeroIsOff = 25

    data_dir: LocalPath = Field(default_factory=lambda: user_data_path("steerbot"))
    database_url: SecretStr | None = None
    retention_days: ZeroIsOff = 90
    config: LocalPath = Path("steerbot.toml")
    project: Project = ""
    agent: str = ""

    sandbox: Annotated[Literal["auto", "bubblewrap", "podman", "docker", "kubernetes", "none"], AnyCase] = "auto"
    sandbox_image: str = ""
    sandbox_memory_mb: Count = 4096
    sandbox_disk_mb: Count = 10_240
    sandbox_processes: Count = 512
    command_timeout: Seconds = 600
    allowed_hosts: Hosts = ()
    search_provider: Annotated[str, AnyCase] = ""
    search_api_base: Url = ""

    kubernetes_namespace: str = ""
    kubernetes_image: str = ""
    kubernetes_runtime_class: str = ""
    kubernetes_node_selector: Labels = {}
    kubernetes_pull_secrets: Annotated[tuple[str, ...], Listed] = ()
    kubernetes_cpu_request: Cores = 0.25
    kubernetes_cpu_limit: Cores = 2
    kubernetes_memory_request_mb: Count = 512
    kubernetes_start_timeout: Seconds = 300

    log_level: Annotated[Literal["debug", "info", "warning", "error"], AnyCase] = "info"
    health_port: Annotated[int, Field(ge=0, le=65_535)] | None = None
    health_host: str = "127.0.0.1"
    webhook_port: Annotated[int, Field(ge=0, le=65_535)] | None = None
    webhook_host: str = "127.0.0.1"
    advertise_host: str = ""
    lease_seconds: Annotated[float, Field(ge=1, le=300)] = 8
    traces: bool = False

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """The library's own `.env` source is left out: it expands `$`, and skips a bad line."""
        env = _given_env.get(None)
        if env is None:
            return init_settings, env_settings
        return init_settings, _MappingSource(settings_cls, env)


def load_settings(env: Mapping[str, str]) -> Settings:
    """The settings that `env` gives, whatever the process's own environment holds."""
    problems = _unknown_names(env)
    token = _given_env.set(env)
    try:
        settings = Settings()
    except ValidationError as error:
        for mistake in error.errors():
            name = PREFIX + str(mistake["loc"][0]).upper()
            problems.append(f"{name}: {expectation(mistake['msg'])}.")
    finally:
        _given_env.reset(token)
    if problems:
        raise SetupError("\n".join(dict.fromkeys(problems)))
    return settings


def _unknown_names(env: Mapping[str, str]) -> list[str]:
    known = {PREFIX + field.upper() for field in Settings.model_fields}
    problems = []
    for name in map(str.upper, env):
        ours = _OUR_NAME.match(name)
        if ours and name not in known:
            hint = suggest(ours["setting"], Settings.model_fields, env_prefix=PREFIX)
            problems.append(f"{name} is not a setting. {hint}")
    return problems


def read_text(path: Path) -> str | None:
    """A settings file's text, or None if there is no such file."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SETTINGS_BYTES + 1)
        if len(data) > MAX_SETTINGS_BYTES:
            raise SetupError(f"{path} is over the limit of {MAX_SETTINGS_BYTES // 1024} KiB. Is it the right file?")
        return data.decode("utf-8-sig")
    except (FileNotFoundError, IsADirectoryError):  # a virtual environment is often called .env
        return None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SetupError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}. Check its owner and permissions.") from None


def env_entries(path: Path) -> list[EnvEntry]:
    return parse_env(read_text(path) or "", path)


def read_env(path: Path = Path(".env")) -> dict[str, str]:
    """The environment laid over the file. Names are in upper case, an empty value is unset, and `$` is just text."""
    env = env_values(env_entries(path))
    for name, value in sorted(os.environ.items(), reverse=True):  # in this order, PATH wins over path
        if value.strip():
            env[name.upper()] = value.strip()
    return env


def export_env(env: Mapping[str, str]) -> None:
    """LiteLLM looks for providers' keys in the process's environment. The bot's own settings and tokens stay out."""
    for name, value in env.items():
        if not name.startswith(_NEVER_EXPORTED) and not os.environ.get(name):
            os.environ[name] = value
