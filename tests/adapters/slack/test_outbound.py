import asyncio
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.slack import files, render
from bot.chat.adapter import RateLimited, Refused, Unreachable
from bot.chat.pages import paginate
from bot.core.inputs import Attachment
from bot.core.posts import Block, Button, Emoji, Post, Upload, notice
from tests.adapters.conftest import download
from tests.fakes.slack import FakeSlack
from tests.fakes.slack_blocks import SlackError, show

STYLES = ("plain", "markdown", "verbatim")
LOUD = "<!channel> @here <@U0BOB> `<!subteam^S0ONCALL>` <https://a.test|x> [y](https://a.test/?a=1&b=2) www.a.test"


@pytest.mark.parametrize("style", STYLES)
async def test_text_can_neither_ping_nor_preview_in_a_post_or_an_edit(stage, adapter, thread, style):
    post = Post("answer", (Block(style, LOUD),))
    sent = await adapter.send(thread, post, "key")
    (seen,) = stage.posts(thread.id)
    assert (seen.id, seen.text) == (sent.id, LOUD)
    await adapter.edit(thread, sent.id, post)
    assert (seen.text, seen.pings, seen.previews) == (LOUD, [], False)


def test_the_fake_notices_what_slack_would():
    shown = show({"text": LOUD}, {}, 4000)
    assert (shown.pings, shown.links) == (["everyone", "U0BOB", "S0ONCALL"], True)
    with pytest.raises(SlackError):
        show({"blocks": [{"type": "markdown", "text": "x" * 12_001}]}, {}, 4000)


async def test_only_slack_ids_in_mentions_are_pinged(stage, adapter, thread):
    wanted = [stage.ids["bob"], stage.ids["oncall"]]
    await adapter.send(thread, notice("Look", mentions=(*wanted, "*", "123456789012345678", "!here")), "key")
    assert stage.posts(thread.id)[0].pings == wanted


@pytest.mark.parametrize("code", ["<!DOCTYPE html>\nif a < b:", "@channel.route('/')"])
def test_code_reaches_slack_unescaped(code):
    post = Post("answer", (Block("markdown", f"> Use `List<int>`\n\n```\n{code}\n```\n**done**"),))
    before, lifted, after = render.render(post)["blocks"]
    assert (before["text"], after["text"]) == ("> Use `List<int>`\n", "**done**")
    assert lifted["elements"] == [{"type": "rich_text_preformatted", "elements": [{"type": "text", "text": code}]}]


FRAGMENTS = ["<", ">", "&", "`", "\n```\n", "\n> ```\n> <\n\n", "\n# a", "@here", "<!here>", "<@U0BOB>", "😀", "x" * 90]
TEXTS = st.builds(lambda parts, times: "".join(parts) * times, st.lists(st.sampled_from(FRAGMENTS)), st.integers(1, 60))


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.builds(Block, st.sampled_from(STYLES), TEXTS), min_size=1, max_size=4), st.booleans())
def test_whatever_fits_the_size_limit_is_accepted_and_silent(pattern, editing):
    blocks, room = [], render.MAX_SIZE
    for block in pattern * 60:
        if (size := render.size(block)) <= room:
            blocks.append(block)
            room -= size
    buttons = tuple(Button(f"{number:075d}", "a" * 100) for number in range(25))
    post = Post("question", tuple(blocks), buttons, ("U0ALICE",))
    assert show(render.render(post, editing=editing), {}, 4000).pings == ["U0ALICE"]


async def test_an_edit_can_remove_buttons(stage, adapter, thread):
    sent = await adapter.send(thread, notice("Pick", Button("A", "a", "primary"), Button("B", "b")), "key")
    assert stage.posts(thread.id)[0].buttons == ["A", "B"]
    await adapter.edit(thread, sent.id, notice("Picked A"))
    assert [(seen.text, seen.buttons) for seen in stage.posts(thread.id)] == [("Picked A", [])]


async def test_reacting_and_deleting_twice_is_harmless(stage, adapter, thread):
    sent = await adapter.send(thread, notice("Hello"), "key")
    for emoji in [*Emoji, *Emoji]:
        await adapter.react(sent.id, emoji)
    assert stage.posts(thread.id)[0].reactions == list(Emoji)
    await adapter.delete(thread, sent.id)
    await adapter.delete(thread, sent.id)
    assert stage.posts(thread.id) == []


async def test_a_whisper_reaches_its_author_alone(stage, port, adapter, thread):
    await stage.mention("top level", user="bob")
    await stage.say(thread.id, "a reply", user="bob")
    for message in port.inputs:
        await adapter.whisper(message, f"About {message.text}")
    assert (stage.whispers("bob"), stage.posts(thread.id)) == (["About top level", "About a reply"], [])


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("upload", [False, True])
@pytest.mark.parametrize("how", ["before", "after"])
async def test_a_doubtful_post_is_found_only_if_it_got_through(stage, port, adapter, tmp_path, how, upload, direct):
    await (stage.dm if direct else stage.mention)("begin")
    thread, path = port.inputs[0].thread, tmp_path / "copy"
    path.write_bytes(b"1,2")
    post = Post("answer", file=Upload("out.csv", str(path))) if upload else notice("Done")
    await adapter.send(thread, post, "an earlier twin")
    since = time.time()
    stage.fail_next_send(how)
    with pytest.raises(Unreachable):
        await adapter.send(thread, post, "key")
    found = await adapter.find(thread, post, "key", since)
    earlier, *later = stage.posts(thread.id)
    assert [seen.id for seen in later] == ([found.id] if found else [])
    assert bool(found) == (how == "after")
    assert earlier.files == ({"out.csv": b"1,2"} if upload else {})


