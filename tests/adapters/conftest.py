import io

import aiohttp
import pytest

from tests.fakes.stages.port import Recorder


async def download(adapter, file):
    await adapter.download_to(file, copy := io.BytesIO())
    return copy.getvalue()


@pytest.fixture
def port():
    return Recorder()


@pytest.fixture
def sessions(monkeypatch):
    """Every HTTP session that is opened."""
    opened = []
    initialise = aiohttp.ClientSession.__init__

    def note(session, *args, **kwargs):
        initialise(session, *args, **kwargs)
        opened.append(session)

    monkeypatch.setattr(aiohttp.ClientSession, "__init__", note)
    return opened
