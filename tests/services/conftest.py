import pytest

from tests.fakes.service import TOKEN, FakeService


@pytest.fixture
async def service(tmp_path):
    server = await FakeService(tmp_path / "service").start()
    yield server
    await server.close()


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
