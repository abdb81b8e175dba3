"""`steerbot doctor`: every check runs whatever the others find, each failure has its fix, and no secret is shown."""

import asyncio
import shutil
import tempfile
from collections.abc import Mapping
from datetime import UTC, datetime
from difflib import get_close_matches

from bot.acp.driver import ExternalDriver
from bot.app.configuration import Configuration
from bot.chat.platform import Check, Platform, installed_platforms
from bot.cli.checks import guarded, report
from bot.cli.database_check import check_database
from bot.cli.mcp_check import check_mcp_servers
from bot.cli.model_checks import check_models
from bot.cli.sandbox_check import check_sandbox, trial_workspaces
from bot.cli.service_checks import check_services
from bot.config.file import Config, load_config
from bot.config.secrets import Masker
from bot.config.settings import Settings, load_settings
from bot.core.errors import SetupError
from bot.engine.deafness import deaf_since
from bot.store.opening import has_journal, open_journal
from bot.workspace.base import WorkspaceSpec

MIN_FREE_BYTES = 100 * 2**20


async def doctor(env: Mapping[str, str]) -> int:
    platforms = installed_platforms().values()
    pending = [check_platform(platform, env) for platform in platforms]
    checks: list[Check] = []
    config = Config()
    try:
        settings = load_settings(env)
    except SetupError as error:
        checks.append(Check("Settings", str(error), "Correct .env; the model, sandbox and data folder wait for that."))
    else:
        checks.append(Check("Settings", "valid"))
        try:
            config = load_config(settings, env)
            checks.append(Check(str(settings.config), "not used" if config == Config() else "valid"))
        except SetupError as error:
            checks.append(Check(settings.config.name, str(error), "Correct it as docs/settings.md describes."))
        checks.append(_allowed(settings, config, [platform for platform in platforms if platform.configured(env)]))
        pending += [
            _servers_and_models(Configuration(settings, config, env)),
            _agents(Configuration(settings, config, env)),
            guarded("Data folder", asyncio.to_thread(_data_folder, settings)),
            guarded("Database", check_database(settings)),
            guarded("Sandbox", check_sandbox(settings)),
            guarded("Services", check_services(Configuration(settings, config, env))),
            guarded("Events", _events(settings, env)),
        ]
    masker = Masker(env, config.secrets(env))
    passed = report(checks, masker)
    async with asyncio.TaskGroup() as group:
        for task in [group.create_task(check) for check in pending]:
            passed &= report(await task, masker)
    print("\nAll checks passed." if passed else "\nApply each fix, then run steerbot doctor again.")
    return 0 if passed else 1


async def check_platform(platform: Platform, env: Mapping[str, str]) -> list[Check]:
    if platform.configured(env):
        return await guarded(platform.title, platform.check(env))
    for name in env.keys() - set(platform.settings):
        if meant := get_close_matches(name, platform.tokens, n=1, cutoff=0.93):
            return [Check(platform.title, f"{name} is not a setting", f"Rename it to {meant[0]}.")]
    return [Check(platform.title, "not set up; steerbot setup adds it")]


async def _servers_and_models(configuration: Configuration) -> list[Check]:
    """In turn, since a model's check starts the servers too, and some cannot run twice at once."""
    servers = await check_mcp_servers(configuration)
    return [*servers, *await check_models(configuration.settings, configuration.file, configuration.env)]


async def _events(settings: Settings, env: Mapping[str, str]) -> list[Check]:
    """Only a post can show that events arrive, so this tells what the bot has noticed, and how to find out."""
    checks = []
    for name, platform in installed_platforms().items():
        if not platform.configured(env):
            continue
        subject = f"{platform.title} events"
        how = f"steerbot doctor --live {name}:CHANNEL"
        if since := await _deaf_since(settings, name):
            adapter = await asyncio.to_thread(platform.adapter, env)
            finding = f"none arrived when people wrote, as of {datetime.fromtimestamp(since, UTC):%Y-%m-%d %H:%M} UTC"
            checks.append(Check(subject, finding, f"{adapter.limits.deaf_hint} Then run {how}."))
        else:
            checks.append(Check(subject, f"not tried; {how} shows whether they arrive"))
    return checks


async def _deaf_since(settings: Settings, platform: str) -> float | None:
    if not await has_journal(settings, current=True):  # a check must not migrate it
        return None
    async with open_journal(settings) as journal:
        return await deaf_since(journal, platform)


async def _agents(configuration: Configuration) -> list[Check]:
    async def probe(agent: str) -> list[Check]:
        name = await check_agent(agent, configuration)
        return [Check("Agent", f"{name} starts in the sandbox and opens a session")]

    agents = {configuration.channel(id).agent for id in ("", *configuration.file.channels)}
    return [check for agent in sorted(agents - {""}) for check in await guarded("Agent", probe(agent))]


async def check_agent(agent: str, configuration: Configuration) -> str:
    """In a workspace of its own. Gives the agent's name, or raises `SteerbotError`."""
    driver = ExternalDriver(agent, (), configuration.settings, configuration.env)
    async with trial_workspaces(configuration.settings) as workspaces:
        return await driver.check(workspaces.get("check", WorkspaceSpec(has_agent=True)), configuration.mask)


def _allowed(settings: Settings, config: Config, platforms: list[Platform]) -> Check:
    if settings.allowed_users:
        approvers = ", ".join(settings.approvers) or "whoever started the run"
        return Check("Allowed", f"{', '.join(settings.allowed_users)}; approvals by {approvers}")
    if listed := [heading for heading, section in config.channel_sections().items() if section.allowed_users]:
        return Check("Allowed", f"only those in allowed_users, under {', '.join(listed)}")
    if not platforms:
        return Check("Allowed", "only the terminal is in use, and it needs no list")
    helps = "".join(f"\n{platform.title}: {platform.user_id_help}" for platform in platforms)
    return Check("Allowed", "nobody may use the bot", f"Set STEERBOT_ALLOWED_USERS to ids separated by commas.{helps}")


def _data_folder(settings: Settings) -> list[Check]:
    folder = settings.data_dir
    fix = "Set STEERBOT_DATA_DIR to a folder that this user can write to and that has room."
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        free = shutil.disk_usage(folder).free
    except OSError as error:
        return [Check("Data folder", f"cannot write to {folder} ({error.strerror})", fix)]
    return [Check("Data folder", f"{folder}, {free / 2**30:.1f} GiB free", fix if free < MIN_FREE_BYTES else "")]
