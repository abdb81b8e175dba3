import asyncio

import pytest

from bot.cli import commands
from bot.cli.main import main
from tests.run.test_background import answered

MARKUP = "<script>document.title='ran'</script><img src=missing.png></pre></details><!--"


@pytest.fixture
def steerbot(bot, capsysbinary, monkeypatch):
    """Runs the command on the bot's data folder, and gives its exit code, output and errors."""
    monkeypatch.setattr(commands, "read_env", lambda: bot.env)
    monkeypatch.setattr(commands, "export_env", lambda env: None)
    monkeypatch.setattr(commands, "cancel_on_signals", lambda: None)

    def call(words):
        try:
            return main(words)
        except SystemExit as exit:
            return exit.code

    async def run(*words):
        code = await asyncio.to_thread(call, words)
        return code, *(text.decode() for text in capsysbinary.readouterr())

    return run


async def eventful_run(bot):
    """With markup wherever people, models and tools can write. Returns its thread."""
    chat, model = bot.stage, bot.model
    thread, request = await bot.begin(f"Fix the rounding in checkout {MARKUP}")
    source = "def total(items):\n    amount = sum(items)\n    return int(amount)\n"
    request.calls(("write_file", {"path": "shop.py", "content": source}), text=f"I will reproduce it. {MARKUP}")
    request = await answered(model, await model.next(), "shell", command=f'echo "{MARKUP} {"w" * 200}"; exit 1')
    await chat.say(thread, "round half up, and not down", "bob")
    await request.closed()
    await chat.say(thread, "lunch?", to="bob")
    edit = {
        "old": "    amount = sum(items)\n    return int(amount)",
        "new": "    amount = sum(items)\n    return round(amount)",
    }
    request = await answered(model, await model.next(), "edit_file", path="shop.py", edits=[edit])
    request.call("decide", question="Which region?", options=["EU", "US"])
    await chat.click(await bot.post(thread, "Which region?"), "1. EU")
    (await model.next()).calls(("deploy", {"what": "prod"}), cost=0.25)
    await chat.react(await bot.approval(thread), "✅")
    (await model.next()).say(f"Totals now round properly. The key was {model.key}.")
    await bot.card(thread, "Done")
    await bot.idle(thread)
    return thread


async def posted_page(bot, thread):
    [page] = await bot.until(lambda: [data for post in bot.stage.posts(thread) for data in post.files.values()], thread)
    return page.decode()
