import pytest

from bot.models.choice import PROVIDER_KEYS
from tests.fakes.model import FakeModel
from tests.fakes.providers import ALL_WIRES, WIRES
from tests.models.support import vertex_environment


@pytest.fixture(autouse=True)
def no_real_keys(monkeypatch):
    for key in (*PROVIDER_KEYS, "ANTHROPIC_AUTH_TOKEN", "GOOGLE_API_KEY"):
        monkeypatch.delenv(key, raising=False)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_REGION_NAME", "us-east-1")


@pytest.fixture
async def providers(monkeypatch):
    servers = {wire: FakeModel(wire) for wire in ALL_WIRES}
    for server in servers.values():
        await server.start()
    for name, value in vertex_environment(servers["vertex"]).items():
        monkeypatch.setenv(name, value)
    yield servers
    for server in servers.values():
        await server.close()
        assert not server.faults


@pytest.fixture(params=WIRES)
def provider(request, providers):
    """Each of the four main formats."""
    return providers[request.param]


@pytest.fixture(params=ALL_WIRES)
def any_provider(request, providers):
    return providers[request.param]
