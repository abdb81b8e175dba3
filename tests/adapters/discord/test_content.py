"""All that a Discord message can carry is read, or else named."""

import pytest

from bot.core.inputs import PREVIEW, Previews
from tests.adapters.conftest import download
from tests.adapters.discord.conftest import running
from tests.fakes import discord_world as d

COMPONENTS_V2 = 1 << 15
EMBED = {"type": "rich", "title": "Disk full", "fields": [{"name": "Host", "value": "db-1", "inline": False}]}


@pytest.fixture
def read(stage, port, adapter):
    async def read(text="", **fields):
        await stage.post(stage.channel, f"<@{stage.fake.bot}> {text}", **fields)
        return port.inputs[-1]

    return read


def hosted(stage, name, data):
    return stage.fake.new_message(stage.channel, stage.ids["bob"], "", files={name: data})["attachments"][0]


async def test_a_forward_has_its_embeds_and_files(stage, adapter, read):
    snapshot = {"type": 0, "content": "", "timestamp": d.now(), "edited_timestamp": None, "embeds": [EMBED]}
    snapshot["attachments"] = [hosted(stage, "a.log", b"boom")]
    message = await read("why?", message_snapshots=[{"message": snapshot}])
    (quote,) = message.quotes
    assert (message.text, quote.text, message.unreadable) == ("why?", "(forwarded)\nDisk full\nHost: db-1", ())
    assert await download(adapter, quote.files[0]) == b"boom"


async def test_a_reply_to_an_alert_in_components_quotes_all_of_it(stage, adapter, read):
    link = {"type": 2, "style": 5, "label": "Runbook", "url": "https://a.test/r"}
    pictures = [{"media": {"url": url}} for url in (hosted(stage, "g.png", b"png")["url"], "https://a.test/h.png")]
    parts = [
        {"type": 10, "content": "# Disk full"},
        {"type": 14},
        {"type": 9, "components": [{"type": 10, "content": "on db-1"}], "accessory": link},
        {"type": 12, "items": pictures},
        {"type": 1, "components": [{"type": 2, "style": 1, "label": "Ack", "custom_id": "ack"}]},
    ]
    alert = stage.fake.add_message(stage.channel, stage.ids["alertbot"], "", flags=COMPONENTS_V2)
    alert["components"] = [{"type": 17, "components": parts}]
    message = await read("why?", reply_to=alert["id"])
    (quote,) = message.quotes
    lines = ["# Disk full", "on db-1", "Runbook (https://a.test/r)", "(picture or file: https://a.test/h.png)"]
    assert sorted(quote.text.splitlines()) == sorted(lines)
    assert await download(adapter, quote.files[0]) == b"png"
    assert quote.unreadable == ("h.png, which is not stored on Discord",)


async def test_a_message_of_nothing_but_unknown_parts_is_named(stage, read):
    alert = stage.fake.add_message(stage.channel, stage.ids["alertbot"], "", components=[{"type": 99}])
    assert "a kind that I do not know" in (await read("why?", reply_to=alert["id"])).quotes[0].unreadable[0]


async def test_polls_and_stickers_are_read(read):
    answers = [{"answer_id": number, "poll_media": {"text": day}} for number, day in enumerate(("Mon", "Tue"), 1)]
    poll = {"question": {"text": "When?"}, "answers": answers, "expiry": d.now(), "allow_multiselect": False}
    poll["results"] = {"is_finalized": False, "answer_counts": [{"id": 2, "count": 3, "me_voted": False}]}
    message = await read(poll=poll | {"layout_type": 1}, sticker_items=[{"id": "1", "name": "wave", "format_type": 1}])
    assert message.quotes[0].text == "(sticker: wave)\nPoll: When?\n- Mon (0 votes)\n- Tue (3 votes)"


async def test_a_preview_that_comes_after_its_message_is_passed_on(stage, port, adapter):
    seen = await stage.mention("https://a.test/7")
    stage.stored(seen)["embeds"] = [{"type": "article", "url": "https://a.test/7", "title": "Bug 7"}]
    await stage.fake.emit_message("MESSAGE_UPDATE", stage.stored(seen))
    (previews,) = await port.until(lambda: [each for each in port.inputs if isinstance(each, Previews)])
    assert [(quote.author, quote.text) for quote in previews.quotes] == [(PREVIEW, "Bug 7\nhttps://a.test/7")]


# Whether each channel is for the on-call role alone, who links, and whether it is read.
@pytest.mark.parametrize(
    ("there", "here", "sender", "is_read"),
    [
        ("open", "open", "alice", True),
        ("open", "closed", "bob", True),
        ("closed", "open", "bob", False),
        ("closed", "closed", "bob", True),
        ("closed", "dm", "bob", True),
        ("closed", "dm", "alice", False),
        ("open", "dm", "stranger", False),
        ("private thread", "dm", "bob", False),
    ],
)
async def test_a_linked_message_is_read_only_if_everyone_here_may(stage, port, there, here, sender, is_read):
    fake = stage.fake
    fake.everyone = d.VIEW | d.HISTORY
    rules = [{"id": role, "type": 0, "allow": str(d.VIEW), "deny": "0"} for role in (fake.oncall, fake.bot_role)]
    rules.append({"id": fake.guild, "type": 0, "allow": "0", "deny": str(d.VIEW)})

    async def make(kind):
        if kind == "dm":
            return fake.direct_channel(stage.ids[sender])
        if kind == "private thread":
            thread = await fake.add_thread(stage.channel, fake.new_id(), "Secret", stage.ids["bob"])
            return thread.update(type=12) or thread["id"]
        return fake.add_channel(d.TEXT, permission_overwrites=rules if kind == "closed" else [])

    source, place = await make(there), await make(here)
    linked = fake.add_message(source, stage.ids["bob"], "the plan")
    async with running(stage, port):
        await stage.post(
            place, f"<@{fake.bot}> https://discord.com/channels/{fake.guild}/{source}/{linked['id']}", sender
        )
    (message,) = port.inputs
    assert [(quote.author.name, quote.text) for quote in message.quotes] == [("bob", "the plan")] * is_read
    assert len(message.unreadable) == (not is_read)
