"""`steerbot doctor --live`, as a process and with each kind of failure."""

import asyncio
import re

import pytest

from bot.chat.rate_limits import RateLimiter
from bot.cli import live_check
from bot.cli.live import live
from bot.core.errors import SetupError
from tests.cli.test_serve import command
from tests.fakes import discord_world as d
from tests.fakes.stages.base import paced


def own_posts(chat):
    if chat.name == "slack":
        return [post for posts in chat.fake.posts.values() for post in posts.values()]
    return [post for channel in list(chat.fake.channels) for post in chat.posts(channel)]


async def do_as_asked(chat):
    (prompt,) = await chat.until(lambda: [post for post in own_posts(chat) if "Press me" in post.buttons])
    await chat.click(prompt, "Press me")
    await chat.react(prompt, "✅")


def failures(table):
    """Each failed row's subject and fix, which may go on over several lines."""
    rows = re.findall(r"^FAIL +(.+?)  +.+?  +(.+(?:\n {8,}.+)*)", table, re.MULTILINE)
    return {subject: " ".join(fix.split()) for subject, fix in rows}


@pytest.mark.on("slack", "discord")
async def test_a_working_app_passes_in_one_thread_and_no_model_is_called(served, chat, model):
    (status, out, err), _ = await asyncio.gather(command(served, "doctor", "--live", chat.channel), do_as_asked(chat))
    assert (status, failures(out), err) == (0, {}, "")
    assert all(f"ok  {row}" in out for row in ("Download", "Hear its own edit", "Hear a click", "Reply privately"))
    assert len({post.thread for post in own_posts(chat) if post.text.count("private reply") == 0}) == 1
    assert {who for post in own_posts(chat) for who in post.pings} == {chat.ids["alice"]}
    assert model.requests == [] and not any(post.previews for post in own_posts(chat))


@pytest.fixture
def impatient(chat, monkeypatch):
    monkeypatch.setattr(live_check, "ECHO_SECONDS", 0.2)
    monkeypatch.setattr(live_check, "PERSON_SECONDS", 0)
    monkeypatch.setattr(live_check, "_SHARING_PAUSES", ())
    monkeypatch.setattr(live_check, "RateLimiter", lambda limits: RateLimiter(paced(limits, None)))


@pytest.mark.usefixtures("impatient")
async def test_on_slack_each_failure_has_its_fix_and_the_rest_still_runs(served, chat, capsys):
    chat.fake.sends_events = False
    chat.fake.scopes -= {"files:read", "reactions:write"}
    assert await live(f"slack:{chat.channel}", served.env) == 1
    failed = failures(capsys.readouterr().out)
    assert [subject for subject, fix in failed.items() if "which scope to add" in fix] == ["React ✅", "Download"]
    assert "Event Subscriptions" in failed["Hear its own post"] and "Interactivity" in failed["Hear a click"]
    assert "Edit" not in failed and "These failed" in own_posts(chat)[-1].text


@pytest.mark.on("discord")
@pytest.mark.usefixtures("impatient")
async def test_on_discord_a_missing_permission_is_named(served, chat, capsys):
    chat.fake.permissions &= ~d.ATTACH
    assert await live(chat.channel, served.env) == 1
    assert "Attach Files" in failures(capsys.readouterr().out)["Upload"]


async def test_a_channel_without_the_bot_or_a_wrong_token_ends_it_with_the_fix(served, chat, capsys):
    chat.fake.outside.add(chat.channel)
    assert await live(chat.channel, served.env) == 1
    assert "/invite" in failures(capsys.readouterr().out)["Post in the channel"]
    assert await live(chat.channel, served.env | {"SLACK_BOT_TOKEN": "xoxb-wrong"}) == 1
    assert "rejected SLACK_BOT_TOKEN" in failures(capsys.readouterr().out)["Stay connected"]
    with pytest.raises(SetupError, match="--live takes a channel's id"):
        await live("#general", served.env)


async def test_it_does_not_share_events_with_a_bot_that_is_running(bot, chat):
    with pytest.raises(SetupError, match="Stop it first"):
        await live(chat.channel, bot.env)
