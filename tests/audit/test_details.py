"""A run's page: all that happened, and nothing that a browser would run or load."""

from html.parser import HTMLParser

import pytest

from bot.audit.details import details_page
from bot.audit.trail import Trail
from bot.chat.details import Details
from bot.core import events as e
from bot.core.inputs import MAX_FILE_BYTES, Person, ThreadRef
from tests.audit.conftest import MARKUP, eventful_run, posted_page

OUR_TAGS = (
    "html head meta title style body header main h1 h2 p dl dt dd div ol li time b small details summary pre ins del"
)


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.on("slack", "discord")
async def test_the_button_posts_the_whole_run_as_text_and_the_command_writes_the_same_file(bot, chat, model, steerbot):
    thread = await eventful_run(bot)
    card = await bot.card(thread, "Done")
    assert "not allowed" in (await chat.click(card, "Details", "mallory")).text
    await chat.click(card, "Details", "bob")
    source = await posted_page(bot, thread)

    page = Page(source)
    assert page.tags <= set(OUR_TAGS.split()) and page.text.count(MARKUP) >= 5 and model.key not in source
    rest = page.text
    story = ["alice asked", "I will reproduce it", "[Exit code 1.]", "bob steered", "read before step 3"]
    story += ["Which region?", "alice answered", "$0.25", "Approval needed", "alice approved", "did prod", "completed"]
    for passage in story:
        _, found, rest = rest.partition(passage)
        assert found, passage
    assert "<del>-    return int(amount)</del>\n<ins>+    return round(amount)</ins>" in source
    assert bot.events(e.Whispered)[0].text[:30] not in page.text
    assert await steerbot("runs", bot.events(e.RunStarted)[0].id, "--html") == (0, source, "")


async def test_a_request_for_a_live_runs_details_survives_a_crash(bot, chat, monkeypatch):
    thread, _ = await bot.begin("still going")
    with monkeypatch.context() as patch:
        patch.setattr(Details, "hear", lambda details, records: None)
        await chat.say(thread, "!details")
        await bot.stop()
    await bot.start()
    assert "<dd>live</dd>" in await posted_page(bot, thread)


async def test_a_huge_run_is_cut_to_a_size_that_can_be_posted_and_a_newer_secret_is_masked_first():
    events = [e.RunStarted("r", Person("a", "a"), 0)]
    output = "hunter2 " * 3_700
    for id in map(str, range(400)):
        events += [e.CallPlanned(id, "main", "shell", "{broken", "make"), e.CallFinished(id, "ok", f"{output}end{id}.")]
    trail = Trail("r", ThreadRef("test", "1", "c"), [e.Record(0, "r", event) for event in events])
    page = await details_page(None, trail, lambda text: text.replace("hunter2", "[secret]"))
    assert len(page) <= MAX_FILE_BYTES and b"end0." in page and b"end399." in page and b"hunt" not in page
