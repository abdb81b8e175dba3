"""Settings from the environment and `.env`."""

from pathlib import Path
from typing import Literal

from platformdirs import user_data_path
from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="STEERBOT_")

    model: str = ""
    api_base: str = ""
    api_key: SecretStr | None = None
    fallback_model: str = ""
    model_timeout: float = 300
    max_output_tokens: int = 16_000
    context_tokens: int | None = None

    allowed_users: tuple[str, ...] = ()
    approvers: tuple[str, ...] = ()
    wait_timeout: float = 43_200
    busy_mode: Literal["steer", "queue", "interrupt"] = "steer"
    max_steers: int = 5

    max_runs: int = 32
    max_steps: int = 200
    max_run_seconds: float = 7_200
    max_run_cost: float = 10
    max_daily_cost: float = 100

    data_dir: Path = Field(default_factory=lambda: user_data_path("steerbot"))
    retention_days: float = 90
    config: Path = Path("steerbot.toml")
    project: str = ""
    agent: str = ""

    sandbox: Literal["auto", "bubblewrap", "podman", "docker", "none"] = "auto"
    sandbox_image: str = ""
    sandbox_memory_mb: int = 4096
    sandbox_processes: int = 512
    command_timeout: float = 600
    allowed_hosts: tuple[str, ...] = ()
    search_provider: str = ""
    search_api_base: str = ""

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    health_port: int | None = None
    health_host: str = "127.0.0.1"
