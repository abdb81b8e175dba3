import asyncio

import pytest

from bot.cli import doctor as module
from bot.cli.doctor import doctor
from tests.fakes.model import FakeModel
from tests.fakes.stages.discord import DiscordStage
from tests.fakes.stages.slack import SlackStage


@pytest.fixture
async def working(tmp_path, monkeypatch):
    """Settings for both platforms and a model, all of which answer."""
    monkeypatch.chdir(tmp_path)
    model = FakeModel()
    model.auto = lambda request: request.say("OK")
    servers = [SlackStage(), DiscordStage(), model]
    env = {"STEERBOT_DATA_DIR": str(tmp_path / "data"), "STEERBOT_SANDBOX": "none", "STEERBOT_ALLOWED_USERS": "U1"}
    for server in servers:
        await server.start()
        env |= server.env
    yield env
    for server in servers:
        await server.close()
        assert not server.faults


def failures(output):
    failed = output.split("FAIL  ")[1:]
    assert all("Fix: " in part for part in failed)
    return [part.split(":")[0].split()[0] for part in failed]


async def test_a_working_installation_passes(working, capsys):
    assert await doctor(working) == 0
    output = capsys.readouterr().out
    assert all(f"ok    {subject}" in output for subject in ("Slack", "Discord", "Model", "Sandbox", "Data", "Allowed"))


async def test_every_fault_is_found_in_one_go_and_no_secret_shown(working, capsys, tmp_path, monkeypatch):
    (tmp_path / "steerbot.toml").write_text("[defualts]")
    monkeypatch.setenv("PATH", str(tmp_path))
    wrong = dict.fromkeys(("SLACK_BOT_TOKEN", "DISCORD_BOT_TOKEN", "STEERBOT_API_KEY"), "xoxb-hunter2-0123")
    wrong |= {"STEERBOT_ALLOWED_USERS": "", "STEERBOT_DATA_DIR": "steerbot.toml/x", "STEERBOT_SANDBOX": "auto"}
    assert await doctor(working | wrong) == 1
    output = capsys.readouterr().out
    assert set(failures(output)) == {"steerbot.toml", "Allowed", "Slack", "Discord", "Model", "Data", "Sandbox"}
    assert "hunter2" not in output


async def test_a_bad_setting_does_not_hide_the_platforms(working, capsys):
    working["DISCORD_BOT_TOKN"] = working.pop("DISCORD_BOT_TOKEN")
    assert await doctor(working | {"STEERBOT_MAX_RUNS": "many"}) == 1
    output = capsys.readouterr().out
    assert failures(output) == ["Settings", "Discord"]
    assert "ok    Slack" in output and "Rename it to DISCORD_BOT_TOKEN" in output


async def test_the_terminal_alone_needs_only_a_model(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert await doctor({"STEERBOT_DATA_DIR": "data", "STEERBOT_SANDBOX": "none"}) == 1
    assert failures(capsys.readouterr().out) == ["Model"]


async def test_a_check_that_hangs_is_a_failure(monkeypatch):
    class Silent:
        title = "Silent"

        def configured(self, env):
            return True

        async def check(self, env):
            await asyncio.Event().wait()

    monkeypatch.setattr("bot.cli.checks.CHECK_SECONDS", 0.01)
    [check] = await module.check_platform(Silent(), {})
    assert "no answer" in check.finding and check.fix
