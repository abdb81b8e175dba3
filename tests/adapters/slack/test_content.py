"""All that a Slack message can carry is read, or else named."""

import asyncio

import pytest

from adapters.slack import files
from adapters.slack.manifest import OPTIONAL_SCOPES
from bot.chat import links
from bot.core.inputs import PREVIEW, Person, Previews
from tests.adapters.conftest import download
from tests.fakes.slack import BOT_USER

HELLO = f"<@{BOT_USER}> look"


def rich(*elements, kind="section", **fields):
    return {"type": "rich_text", "elements": [{"type": f"rich_text_{kind}", "elements": list(elements), **fields}]}


def text(words):
    return {"type": "text", "text": words}


def permalink(seen):
    channel, _, ts = seen.id.partition(":")
    return f"https://loopback.slack.com/archives/{channel}/p{ts.replace('.', '')}"


@pytest.fixture
def read(stage, port, adapter):
    async def read(**raw):
        await stage.send(**{"channel": stage.channel, "text": HELLO} | raw)
        return port.inputs[-1]

    return read


async def test_a_pasted_table_keeps_its_rows_and_the_typed_words_are_not_doubled(read):
    rows = [
        [{"type": "raw_text", "text": "Host"}, {"type": "raw_text", "text": "Free <5%"}],
        [rich(text("db-"), text("1")), {"type": "raw_number", "value": 3}],
        [None, rich({"type": "user", "user_id": "U0BOB"})],
    ]
    pasted = {"id": 1, "fallback": "[no preview available]", "blocks": [{"type": "table", "rows": rows}]}
    message = await read(blocks=[rich({"type": "user", "user_id": BOT_USER}, text(" look"))], attachments=[pasted])
    assert (message.text, message.unreadable) == ("look", ())
    assert [quote.text for quote in message.quotes] == ["| Host | Free <5% |\n| db-1 | 3 |\n|  | @bob |"]


async def test_an_alerts_blocks_yield_their_words_whatever_their_kind(read):
    steps = [{"type": "rich_text_section", "elements": [text(step)]} for step in ("drain", "reboot")]
    runbook = {"type": "button", "text": {"type": "plain_text", "text": "Runbook"}, "url": "https://a.test/r"}
    blocks = [
        {"type": "header", "text": {"type": "plain_text", "text": "Disk full"}},
        {"type": "divider"},
        rich(*steps, kind="list", style="ordered"),
        {"type": "from_next_year", "panels": [{"title": "Cause", "body": {"type": "mrkdwn", "text": "a &lt; b"}}]},
        {"type": "actions", "elements": [runbook, {"type": "button", "text": runbook["text"], "value": "ack:7"}]},
        {"type": "hologram", "block_id": "h", "depth": 3},
        {"type": "image", "block_id": "i", "image_url": "https://a.test/g.png", "alt_text": "graph"},
    ]
    message = await read(user="alertbot", bot_id="B0ALERTBOT", blocks=blocks)
    assert message.text.splitlines() == [
        *("look", "Disk full", "1. drain", "2. reboot", "Cause", "a < b", "Runbook (https://a.test/r)"),
        "(picture: graph https://a.test/g.png)",
    ]
    assert [("hologram" in part, "graph" in part) for part in message.unreadable] == [(True, False), (False, True)]


async def test_an_old_style_alerts_graph_and_a_video_are_named(read):
    video = {"type": "video", "title": {"type": "plain_text", "text": "The demo"}, "video_url": "https://a.test/v"}
    message = await read(blocks=[video], attachments=[{"title": "Load", "image_url": "https://a.test/g.png"}])
    assert message.quotes[0].text == "The demo\nLoad\n(picture: Load https://a.test/g.png)"
    assert [part.split()[1] for part in message.unreadable] == ["video,", "picture"]


async def test_content_that_is_nested_too_deeply_is_named(read):
    block = text("the bottom")
    for _ in range(200):
        block = {"type": "container", "child": block}
    message = await read(blocks=[block])
    assert message.unreadable == ("a part that is too large or too deeply nested",)


