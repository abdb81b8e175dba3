"""A run's Details in real Chromium: light and dark, on a desk and on a phone."""

import asyncio
import html
import json
import os
import re

import pytest
from PIL import Image

from tests.audit.conftest import eventful_run, posted_page

CHROMIUM = [
    "chromium",
    "--headless",
    "--disable-gpu",
    "--disable-background-networking",
    "--allow-file-access-from-files",
]
CHROMIUM += ["--no-first-run", "--disable-component-update", "--disable-sync", "--hide-scrollbars"]
CHROMIUM += ["--no-sandbox"] if os.geteuid() == 0 else []
# Chromium's window has a least width, and the page runs no script, so another page frames and measures it.
FRAME = """<body style="margin:0"><iframe src="run.html" style="border:0;width:{width}px;height:2400px" onload="
const page = this.contentDocument;
page.querySelectorAll('details').forEach(each => each.open = true);
document.title = JSON.stringify({{title: page.title, width: page.documentElement.scrollWidth,
    loaded: this.contentWindow.performance.getEntriesByType('resource').length,
    foreign: page.querySelectorAll('script, img').length,
    items: page.querySelectorAll('ol > li').length}})"></iframe>"""


@pytest.mark.parametrize(("width", "is_dark"), [(1000, False), (1000, True), (360, False), (360, True)])
async def test_the_page_fits_follows_the_theme_and_runs_and_loads_nothing(bot, chat, tmp_path, width, is_dark):
    thread = await eventful_run(bot)
    await chat.say(thread, "!details")
    source = await posted_page(bot, thread)
    (tmp_path / "run.html").write_text(source)
    (tmp_path / "frame.html").write_text(FRAME.format(width=width))
    options = [f"--user-data-dir={tmp_path / 'profile'}", f"--screenshot={tmp_path / 'page.png'}", "--dump-dom"]
    options += [f"--window-size={width},2400", f"--blink-settings=preferredColorScheme={0 if is_dark else 1}"]
    browser = await asyncio.create_subprocess_exec(
        *CHROMIUM, *options, (tmp_path / "frame.html").as_uri(), stdout=asyncio.subprocess.PIPE
    )
    seen = json.loads(html.unescape(re.search("<title>(.*?)</title>", (await browser.communicate())[0].decode())[1]))
    assert seen.pop("title").startswith("Run ")
    assert seen == {"width": width, "loaded": 0, "foreign": 0, "items": source.count("<li ")}
    with Image.open(tmp_path / "page.png") as picture:
        assert (picture.convert("L").getpixel((2, 2)) < 128) == is_dark
