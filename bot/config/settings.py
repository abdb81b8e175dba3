"""Settings from the environment and `.env`. A mistake is a `SetupError` that gives its place and never its value."""

import io
import os
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from os.path import expanduser
from pathlib import Path
from typing import Annotated, Literal

from dotenv.parser import Binding, parse_stream
from platformdirs import user_data_path
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from bot.core.errors import SetupError

PREFIX = "STEERBOT_"
FOR_AGENT = "FOR_AGENT_"  # FOR_AGENT_X in .env reaches an external agent as X
MAX_SETTINGS_BYTES = 256 * 1024
# With no STEERBOT_MODEL, the first of these keys that is set chooses the model.
DEFAULT_MODELS = {
    "ANTHROPIC_API_KEY": "anthropic/claude-sonnet-5-5",
    "OPENAI_API_KEY": "openai/gpt-6.1-sol",
    "GEMINI_API_KEY": "gemini/gemini-3.8-flash",
    "XAI_API_KEY": "xai/grok-4.7",
    "MISTRAL_API_KEY": "mistral/mistral-large-latest",
    "DEEPSEEK_API_KEY": "deepseek/deepseek-v4-pro",
    "GROQ_API_KEY": "groq/openai/gpt-oss-120b",
}

_MENTION = re.compile(r"<(?:@[!&]?|!subteam\^)(\w+)(?:\|[^<>]*)?>")
# A slip in the prefix would switch a setting off silently. STEERBOT_JOB is the sandbox's mark on its processes.
_OUR_NAME = re.compile(r"STE+R_?BOT_(?!JOB$)")


def _split(value: object) -> object:
    return re.findall(r"""[^\s,;"'\[\]]+""", _MENTION.sub(r" \1 ", value)) if isinstance(value, str) else value


def _user_id(value: str) -> str:
    if not re.fullmatch(r"\*|[^@#<>*“”‘’][^<>]*", value):
        raise ValueError("expected ids separated by commas, or *; a name such as @dana is not an id")
    return value


def _host(value: str) -> str:
    if "/" in value:
        raise ValueError("expected host names such as docs.python.org, without https:// or a path")
    if value == "*":
        raise ValueError("expected host names or presets such as pypi; * cannot open every host")
    return value.lower()


def _url(value: str) -> str:
    if value and not re.fullmatch(r"https?://[^\s/]\S*", value, re.IGNORECASE):
        raise ValueError("expected a URL that starts with http:// or https://")
    return value


AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Listed = BeforeValidator(_split)
Url = Annotated[str, AfterValidator(_url)]
Project = Annotated[str, AfterValidator(lambda value: expanduser(value))]  # noqa: PTH111 (it may be a URL)
Seconds = Annotated[float, Field(gt=0, le=365 * 86_400)]
_Place = Annotated[Path, AfterValidator(lambda path: Path(expanduser(path)))]  # noqa: PTH111 (this one never raises)
_People = Annotated[tuple[Annotated[str, AfterValidator(_user_id)], ...], Listed]
_Count = Annotated[int, Field(ge=1, le=10**9)]
_ZeroIsOff = Annotated[float, Field(ge=0, le=10**9)]


