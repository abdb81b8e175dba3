"""Writes format-2.sql: a DM with screenshots, long outputs, a cleared context and an open approval.

It must run in a checkout of the release with format 2: `python -m tests.store.make_format_2 > format-2.sql`.
"""

import asyncio
import sqlite3
import tempfile
from contextlib import closing

from tests.fakes.model import FakeModel
from tests.fakes.pictures import picture
from tests.fakes.stages.slack import SlackStage
from tests.rig import Rig


async def _work_in_a_dm(bot):
    chat, model = bot.stage, bot.model
    thread = (await chat.dm("!help")).thread
    await chat.say(thread, "look at this", files={"old.png": picture(8, 8)})
    (await model.next()).call("shell", command="seq -f old%g 700")
    (await model.next()).say("Seen.")
    await bot.idle(thread)
    await chat.dm("!new")
    await chat.say(thread, "and at this", files={"new.png": picture(9, 9)})
    (await model.next()).call("shell", command="seq -f new%g 700")
    (await model.next()).call("deploy", what="prod")
    await bot.approval(thread)


async def main(folder):
    chat, model = SlackStage(), FakeModel()
    await chat.start()
    await model.start()
    bot = await Rig(chat, model, folder).start()
    await _work_in_a_dm(bot)
    await bot.stop()
    await model.close()
    await chat.close()
    with closing(sqlite3.connect(f"{folder}/data/steerbot.db")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (2,), "This checkout does not write format 2."
        print(*db.iterdump(), "PRAGMA user_version = 2;", sep="\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(temporary))
