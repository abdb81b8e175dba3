import asyncio
import random
import time
from dataclasses import replace

import pytest

from adapters.discord import outbound, render
from bot.chat.adapter import Refused, Unreachable
from bot.chat.pages import paginate
from bot.core.posts import Block, Button, Emoji, Post, Upload, notice
from tests.adapters.conftest import download
from tests.adapters.discord.conftest import running
from tests.fakes import discord_world as d


def content(style, text):
    return render.message(Post("answer", (Block(style, text),)), [])["content"]


@pytest.mark.parametrize(
    ("style", "text", "expected"),
    [
        (
            "plain",
            "# a_b *c* <@1>\n> d\n1. [e](f) ||g||",
            "\\# a\\_b \\*c\\* \\<@1>\n\\> d\n1\\. \\[e](f) \\|\\|g\\|\\|",
        ),
        ("plain", "see https://a.example/b_c.", "see https://a.example/b_c."),
        ("verbatim", "a ``` b", "```\na `\u200b`` b\n```"),
        ("markdown", "## A\n#### B\n**c** `![d](e)`", "## A\n**B**\n**c** `![d](e)`"),
        ("markdown", "![](https://a.example/b.png)\n- [x] c", "[image](https://a.example/b.png)\n- ☑ c"),
        ("markdown", "~~~py title\n#### kept\n```\n~~~", "```py\n#### kept\n`\u200b``\n```"),
        ("markdown", "a ``` b\n```sh\nopen", "a \\`\\`\\` b\n```sh\nopen\n```"),
    ],
)
def test_each_style_is_written_as_discord_reads_it(style, text, expected):
    assert content(style, text) == expected


async def test_no_page_is_ever_too_long_whatever_it_holds(stage, adapter, thread):
    rng = random.Random(1)
    scraps = ["*", "`", "```", "\n", "😀", "#### h\n", "---\n", "|a|b|\n|-|-|\n", "word ", "![](x)", "https://a.b/_"]
    mentions = tuple(str(10**18 + number) for number in range(30))
    for number in range(15):
        style = ("plain", "verbatim", "markdown")[number % 3]
        post = Post("answer", (Block(style, "".join(rng.choices(scraps, k=1500))),), mentions=mentions)
        pages = paginate(post, adapter.limits, adapter.size)
        for index, page in enumerate(pages):
            await adapter.send(thread, page, f"{number}.{index}")
        assert len(pages) > 1 and stage.faults == []


async def test_only_the_posts_mentions_ping_and_nothing_is_previewed_even_after_an_edit(stage, adapter, thread):
    text = f"@everyone <@{stage.ids['mallory']}> <@&{stage.fake.bot_role}> https://a.example"
    mentions = (stage.ids["alice"], stage.ids["oncall"], stage.fake.guild, "U123", "*")
    post = Post("answer", (Block("markdown", text),), (Button("Stop", "s", "danger"),), mentions)
    sent = await adapter.send(thread, post, "k")
    (seen,) = stage.posts(thread.id)
    assert (seen.id, seen.text, seen.buttons, seen.previews) == (sent.id, text, ["Stop"], False)
    assert seen.pings == [stage.ids["alice"], stage.ids["oncall"]]
    await adapter.edit(thread, sent.id, Post("card", post.blocks))
    (seen,) = stage.posts(thread.id)
    assert (seen.pings, seen.previews, seen.buttons) == ([], False, [])


async def test_the_first_send_makes_the_thread_even_after_a_restart_or_in_a_race(stage, port):
    async with running(stage, port):
        await stage.mention("fix\nthe " + "😀" * 200)
    thread = port.inputs[0].thread
    async with running(stage, port) as adapter:
        assert len(await adapter.history(thread, 0)) == 1
        adapter.client.reader.titles.clear()
        await asyncio.gather(*(adapter.send(thread, notice(key), key) for key in "abc"))
    assert sorted(seen.text for seen in stage.posts(thread.id)) == ["a", "b", "c"]
    assert stage.fake.channels[thread.id]["name"].startswith("fix the 😀")


async def test_a_long_window_with_room_in_it_delays_no_thread_and_a_full_one_loses_no_post(
    stage, port, adapter, monkeypatch
):
    monkeypatch.setattr(outbound, "MAKE_THREAD_SECONDS", 0.5)
    stage.fake.thread_limit = 3, 300
    sent = []
    for number in range(5):
        await stage.mention(f"task {number}")
        sent.append(await adapter.send(port.inputs[-1].thread, notice("on it"), f"key{number}"))
    places = [each.id.partition("/")[0] for each in sent]
    assert places == [*(message.thread.id for message in port.inputs[:3]), stage.channel, stage.channel]