class Settings(BaseSettings):
    """Keywords win over the process's environment; `load_settings` reads a given mapping instead."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, enable_decoding=False, allow_inf_nan=False, hide_input_in_errors=True
    )

    model: str = ""
    api_base: Url = ""
    api_key: SecretStr | None = None
    fallback_model: str = ""
    model_timeout: Seconds = 300
    max_output_tokens: _Count = 16_000
    context_tokens: _Count | None = None

    allowed_users: _People = ()
    approvers: _People = ()
    wait_timeout: Seconds = 43_200
    busy_mode: Annotated[Literal["steer", "queue", "interrupt"], AnyCase] = "steer"
    max_steers: Annotated[int, Field(ge=0, le=10**9)] = 5

    max_runs: _Count = 32
    max_steps: _Count = 200
    max_run_seconds: Seconds = 7_200
    max_run_cost: _ZeroIsOff = 10
    max_daily_cost: _ZeroIsOff = 100
    shutdown_seconds: _ZeroIsOff = 25

    data_dir: _Place = Field(default_factory=lambda: user_data_path("steerbot"))
    retention_days: _ZeroIsOff = 90
    config: _Place = Path("steerbot.toml")
    project: Project = ""
    agent: str = ""

    sandbox: Annotated[Literal["auto", "bubblewrap", "podman", "docker", "none"], AnyCase] = "auto"
    sandbox_image: str = ""
    sandbox_memory_mb: _Count = 4096
    sandbox_processes: _Count = 512
    command_timeout: Seconds = 600
    allowed_hosts: Annotated[tuple[Annotated[str, AfterValidator(_host)], ...], Listed] = ()
    search_provider: Annotated[str, AnyCase] = ""
    search_api_base: Url = ""

    log_level: Annotated[Literal["debug", "info", "warning", "error"], AnyCase] = "info"
    health_port: Annotated[int, Field(ge=0, le=65_535)] | None = None
    health_host: str = "127.0.0.1"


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


def env_entries(path: Path) -> list[Binding]:
    """The lines of a `.env`, comments included, each with its original text."""
    entries = list(parse_stream(io.StringIO(read_text(path) or "")))
    for entry in entries:
        text, line = entry.original
        malformed = entry.key is not None and (entry.value is None or not re.fullmatch(r"[\w.-]+", entry.key))
        if entry.error or malformed or "\0" in text or (entry.value or "").startswith(tuple("“”‘’")):
            line += text.removesuffix(text.lstrip()).count("\n")  # an entry begins with the blank lines above it
            raise SetupError(f"{path}, line {line}: expected NAME=value in UTF-8, with any quotes straight and closed.")
    return entries


def read_env(path: Path = Path(".env")) -> dict[str, str]:
    """The environment laid over the file. Names are in upper case, an empty value is unset, and `$` is just text."""
    pairs = [(entry.key, entry.value) for entry in env_entries(path)]
    pairs += sorted(os.environ.items(), reverse=True)  # so that PATH wins over path
    return {name.upper(): value.strip() for name, value in pairs if name and value and value.strip()}


def export_env(env: Mapping[str, str]) -> None:
    """LiteLLM looks for providers' keys in the process's environment. The bot's own settings and tokens stay out."""
    for name, value in env.items():
        if not name.startswith((PREFIX, FOR_AGENT, "SLACK_", "DISCORD_")) and not os.environ.get(name):
            os.environ[name] = value


def load_settings(env: Mapping[str, str]) -> Settings:
    """The settings that `env` gives, whatever the process's own environment holds."""
    fields = {PREFIX + field.upper(): field for field in Settings.model_fields}
    problems = [
        f"{name} is not a setting. {suggest(name.split('BOT_', 1)[1], Settings.model_fields, PREFIX)}"
        for name in env
        if _OUR_NAME.match(name) and name not in fields
    ]
    # Every field is passed, defaults included, so that the process's environment fills none.
    values = dict(Settings.model_construct())
    values.update({field: env[name] for name, field in fields.items() if env.get(name)})
    try:
        settings = Settings(**values)
    except ValidationError as error:
        problems += [f"{PREFIX}{str(each['loc'][0]).upper()}: {expectation(each['msg'])}." for each in error.errors()]
    if problems:
        raise SetupError("\n".join(dict.fromkeys(problems)))
    return settings


def suggest(wrong: str, names: Iterable[str], env_prefix: str = "") -> str:
    nearest = get_close_matches(wrong.lower()[:100], list(names), n=1, cutoff=0)[0]
    return f"The nearest is {(env_prefix + nearest).upper() if env_prefix else nearest}; docs/settings.md lists all."


def expectation(message: str) -> str:
    """Pydantic's message, in the terms of someone who edits a settings file."""
    message = message.removeprefix("Value error, ").partition(", unable to ")[0]
    message = message.replace("Input should be", "expected").replace("valid tuple", "list in [brackets]")
    return re.sub(r"valid dictionary.*", "table", message).replace("a valid integer", "a whole number")
