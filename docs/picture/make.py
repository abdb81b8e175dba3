"""Draws the README's picture: `.venv/bin/python -m docs.picture.make`, from the root, after `make test`.

The engine, the Slack adapter and the sandbox are real. The model is scripted, and every word, button and reaction in
the thread is read back from the tests' fake Slack. It needs chromium, fonts-lato and fonts-noto-color-emoji.
"""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack
from html import escape
from pathlib import Path

from PIL import Image, ImageChops

from tests.fakes.model import FakeModel
from tests.fakes.slack import BOT_USER
from tests.fakes.stages.slack import SlackStage
from tests.rig import Rig
from tests.workspace.conftest import git

HERE = Path(__file__).parent
PROJECT = {
    "shop.py": "def total(price, quantity):\n    return price\n",
    "test_shop.py": "from shop import total\n\nassert total(2, 3) == 6\n",
    "deploy.sh": 'echo "Deployed to $1."\n',
}
CHROMIUM_OPTIONS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
    "--force-device-scale-factor=2",
    "--window-size=960,900",
]
STYLE = """
body { margin: 0; background: white; color: #1d1c1d; font: 15px/21px Lato, "Noto Color Emoji", sans-serif }
main { border: 1px solid #c8c8c8; border-radius: 8px; padding: 8px 16px; columns: 2; column-gap: 28px;
       column-rule: 1px solid #e4e4e4 }
article { display: grid; grid-template-columns: 46px 1fr; padding: 6px 0; break-inside: avoid }
.face { width: 36px; border-radius: 6px; align-self: start; background: #2b7a78; color: white; text-align: center;
        font: bold 18px/36px Lato }
.bot .face { background: #3d4a9e }
small { color: #616061; margin-left: 6px }
p, pre { margin: 0; white-space: pre-wrap }
pre { margin: 4px 0; padding: 5px 8px; border: 1px solid #ddd; border-radius: 4px; background: #f7f7f7;
      font: 12.5px/18px monospace }
.mention { color: #1264a3; background: #e8f5fa }
.button, .reaction { display: inline-block; margin: 5px 6px 0 0 }
.button { padding: 2px 12px; border: 1px solid #b5b5b5; border-radius: 4px; font-size: 13px; font-weight: bold }
.danger { color: #c4184f }
.reaction { padding: 1px 8px; border-radius: 12px; background: #efefef; font-size: 13px }
"""


def make_project(folder):
    folder.mkdir()
    for name, text in PROJECT.items():
        (folder / name).write_text(text)
    git(folder, "init", "-q")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Open the shop")
    return folder


async def steered_thread(folder):
    """The thread's messages as HTML, at the moment when the run waits for approval."""
    chat, model = SlackStage(), FakeModel()
    async with AsyncExitStack() as stack:
        for server in (chat, model):
            await server.start()
            stack.push_async_callback(server.close)
        bot = await Rig(chat, model, folder).start(project=make_project(folder / "shop"))
        stack.push_async_callback(bot.stop)

        thread, request = await bot.begin("totals ignore the quantity. Fix that and deploy it")
        request.calls(
            ("edit_file", {"path": "shop.py", "old": "return price", "new": "return price * quantity"}),
            ("shell", {"command": "python3 -B test_shop.py"}),
        )
        await model.next()
        steer = await chat.say(thread, "staging only, production is frozen today", "bob")
        (await model.next()).call("shell", command="sh deploy.sh staging", outside=True)
        await bot.approval(thread)
        await bot.receipt(steer, "🧭")
        await bot.card(thread, "Waiting for approval")
        return [message_html(each, chat.fake) for each in chat.fake.messages.values() if each.seen.thread == thread]


def message_html(stored, slack):
    names = slack.names | {BOT_USER: "steerbot"}
    name, is_bot = names[stored.raw["user"]], stored.seen.from_bot
    typed = stored.raw["text"].replace(f"<@{BOT_USER}>", mention_html(names[BOT_USER]))  # Slack has escaped it
    body = "".join(element_html(block, names) for block in stored.raw.get("blocks", ())) or f"<p>{typed}</p>"
    reactions = "".join(f'<span class="reaction">{emoji} 1</span>' for emoji in stored.seen.reactions)
    return (
        f'<article class="{"bot" if is_bot else "person"}"><div class="face">{name[0].upper()}</div>'
        f"<div><b>{name}</b><small>{'app' if is_bot else 'test user'}</small>{body}<div>{reactions}</div></div>"
        "</article>"
    )


def element_html(element, names):
    inner = "".join(element_html(each, names) for each in element.get("elements", ()))
    match element["type"]:
        case "rich_text" | "actions":
            return f"<div>{inner}</div>"
        case "rich_text_section":
            return f"<p>{inner}</p>"
        case "rich_text_preformatted":
            return f"<pre>{inner}</pre>"
        case "text":
            return escape(element["text"])
        case "user":
            return mention_html(names[element["user_id"]])
        case "button":
            return f'<span class="button {element.get("style", "")}">{escape(element["text"]["text"])}</span>'
    raise ValueError(f"Cannot draw {element}")


def mention_html(name):
    return f'<span class="mention">@{name}</span>'


def screenshot(chromium, page, folder):
    shot = folder / "shot.png"
    options = [*CHROMIUM_OPTIONS, f"--user-data-dir={folder / 'profile'}", f"--screenshot={shot}"]
    if os.geteuid() == 0:
        options.append("--no-sandbox")  # Chromium does not start as root without it
    subprocess.run([chromium, *options, page.as_uri()], check=True, capture_output=True, timeout=120)
    image = Image.open(shot).convert("RGB")
    return image.crop(ImageChops.invert(image).getbbox())


def main():
    chromium = shutil.which("chromium") or sys.exit("Install chromium, which takes the screenshot.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        messages = "".join(asyncio.run(steered_thread(folder)))
        page = folder / "thread.html"
        page.write_text(f'<!doctype html><meta charset="utf-8"><style>{STYLE}</style><main>{messages}</main>')
        image = screenshot(chromium, page, folder)
    image.quantize(256, Image.Quantize.FASTOCTREE).save(HERE / "thread.png", optimize=True)


if __name__ == "__main__":
    main()