async def test_a_channel_that_allows_no_threads_is_one_conversation(stage, port):
    stage.fake.permissions &= ~d.MAKE_THREADS
    async with running(stage, port) as adapter:
        await stage.mention("go")
        thread = port.inputs[0].thread
        await adapter.send(thread, notice("on it"), "k")
        await stage.post(stage.channel, "use staging")
        await stage.slash("stop")
    assert [seen.text for seen in stage.posts(stage.channel)] == ["on it"]
    assert [item.thread for item in port.inputs] == [thread] * 3


async def test_when_a_thread_is_refused_the_bot_replies_in_place_and_hears_replies(stage, port, adapter, thread):
    stage.fake.threads_full = True
    sent = await adapter.send(thread, notice("on it"), "k")
    assert await adapter.find(thread, notice("on it"), "k", 0) == sent
    await stage.post(stage.channel, "use staging", reply_to=sent.id.split("/")[1])
    assert [(message.thread, message.text) for message in port.inputs] == [(thread, "use staging")]


async def test_a_doubtful_post_is_never_doubled_and_is_found_after_its_nonce_has_lapsed(stage, adapter, thread):
    post, since = notice("the *answer*", Button("More", "m"), mentions=(stage.ids["bob"],)), time.time()
    stage.fail_next_send("before")
    with pytest.raises(Unreachable):
        await adapter.send(thread, post, "k")
    assert await adapter.find(thread, post, "k", since) is None
    stage.fail_next_send("after")
    with pytest.raises(Unreachable):
        await adapter.send(thread, post, "k")
    found = await adapter.find(thread, post, "k", since)
    assert await adapter.send(thread, post, "k") == found
    stage.fake.nonces.clear()
    assert await adapter.find(thread, post, "k", since) == found
    assert await adapter.find(thread, post, "twin", since) is None
    assert await adapter.find(thread, replace(post, buttons=()), "k", since) is None
    assert await adapter.find(thread, post, "k", found.at + 1) is None
    assert len(stage.posts(thread.id)) == 1


async def test_an_archived_thread_is_reopened_and_a_locked_one_says_what_to_do(stage, adapter, thread):
    sent = await adapter.send(thread, notice("old"), "k")
    await stage.fake.archive(thread.id)
    await adapter.edit(thread, sent.id, notice("new"))
    await stage.fake.archive(thread.id)
    await adapter.react(sent.id, Emoji.QUEUED)
    assert [(seen.text, seen.reactions) for seen in stage.posts(thread.id)] == [("new", [Emoji.QUEUED])]
    for _ in range(2):
        await adapter.delete(thread, sent.id)
    assert stage.posts(thread.id) == []
    await stage.fake.archive(thread.id, locked=True)
    with pytest.raises(Refused, match="Unlock"):
        await adapter.send(thread, notice("more"), "k2")


async def test_files_go_both_ways_within_the_limit(stage, port, adapter, thread, tmp_path, monkeypatch):
    monkeypatch.setattr("bot.chat.files.MAX_INCOMING_BYTES", 1000)
    (tmp_path / "copy").write_bytes(b"\x00report")
    post = Post("answer", file=Upload("report.bin", str(tmp_path / "copy")))
    sent = await adapter.send(thread, post, "k")
    assert stage.posts(thread.id)[0].files == {"report.bin": b"\x00report"}
    assert await adapter.find(thread, post, "k", 0) == sent
    await stage.say(thread.id, "", files={"a.txt": b"hello", "big": bytes(1001)})
    small, big = port.inputs[0].files
    assert await download(adapter, small) == b"hello"
    for file in big, replace(big, size=1):
        with pytest.raises(Refused, match="The limit is 100 MB"):
            await download(adapter, file)
    with pytest.raises(Refused, match="not stored on Discord"):
        await download(adapter, replace(small, url=small.url.replace("127.0.0.1", "localhost")))
    stage.fake.permissions &= ~d.ATTACH
    with pytest.raises(Refused, match="Attach Files"):
        await adapter.send(thread, post, "k2")


@pytest.mark.parametrize("stage", [{"limited": True, "speed": 25}], indirect=True)
async def test_with_real_limits_enforced_a_flood_of_posts_is_delayed_and_none_is_lost(stage, adapter, thread):
    started = time.monotonic()
    await asyncio.gather(*(adapter.send(thread, notice(f"post {number}"), str(number)) for number in range(16)))
    assert len(stage.posts(thread.id)) == 16
    assert time.monotonic() - started >= 3 * 5 / 25
