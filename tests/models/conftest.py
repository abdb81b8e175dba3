import pytest

from bot.models.choice import PROVIDER_KEYS
from tests.fakes.model import FakeModel
from tests.fakes.model_wires import WIRES


@pytest.fixture(autouse=True)
def no_real_keys(monkeypatch):
    for key in (*PROVIDER_KEYS, "ANTHROPIC_AUTH_TOKEN", "GOOGLE_API_KEY"):
        monkeypatch.delenv(key, raising=False)


@pytest.fixture
async def providers():
    servers = {wire: FakeModel(wire) for wire in WIRES}
    for server in servers.values():
        await server.start()
    yield servers
    for server in servers.values():
        await server.close()
        assert not server.faults


@pytest.fixture(params=WIRES)
def provider(request, providers):
    return providers[request.param]