@pytest.mark.parametrize(
    ("failure", "error"), [("ratelimited", RateLimited), ("internal_error", Unreachable), ("not_in_channel", Refused)]
)
async def test_a_failed_call_is_tried_once_and_classified(stage, adapter, thread, failure, error):
    stage.fake.failures["chat.postMessage"].append(failure)
    with pytest.raises(error):
        await adapter.send(thread, notice("Hello"), "key")
    assert stage.fake.calls["chat.postMessage"] == 1


async def test_an_empty_or_missing_file_is_refused_by_name(adapter, thread, tmp_path):
    (tmp_path / "empty").touch()
    for name in ("empty", "missing"):
        with pytest.raises(Refused, match=name):
            await adapter.send(thread, Post("answer", file=Upload(name, str(tmp_path / name))), "key")


async def test_downloads_are_capped_and_the_token_goes_to_slack_alone(stage, adapter, monkeypatch):
    monkeypatch.setattr("bot.chat.files.MAX_INCOMING_BYTES", 1000)
    elsewhere = FakeSlack(lambda: None)
    await elsewhere.start()
    try:
        for server, content, reason in (
            (elsewhere, b"x", "not stored"),
            (stage.fake, bytes(1001), "The limit is 100 MB"),
        ):
            with pytest.raises(Refused, match=reason):
                await download(adapter, Attachment("file", server.add_file("file", content)["url_private"], 1))
        stage.fake.file_origin = elsewhere.url
        with pytest.raises(Refused, match="sign-in"):
            await download(adapter, Attachment("file", stage.fake.add_file("file", b"x")["url_private"], 1))
        assert not elsewhere.calls
    finally:
        await elsewhere.close()


async def test_a_login_page_is_never_taken_for_a_file(stage, launch):
    stage.fake.scopes.remove("files:read")
    with pytest.raises(Refused, match="missing_scope"):
        await download(await launch(), Attachment("file", stage.fake.add_file("file", b"x")["url_private"], 1))


async def test_a_login_page_in_place_of_a_file_is_refused_and_a_real_page_is_not(stage, adapter):
    url = stage.fake.add_file("file", b"x")["url_private"]
    stage.fake.scopes.remove("files:read")  # after the adapter has signed in
    with pytest.raises(Refused, match="sign-in"):
        await download(adapter, Attachment("a.pdf", url, 1, "application/pdf"))
    assert await download(adapter, Attachment("a.html", url, 20, "text/html")) == b"<html>Sign in</html>"


async def test_the_token_follows_a_redirect_to_slacks_other_file_host(stage, adapter, monkeypatch):
    stage.fake.file_origin = stage.fake.second_url
    monkeypatch.setattr(files, "FILE_HOSTS", (*files.FILE_HOSTS, f"{stage.fake.second_url}/"))
    assert await download(adapter, Attachment("a", stage.fake.add_file("a", b"it")["url_private"], 2)) == b"it"


@pytest.mark.parametrize(("rows", "columns"), [(150, 2), (99, 20), (3, 21), (400, 30)])
async def test_a_table_of_any_shape_arrives_whole(stage, adapter, thread, rows, columns):
    lines = ["|" + "|".join(f"r{row}c{column}" for column in range(columns)) + "|" for row in range(rows)]
    table = "\n".join([lines[0], "|" + "-|" * columns, *lines[1:]])
    for number, page in enumerate(paginate(Post("answer", (Block("markdown", table),)), adapter.limits, adapter.size)):
        await adapter.send(thread, page, f"key{number}")
    shown = "\n".join(seen.text for seen in stage.posts(thread.id))
    assert [line for line in lines if line not in shown] == []


async def test_a_code_span_shows_no_entity(stage, adapter, thread):
    text = "Begin with `<!DOCTYPE html>`, and not `<!here>`, `<@U0BOB>` or `<svg:rect>`."
    await adapter.send(thread, Post("answer", (Block("markdown", text),)), "key")
    assert [(seen.text, seen.pings) for seen in stage.posts(thread.id)] == [(text, [])]
    assert "`<!DOCTYPE html>`" in render.render(Post("answer", (Block("markdown", text),)))["blocks"][0]["text"]


async def test_agent_status_is_off_by_default(stage, adapter, thread):
    await adapter.show_activity(thread, "working")
    assert "agents.sessions.setStatus" not in stage.fake.calls


async def test_agent_status_is_shown_until_slack_first_refuses(stage, port, launch):
    stage.fake.scopes.add("assistant:write")
    adapter = await launch(SLACK_AGENT_STATUS="True")
    asked = await stage.dm("begin")
    thread = port.inputs[0].thread
    await adapter.show_activity(thread, "working")
    sent = await adapter.send(thread, notice("Done"), "key")
    assert stage.fake.messages[sent.id].raw["thread_ts"] == asked.id.partition(":")[2]
    assert await adapter.find(thread, notice("Done"), "key", sent.at - 1) == sent
    stage.fake.failures["agents.sessions.setStatus"].append("feature_disabled")
    with pytest.raises(Refused, match="SLACK_AGENT_STATUS"):
        await adapter.show_activity(thread, "waiting")
    await adapter.show_activity(thread, "idle")
    assert stage.fake.statuses == {thread.id: "processing"}


@pytest.mark.parametrize("stage", [{"limited": True}], indirect=True)
async def test_the_fake_throttles_an_unpaced_bot(adapter, thread):
    results = await asyncio.gather(
        *(adapter.send(thread, notice("Hello"), f"key{number}") for number in range(30)), return_exceptions=True
    )
    assert {result.retry_after for result in results if isinstance(result, RateLimited)} == {1}
