import pytest

from tests.fakes.service import TOKEN, FakeService
from tests.workspace.conftest import git


@pytest.fixture
async def service(tmp_path):
    server = await FakeService(tmp_path / "service").start()
    yield server
    await server.close()


@pytest.fixture
async def internet(service, monkeypatch):
    """Public forges' names lead to the fake service, through the bot's own upstream proxy."""
    for name in ("https_proxy", "HTTPS_PROXY"):
        monkeypatch.setenv(name, await service.start_proxy())
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1,localhost")
    for name in ("SSL_CERT_FILE", "GIT_SSL_CAINFO"):
        monkeypatch.setenv(name, str(service.ca_file))
    return service


def new_repository(service, name, files=None):
    """On the service, with one commit on main. Returns a checkout that pushes there directly."""
    checkout = service.folder / "checkouts" / name
    git(service.folder, "init", "-q", "--bare", "-b", "main", f"{name}.git")
    git(service.folder, "clone", "-q", f"{name}.git", checkout)
    commit(checkout, files or {"README": "A shop.\n"})
    return checkout


def commit(checkout, files, message="Upstream's work"):
    for path, text in files.items():
        (checkout / path).write_text(text)
    git(checkout, "add", "-A")
    git(checkout, "commit", "-qm", message)
    git(checkout, "push", "-q", "origin", "HEAD")


def listing(service, *keys, channel=""):
    """The text of a steerbot.toml that has this service."""
    table = [f'url = "{service.url}"', f'ca_file = "{service.ca_file}"', *keys]
    if not any(key.startswith("kind") for key in keys):
        table.append('headers = { Authorization = "Bearer ${OPS_TOKEN}" }')
    return "\n".join(["[services.ops]", *table, "[defaults]", 'services = ["ops"]', channel])


async def begin(bot, service, *keys, channel="", **settings):
    bot.env["OPS_TOKEN"] = TOKEN
    await bot.start(listing(service, *keys, channel=channel), **settings)
    return await bot.begin()


async def sh(model, request, command, **options):
    request.call("shell", command=command, **options)
    return await model.next()


def prompt_text(bot, thread, number=1):
    """From its heading on, over all its pages."""
    texts = [post.text for post in bot.stage.posts(thread)]
    starts = [index for index, text in enumerate(texts) if "Approval needed" in text]
    return "\n".join(texts[starts[number - 1] :])