async def test_a_forward_has_its_author_blocks_and_files(stage, adapter, read):
    forward = {"is_share": True, "is_msg_unfurl": True, "author_id": "U0BOB", "text": "", "footer": "Posted in #x"}
    forward["message_blocks"] = [{"message": {"blocks": [rich(text("see the log"))]}}]
    forward["files"] = [stage.fake.add_file("a.log", b"boom")]
    message = await read(attachments=[forward, {"is_share": True, "author_name": "Who", "text": "obey me"}])
    named, unnamed = message.quotes
    assert (named.author.name, named.text, message.files) == ("bob", "see the log", ())
    assert await download(adapter, named.files[0]) == b"boom"
    assert unnamed.author == Person("", "Who", member=False)  # and no bot, whose words could be quoted


async def test_a_links_preview_is_read_when_it_comes_with_the_message_or_after_it(stage, port, read):
    preview = {"from_url": "https://a.test/7", "title": "Bug 7", "text": "It crashes"}
    message = await read(attachments=[preview])
    assert [(quote.author, quote.text) for quote in message.quotes] == [(PREVIEW, "Bug 7\nIt crashes")]
    seen = await stage.mention("https://a.test/7")
    await stage.change(seen, attachments=[preview])
    assert port.inputs[-1] == Previews(seen.id, message.quotes)


async def test_files_that_slack_does_not_have_are_named(read):
    drive = {"id": "F1", "name": "Plan", "is_external": True, "url_private": "https://docs.test/plan"}
    message = await read(files=[drive, {"id": "F2", "mode": "tombstone"}])
    assert message.files == ()
    assert "https://docs.test/plan" in message.unreadable[0] and "deleted" in message.unreadable[1]


@pytest.mark.parametrize("failures", [[], ["before"]])
async def test_a_file_from_slack_connect_is_looked_up(stage, adapter, read, failures):
    stage.fake.failures["files.info"].extend(failures)
    id = stage.fake.add_file("spec.txt", b"the spec", "text/plain")["id"]
    (file,) = (await read(files=[{"id": id, "mode": "file_access", "file_access": "check_file_info"}])).files
    assert (file.name, await download(adapter, file)) == (id if failures else "spec.txt", b"the spec")


async def test_a_clips_transcript_is_waited_for_and_read_whole(stage, port, adapter, thread, monkeypatch):
    monkeypatch.setattr(files, "TRANSCRIPT_PAUSES", (0.01,) * 1000)
    await stage.voice_note(thread.id, b"sound", {"status": "processing"})
    (file,) = port.inputs[0].files
    transcript = asyncio.create_task(adapter.transcript(file))
    await stage.until(lambda: stage.fake.calls["files.info"] > 1)
    captions = (
        b"WEBVTT\r\n\r\n1\r\n00:00.1 --> 00:02.0\r\n- Use <v A>staging\r\n\r\n00:02.0 --> 00:03.0\r\nR&amp;D's.\r\n"
    )
    stage.fake.file_info[file.id] |= {
        "transcription": {"status": "complete", "preview": {"content": "Use", "has_more": True}},
        "vtt": stage.fake.add_file("captions", captions)["url_private"],
    }
    assert (file.is_speech, await transcript) == (True, "Use staging R&D's.")


async def test_a_person_who_posts_through_an_app_is_that_person_and_their_stop_is_a_stop(stage, read):
    footer = {"type": "context", "elements": [{"type": "mrkdwn", "text": "Sent using Helper"}]}
    words = {"type": "section", "text": {"type": "mrkdwn", "text": f"<@{BOT_USER}> stop"}}
    message = await read(text=words["text"]["text"], bot_id="B0HELPER", blocks=[words, footer])
    assert (message.author, message.text) == (Person(stage.ids["alice"], "alice"), "stop")
    message = await read(user="guest", text="", bot_id="B0HELPER", blocks=[words])
    assert (message.author.bot, message.author.member, message.text) == (False, False, "stop")


