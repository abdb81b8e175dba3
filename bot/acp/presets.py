"""How each known agent is started, and what it is given: nothing that the operator did not set aside for it."""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from json import dumps
from pathlib import Path

from bot.config.settings import FOR_AGENT
from bot.core.errors import SetupError
from bot.services.providers import providers_for
from bot.services.service import Service
from bot.workspace.base import HOME

SERVER_NAME = "steerbot"  # of the MCP server that offers an agent the channel's MCP tools
SEED = "agent-home"  # in the data folder; what it holds is copied into the agent's home
SETTINGS_FILE = f"{HOME}/.steerbot-settings.json"  # filled from the variable STEERBOT_AGENT_SETTINGS
# The bot's own tools meet the gate when they are called, and Qwen Code's request for one would not name it.
_QWEN_PERMISSIONS = {"ask": ["run_shell_command"], "allow": [f"mcp__{SERVER_NAME}"]}
_QUIET = {"privacy": {"usageStatisticsEnabled": False}, "general": {"enableAutoUpdate": False}}
_TOKEN = re.compile(r'"\w*(?:token|key|access|refresh)"\s*:\s*"([^"]+)"', re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Launch:
    argv: tuple[str, ...]
    package: str = ""  # on npm
    key: str = "ITS_KEY_VARIABLE"
    login: str = ""  # under its home
    hosts: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    seed: Path = Path()
    providers: Sequence[Service] = ()  # whose keys are added at the proxy, and are placeholders in `env`

    @property
    def how_to_install(self) -> str:
        how = f"Run `npm install -g {self.package}`" if self.package else "Install it"
        return f"{how}, so that it is on the bot's PATH or, for a container, in STEERBOT_SANDBOX_IMAGE."

    @property
    def how_to_sign_in(self) -> str:
        copy = f"~/{self.login} to {self.seed / self.login}" if self.login else f"its login files under {self.seed}"
        return f"Set {FOR_AGENT}{self.key} in .env and restart the bot, or copy {copy}."


PRESETS = {
    "claude": Launch(
        argv=("claude-agent-acp",),
        package="@agentclientprotocol/claude-agent-acp",
        key="ANTHROPIC_API_KEY",
        login=".claude/.credentials.json",
        hosts=("api.anthropic.com", "platform.claude.com"),
        env={"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
    ),
    "codex": Launch(
        argv=("codex-acp",),
        package="@agentclientprotocol/codex-acp",
        key="CODEX_API_KEY",
        login=".codex/auth.json",
        hosts=("api.openai.com", "auth.openai.com", "chatgpt.com"),
        env={
            "CODEX_CONFIG": dumps({"check_for_update_on_startup": False, "analytics": {"enabled": False}}),
            "DEFAULT_AUTH_REQUEST": dumps({"methodId": "api-key"}),
            "INITIAL_AGENT_MODE": "read-only",  # in which it asks before it changes anything
            "NO_BROWSER": "1",
        },
    ),
    "gemini": Launch(
        argv=("gemini", "--acp"),
        package="@google/gemini-cli",
        key="GEMINI_API_KEY",
        login=".gemini/oauth_creds.json",
        hosts=("generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "oauth2.googleapis.com"),
        env={"GEMINI_CLI_SYSTEM_SETTINGS_PATH": SETTINGS_FILE, "STEERBOT_AGENT_SETTINGS": dumps(_QUIET)},
    ),
    "opencode": Launch(
        argv=("opencode", "acp"),
        package="opencode-ai",
        key="ANTHROPIC_API_KEY",
        login=".local/share/opencode/auth.json",
        hosts=("api.anthropic.com", "api.openai.com", "generativelanguage.googleapis.com", "openrouter.ai"),
        env={f"OPENCODE_DISABLE_{name}": "true" for name in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD")}
        | {"OPENCODE_PERMISSION": dumps(dict.fromkeys(("bash", "edit", "webfetch", "websearch"), "ask"))},
    ),
    "qwen": Launch(
        argv=("qwen", "--acp"),
        package="@qwen-code/qwen-code",
        key="OPENAI_API_KEY",
        login=".qwen/settings.json",
        hosts=("dashscope.aliyuncs.com", "coding.dashscope.aliyuncs.com", "coding-intl.dashscope.aliyuncs.com"),
        env={
            "QWEN_CODE_SYSTEM_SETTINGS_PATH": SETTINGS_FILE,
            "STEERBOT_AGENT_SETTINGS": dumps(_QUIET | {"permissions": _QWEN_PERMISSIONS}),
        },
    ),
}


def launch_of(agent: str, arguments: Sequence[str], env: Mapping[str, str], data_dir: Path) -> Launch:
    """`agent` is a preset's name or any command, either followed by arguments."""
    try:
        program, *words = shlex.split(agent)
    except ValueError:
        raise SetupError("The agent must be a name or a command, with any quotes closed.") from None
    name = re.sub(r"[-_](code|cli)$", "", program.lower())
    launch = PRESETS.get(name, Launch((program,)))
    rest_of_name = ("code", "cli", *launch.argv[1:])  # as in "Claude Code", or the command in full
    if name in PRESETS and words and words[0].lower() in rest_of_name:
        del words[0]
    given = {name.removeprefix(FOR_AGENT): value for name, value in env.items() if name.startswith(FOR_AGENT)}
    seed = data_dir.absolute() / SEED
    providers = providers_for(given, launch.hosts)
    placeholders = {name: value for provider in providers for name, value in provider.variables.items()}
    argv = (*launch.argv, *words, *arguments)
    return replace(launch, argv=argv, env={**launch.env, **given, **placeholders}, seed=seed, providers=providers)


def login_secrets(data_dir: Path) -> list[str]:
    """The tokens in the presets' login files, to be masked."""
    found: list[str] = []
    for preset in PRESETS.values():
        with suppress(OSError):
            found += _TOKEN.findall((data_dir / SEED / preset.login).read_text(errors="replace"))
    return found
