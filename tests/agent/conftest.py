import asyncio
import os
import threading

import pytest

from bot.config.secrets import names_a_secret
from bot.config.settings import PREFIX


@pytest.fixture(autouse=True)
def settings(model, tmp_path, monkeypatch):
    """The environment of a program that uses the API, with nothing of whoever runs the tests."""
    for name in [name for name in os.environ if name.startswith(PREFIX) or names_a_secret(name)]:
        monkeypatch.delenv(name)
    env = model.env | {"STEERBOT_DATA_DIR": str(tmp_path / "data"), "STEERBOT_SANDBOX": "none"}
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    return env


def begin(agent, task="do the job"):
    return asyncio.create_task(agent.astart(task))


async def reached(event: threading.Event):
    assert await asyncio.to_thread(event.wait, 30)