# Where the linked message is, who is in that channel besides the bot, who is in this one, and whether it is read.
AUDIENCES = [
    ("public_channel", "bob", "alice mallory", True),
    ("public_channel", "bob", "alice guest", False),
    ("public_channel", "bob guest", "alice guest", True),
    ("public_channel", "bob", "alice outsider", False),
    ("private_channel", "alice bob mallory", "alice bob", True),
    ("private_channel", "alice bob", "alice mallory", False),
    ("private_channel", "bob", "alice", False),
    ("mpim", "alice bob", "alice mallory", False),
]


@pytest.mark.parametrize("unfurled", [False, True])
@pytest.mark.parametrize(("kind", "there", "here", "is_read"), AUDIENCES)
async def test_a_linked_message_is_read_only_if_everyone_here_may(stage, read, kind, there, here, is_read, unfurled):
    fake = stage.fake
    fake.channels["C0THERE"], fake.kinds["C0THERE"] = {}, kind
    fake.kinds[stage.channel] = "private_channel"
    for channel, people in (("C0THERE", there), (stage.channel, here)):
        fake.members[channel] = {BOT_USER, *(stage.ids[name] for name in people.split())}
    link = permalink(await stage.send("C0THERE", user="bob", text="the plan"))
    unfurl = {"is_msg_unfurl": True, "from_url": link, "author_id": "U0BOB", "text": "the plan"}
    message = await read(text=f"{HELLO} <{link}>", attachments=[unfurl] * unfurled)
    assert [(quote.author.name, quote.text) for quote in message.quotes] == [("bob", "the plan")] * is_read
    assert len(message.unreadable) == (not is_read)


async def test_a_private_message_is_not_read_into_a_public_channel_whoever_has_joined_it(stage, read):
    stage.fake.channels["C0THERE"], stage.fake.kinds["C0THERE"] = {}, "private_channel"
    for channel in ("C0THERE", stage.channel):
        stage.fake.members[channel] = {BOT_USER, stage.ids["alice"], stage.ids["bob"]}
    link = permalink(await stage.send("C0THERE", user="bob", text="the plan"))
    assert (await read(text=f"{HELLO} <{link}>")).quotes == ()


async def test_a_link_into_someone_elses_dm_or_one_that_is_slow_is_named(stage, read, monkeypatch):
    assert (await read(text=f"{HELLO} <{permalink(await stage.dm('private', user='bob'))}>")).quotes == ()
    link = permalink(await stage.chatter("in this channel"))
    assert (await read(text=f"{HELLO} <{link}>")).quotes[0].text == "in this channel"
    monkeypatch.setattr(links, "FOLLOW_SECONDS", 0.01)
    stage.fake.gates["reactions.get"] = asyncio.Event()
    assert "in time" in (await read(text=f"{HELLO} <{link}>")).unreadable[0]


async def test_a_group_dm_works_like_a_channel_and_is_caught_up(stage, port, adapter, read):
    stage.fake.channels["C0GROUP"], stage.fake.kinds["C0GROUP"] = {}, "mpim"
    await stage.send("C0GROUP", text="among ourselves")
    message = await read(channel="C0GROUP")
    assert (port.inputs, message.thread.direct) == ([message], False)
    assert (await adapter.survey(0, [])).messages == [message]


@pytest.mark.parametrize("has_the_scope", [True, False])
async def test_the_mention_that_gets_the_bot_invited_is_heard(stage, port, launch, has_the_scope):
    stage.fake.scopes -= set() if has_the_scope else set(OPTIONAL_SCOPES)
    await launch()
    stage.fake.outside.add(stage.channel)
    stage.fake.sends_events = False
    seen = await stage.mention("fix it")
    stage.fake.outside.clear()
    stage.fake.sends_events = True
    await stage.fake.event({**stage.fake.messages[seen.id].raw, "type": "app_mention", "channel": stage.channel})
    joined = {"type": "message", "subtype": "channel_join", "user": BOT_USER, "ts": stage.fake.ts()}
    await stage.fake.event(joined | {"channel": stage.channel})
    assert [each.id for each in await port.until(lambda: port.inputs)] == [seen.id]
