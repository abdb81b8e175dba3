"""Structured settings from `steerbot.toml`."""

from pydantic import BaseModel, ConfigDict

from bot.core.effects import Rule


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Channel(Section):
    """`[defaults]`, or a `[channels.ID]` laid over it."""

    model: str = ""
    instructions: str = ""
    project: str = ""
    setup: str = ""
    credentials: tuple[str, ...] = ()  # names of environment variables that an approved `outside` command gets
    git_name: str = "steerbot"
    git_email: str = "steerbot@localhost"
    agent: str = ""
    tools: dict[str, Rule] = {}


class McpServer(Section):
    command: tuple[str, ...] = ()
    url: str = ""
    env: dict[str, str] = {}
    headers: dict[str, str] = {}
    trust_read_only_hints: bool = False
    timeout: float = 60


class Config(Section):
    defaults: Channel = Channel()
    channels: dict[str, Channel] = {}
    mcp: dict[str, McpServer] = {}
