"""`steerbot loop --notify` beside `steerbot serve`."""

import asyncio
import signal

import pytest

from bot.core.errors import SetupError, SteerbotError
from tests.loop.conftest import COMPLETE
from tests.triggers.conftest import top_level


async def serving(served, project):
    await served.start()
    project.env |= served.env
    async with asyncio.timeout(30):
        while not any(served.folder.glob("data/locks/*.socket")):
            await asyncio.sleep(0.01)


async def test_the_server_runs_the_loop_in_its_folder_and_resumes_it_after_a_restart(served, chat, model, project):
    (project.root / ".env").write_text("DATABASE_PASSWORD=hunter2\n")
    (project.root / "steerbot.toml").write_text("")
    await serving(served, project)
    with pytest.raises(SetupError, match="has others for STEERBOT_MAX_DAILY_COST"):
        await project.start("--notify", chat.channel, max_daily_cost=1)

    following = project.start("--notify", chat.channel)
    (await model.next()).call("shell", command="cat .env; echo x > steerbot.toml; touch here")
    assert "hunter2" not in (await model.next()).last
    assert (project.root / "here").exists() and not (project.root / "steerbot.toml").read_text()
    await served.kill()
    with pytest.raises(SteerbotError, match="resumes with it"):
        await following
    with pytest.raises(SetupError, match="Reply stop in its thread first"):
        await project.start("--undo")

    await served.start()
    await model.next()
    following = project.start()
    (opening,) = top_level(chat)
    await chat.say(opening.thread, "use tabs", user="bob")
    assert "use tabs" in (await project.finish(1)).last
    await project.finish(2, words=COMPLETE)
    assert await following == 0
    assert served.said(opening.thread, "The loop is complete.") and "TASK-2" in project.git("log", "-1")


@pytest.mark.on("discord")
async def test_ctrl_c_stops_a_loop_that_the_server_runs(served, chat, model, project):
    await serving(served, project)
    command = await project.launch("loop", "--notify", chat.channel)
    request = await model.next()
    while b"Iteration 1" not in await command.stdout.readline():
        pass
    command.send_signal(signal.SIGINT)
    await request.closed()
    assert await command.wait() == 130
