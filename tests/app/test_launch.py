"""What a launch loads."""

import gc
import re
import sys

import pytest

from bot.app.importing import importing

UNUSED = (
    *("discord", "prompt_toolkit", "mcp", "acp", "asyncpg", "kubernetes_asyncio", "opentelemetry.sdk"),
    *("cryptography", "yaml", "markdown_it"),
    *("adapters.discord.adapter", "adapters.terminal", "bot.cli.tour", "bot.cli.chat", "bot.app.monitoring"),
    *("bot.loop", "bot.acp.driver", "bot.audit", "bot.triggers.webhooks", "bot.services.access"),
    *("bot.tools.mcp", "bot.tools.pull_request", "bot.tools.converter", "bot.store.postgres"),
)
# LiteLLM imports some of those for itself, so the list is taken as its import begins.
LISTING = """
import sys
from bot.cli.main import main

def list_modules(event, arguments):
    if event == "import" and arguments[0] == "litellm":
        print("imported:", *sys.modules, flush=True)

sys.addaudithook(list_modules)
main(["serve"])
"""


@pytest.mark.stores("sqlite")
async def test_a_plain_set_up_imports_nothing_that_it_does_not_use(served, model):
    await served.start(command=(sys.executable, "-c", LISTING))
    await served.stage.mention("Hello")
    await model.next()
    imported = set(re.search(r"^imported: (.*)", served.log, re.MULTILINE)[1].split())
    assert "slack_bolt" in imported
    assert imported.intersection(UNUSED) == set()


def test_collections_go_on_after_an_import_that_fails():
    with pytest.raises(ImportError), importing():
        assert not gc.isenabled()
        raise ImportError
    assert gc.isenabled()


def test_a_block_that_imports_nothing_keeps_nothing_from_the_collector():
    with importing():
        made = []
    assert any(each is made for each in gc.get_objects())
