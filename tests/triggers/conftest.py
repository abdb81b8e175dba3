import json
import time
from dataclasses import replace

import aiohttp
import pytest

from bot.core.events import ThreadPlaced

SECRET = "hook-6d1f0b7a92c44e35"
NEVER_SOON = 'cron = "0 0 29 2 *"'


def table(chat, *keys, name="watch", owner="alice", task='task = "Check the jobs."'):
    lines = [f'channel = "{chat.name}:{chat.channel}"', f'owner = "{chat.ids[owner]}"', task, *keys]
    return "\n".join([f"[triggers.{name}]", *lines, ""])


def triggers_of(bot):
    return bot.host.triggers.platforms[bot.stage.name]


async def come_due(bot, name="watch", ago=0, wakes=True):
    """As if its time had come that many seconds ago. Unless it `wakes`, only the next process notices."""
    triggers = triggers_of(bot)
    book = triggers._book
    async with book.lock(name):
        standing = await triggers.scheduler.standing_of(book.trigger(name))
        await book.save(name, replace(standing, due=time.time() - ago))
    if wakes:
        triggers.scheduler.wake([name])


async def settled(bot, name="watch"):
    """The trigger's standing, once it has done all that it can for now."""
    triggers = triggers_of(bot)
    await triggers.scheduler._attend(name)
    return triggers._book.standings.get(name)


async def opened(bot, number=1):
    """The id of the `number`th thread that a trigger has put in the channel."""
    return (await bot.until(lambda: bot.events(ThreadPlaced)[number - 1 :]))[0].id


def top_level(chat):
    """The bot's posts in the channel itself."""
    if chat.name == "discord":
        return chat.posts(chat.channel)
    return [post for posts in chat.fake.posts.values() for post in posts.values() if post.id == post.thread]


class Sender:
    def __init__(self, bot, session):
        self._bot, self._session = bot, session

    async def start(self, *keys, toml=None, **settings):
        bot = self._bot
        bot.env["HOOK_SECRET"] = SECRET
        await bot.start(toml or table(bot.stage, 'secret = "${HOOK_SECRET}"', *keys), webhook_port=0, **settings)
        self.port = await bot._running.enter_async_context(bot.host.triggers.taking_webhooks())

    async def send(self, payload, id=None, name="watch", headers=None):
        """The status, and the reply's text."""
        headers = {"Authorization": f"Bearer {SECRET}"} if headers is None else headers
        headers |= {"Idempotency-Key": id} if id else {}
        body = json.dumps(payload) if isinstance(payload, dict) else payload
        async with self._session.post(
            f"http://127.0.0.1:{self.port}/hooks/{name}", data=body, headers=headers
        ) as reply:
            return reply.status, (await reply.text()).strip()


@pytest.fixture
async def hooks(bot):
    async with aiohttp.ClientSession() as session:
        yield Sender(bot, session)
