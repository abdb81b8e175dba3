import os

import pytest

from tests.real.cluster.cluster import VARIABLE, Cluster
from tests.real.cluster.release import release_on


def pytest_addoption(parser):
    parser.addoption("--faults", type=int, default=50, help="how many faults the cluster's proof has")
    parser.addoption("--fault-seed", type=int, default=0, help="which decides their order and timing")


def pytest_configure(config):
    config.addinivalue_line("markers", "cluster: needs the test cluster; given to each test that uses its fixture")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "cluster" in item.fixturenames:
            item.add_marker("cluster")


@pytest.fixture(scope="session")
def cluster():
    if VARIABLE not in os.environ:
        pytest.fail("This test needs a cluster. Run: python -m tests.real.cluster run pytest ...", pytrace=False)
    return Cluster(os.environ[VARIABLE])


@pytest.fixture(scope="session")
def steerbot_image(cluster):
    """The name of an image that holds the source as it is now."""
    return cluster.load()


@pytest.fixture
def namespace(cluster):
    with cluster.namespace() as name:
        yield name


@pytest.fixture
async def release(cluster, chat, model, tmp_path):
    async with release_on(cluster, chat, model, tmp_path) as release:
        yield release
