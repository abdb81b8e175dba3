import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

from adapters.discord import app, platform
from bot.core.commands import COMMANDS, SHORTCUT_NAME
from bot.core.errors import SetupError
from tests.fakes import discord_world as d

ROOT = Path(__file__).parents[3]


def test_the_platform_loads_without_its_sdk():
    code = "import sys, adapters.discord; assert not {'discord', 'aiohttp'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


async def test_the_manifest_is_in_step_with_the_code(stage, adapter):
    manifest = json.loads((ROOT / "manifests/discord.json").read_text())
    assert set(manifest["intents"]) == {name for name, on in adapter.client.intents if on} - {"messages", "reactions"}
    assert stage.fake.session["intents"] == 46593
    assert manifest["install_params"] == {"scopes": list(app.SCOPES), "permissions": str(stage.fake.permissions)}
    assert stage.fake.permissions == sum(app.PERMISSIONS.values())
    assert manifest["permission_names"] == list(app.PERMISSIONS)
    registered = [command["name"] for command in await stage.until(lambda: stage.fake.commands)]
    assert manifest["commands"] + manifest["message_commands"] == registered == [*COMMANDS, SHORTCUT_NAME]


@pytest.mark.parametrize(
    ("setting", "value"), [("DISCORD_BOT_TOKEN", ""), ("DISCORD_BOT_TOKEN", "a b"), ("DISCORD_GATEWAY_URL", "nope")]
)
def test_a_malformed_setting_is_named(setting, value):
    with pytest.raises(SetupError, match=setting):
        platform.adapter({"DISCORD_BOT_TOKEN": "a.b.c", setting: value})


async def test_a_wrong_token_or_a_missing_intent_ends_the_run_with_its_fix(stage, port):
    stage.fake.content_intent = False
    with pytest.raises(SetupError, match="Turn on Message Content Intent"):
        await stage.adapter().run(port)
    stage.env["DISCORD_BOT_TOKEN"] = "wrong.secret"
    with pytest.raises(SetupError, match="Reset Token") as error:
        await stage.adapter().run(port)
    assert "wrong.secret" not in str(error.value)
    assert "Reset Token" in (await platform.check(stage.env))[0].fix


async def test_an_outage_at_start_is_outlasted(stage, port):
    stage.fake.outages.update(get_user=2, gateway=1)
    task = asyncio.create_task(stage.adapter().run(port))
    await port.until(lambda: "up" in port.links)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled() and not +stage.fake.outages


async def test_check_gives_the_invite_link_and_a_fix_for_each_fault(stage):
    checks = await platform.check({**stage.env, "DISCORD_BOT_TOKEN": f" Bot {stage.fake.token}\n"})
    assert not any(check.fix for check in checks)
    assert any(f"client_id={stage.fake.bot}&" in check.finding for check in checks)
    stage.fake.content_intent, stage.fake.application["bot_public"] = False, True
    stage.fake.permissions &= ~d.REACT
    intent, public, server = (check for check in await platform.check(stage.env) if check.fix)
    assert "Message Content" in intent.fix and "Public Bot" in public.fix
    assert server.finding == "lacks Add Reactions" and "oauth2/authorize" in server.fix


PRIVATE_PARTS = """
import logging
from discord.gateway import DiscordWebSocket
from discord.http import Route
from adapters.discord import platform
from adapters.discord.config import read_config

env = {"DISCORD_BOT_TOKEN": "a.b.c"}
config = read_config(env)
assert (Route.BASE, str(DiscordWebSocket.DEFAULT_GATEWAY).rstrip("/")) == (config.api_url, config.gateway_url)
Route.BASE = "http://127.0.0.1/api"
assert Route("GET", "/users/@me").url == "http://127.0.0.1/api/users/@me"
logging.basicConfig()
platform.adapter(env)
"""


def test_discord_py_keeps_its_addresses_where_we_set_them_and_says_nothing_about_voice():
    done = subprocess.run([sys.executable, "-c", PRIVATE_PARTS], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
