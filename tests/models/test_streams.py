import asyncio

import pytest

from bot.core.drafts import Delta
from bot.models.base import ModelFailed
from bot.models.slips import without_musing, writes_a_call
from tests.fakes.model_wires import event
from tests.models.support import client, fine, hello, script, step, user


async def test_each_piece_is_passed_on_before_the_next_has_come(any_provider):
    deltas = asyncio.Queue()
    call = asyncio.create_task(client(any_provider).reply(hello(on_delta=deltas.put_nowait)))
    request = await any_provider.next()
    request.think("Pondering.")
    assert await deltas.get() == Delta("reasoning", "Pondering.")
    request.write("Let me ")
    assert await deltas.get() == Delta("text", "Let me ")
    request.write("look.")
    assert await deltas.get() == Delta("text", "look.")
    request.add_call("read", {"path": "a"})
    assert await deltas.get() == Delta("tool", "read")
    request.calls(input_tokens=2000, output_tokens=50)
    reply = await call
    assert reply.message["content"] == "Let me look." and not reply.cut_off
    assert [each["function"] for each in reply.message["tool_calls"]] == [
        {"name": "read", "arguments": '{"path": "a"}'}
    ]
    assert (reply.usage.output_tokens, reply.usage.estimated) == (50, False)
    assert (request.system, request.last, request.tools) == ("Be brief.", "Hello", ["read"])


async def test_a_reply_that_hits_the_limit_says_so(any_provider):
    script(any_provider, lambda request: request.say("Half a", cut_off=True))
    reply = await client(any_provider).reply(hello())
    assert (reply.message["content"], reply.cut_off) == ("Half a", True)


BREAKS = {
    "ends early": lambda request: request.end(),
    "dropped": lambda request: request.drop(),
    "error": lambda request: request.fail(500),
}


@pytest.mark.parametrize("how", BREAKS)
async def test_a_broken_stream_is_never_taken_for_a_reply(any_provider, how):
    deltas, wasted = asyncio.Queue(), []
    call = asyncio.create_task(
        client(any_provider).reply(hello(on_delta=deltas.put_nowait, on_extra_usage=wasted.append))
    )
    request = await any_provider.next()
    request.write("Delete everything in")
    await deltas.get()
    BREAKS[how](request)
    assert await deltas.get() == Delta("end")
    fine(await any_provider.next())
    assert (await call).message["content"] == "Fine."
    assert [usage.estimated and usage.output_tokens > 1 for usage in wasted] == [True]


@pytest.mark.parametrize("wire", ["openai", "deepseek", "openrouter", "azure"])
@pytest.mark.parametrize("reason", [None, "error"])
async def test_the_mark_of_a_streams_end_does_not_finish_a_reply(providers, wire, reason):
    def unfinished(request):
        request.write("Delete everything in")
        request.stream(lambda: request.writer.chunk({}, reason) + b"data: [DONE]\n\n")
        request.end()

    script(providers[wire], unfinished, fine)
    assert (await client(providers[wire]).reply(hello())).message["content"] == "Fine."


async def test_a_call_that_gemini_could_not_write_is_asked_for_again(providers):
    def malformed(request):
        request.write("I will look.")
        request.stream(lambda: event({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL", "index": 0}]}))
        request.end()

    script(providers["gemini"], malformed, fine)
    assert (await client(providers["gemini"]).reply(hello())).message["content"] == "Fine."


async def test_cancelling_closes_the_connection_before_and_during_the_stream(any_provider):
    for has_begun in (False, True):
        deltas = asyncio.Queue()
        call = asyncio.create_task(client(any_provider).reply(hello(on_delta=deltas.put_nowait)))
        request = await any_provider.next()
        if has_begun:
            request.write("Once upon")
            await deltas.get()
        call.cancel()
        await request.closed()
        await asyncio.wait([call])
        assert call.cancelled()


async def test_silence_is_hung_up_on_and_tried_once_more(provider):
    script(provider, lambda request: request.write("Well,"))
    with pytest.raises(ModelFailed, match=r"was silent for 200 ms.*STEERBOT_MODEL_TIMEOUT"):
        await client(provider, model_timeout=0.2).reply(hello())
    await provider.requests[-1].closed()
    assert len(provider.requests) <= 2


async def test_a_reply_may_take_longer_than_the_time_out_while_its_provider_keeps_the_line_alive(provider):
    async def slowly(request):
        for _ in range(24):
            request.keep_alive()
            await asyncio.sleep(0.05)
        request.say("At last.")

    script(provider, slowly)
    assert (await client(provider, model_timeout=1).reply(hello())).message["content"] == "At last."


async def test_keeping_the_line_alive_for_ever_is_ended_by_the_limit_on_a_run(providers):
    async def for_ever(request):
        while True:
            request.keep_alive()
            await asyncio.sleep(0.01)

    script(providers["anthropic"], for_ever)
    with pytest.raises(ModelFailed, match="STEERBOT_MAX_RUN_SECONDS"):
        await client(providers["anthropic"], model_timeout=0.5, max_run_seconds=0.6).reply(hello())


def sending(*deltas, finish="stop"):
    def send(request):
        for delta in deltas:
            request.stream(lambda delta=delta: request.writer.chunk(delta))
        request.stream(lambda: request.writer.chunk({}, finish))
        request.end()

    return send


def piece(arguments, name=None, **fields):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}} | fields]}


@pytest.mark.parametrize(
    "deltas",
    [
        [piece('{"path": "a"}', "read", index=0), piece('{"path": "b"}', "read", index=1)],
        [piece('{"path": "a"}', "read", id="x"), piece('{"path": "b"}', "read", id="y")],
        [piece('{"path": "a"}', "read"), piece('{"path": "b"}', "read")],
        [piece('{"path": "a"}', "read", id="x", index=0), piece('{"path": "b"}', "read", id="x", index=1)],
        [
            piece('{"path":', "read", id="x", index=0),
            piece('{"path":', "read", id="y", index=1),
            piece(' "a"}', "read", id="x", index=0),
            piece(' "b"}', index=1),
        ],
    ],
    ids=["no ids", "no indexes", "neither", "one id twice", "side by side"],
)
async def test_calls_are_told_apart_however_a_server_numbers_them(providers, deltas):
    script(providers["openai"], sending(*deltas))
    calls = (await client(providers["openai"]).reply(hello())).message["tool_calls"]
    assert [call["function"]["arguments"] for call in calls] == ['{"path": "a"}', '{"path": "b"}']
    assert len({call["id"] for call in calls} - {""}) == 2


async def test_content_that_comes_as_a_list_of_parts_is_read(providers):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    script(providers["openai"], sending({"content": [thinking]}, {"content": [{"type": "text", "text": "Yes."}]}))
    for name in ("local", "mistral/mistral-large-latest"):
        assert (await client(providers["openai"], model=name).reply(hello())).message["content"] == "Yes."


async def test_reasoning_in_tags_is_shown_as_reasoning_and_left_out_of_the_reply(providers):
    script(providers["openai"], sending(*({"content": text} for text in ("<think>", "Hm.", "</think>", "\n\nYes."))))
    deltas = []
    reply = await client(providers["openai"]).reply(hello(on_delta=deltas.append))
    assert reply.message["content"] == "Yes."
    assert [delta.text.strip() for delta in deltas if delta.kind == "text"] == ["Yes."]


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("musing</think>answer", "answer"),
        ("So be it.\n</think>\n\nanswer", "answer"),
        ("  <think>never finished", ""),
        ("The parser strips </think> from the text.", None),
        ("It splits on `</think>`:\n```\n</think>\n```", None),
        ("Tags such as <think> are its own.", None),
    ],
)
def test_musing_is_cut_but_talk_about_the_tag_is_not(text, answer):
    assert without_musing(text) == (text if answer is None else answer)


@pytest.mark.parametrize(
    ("text", "is_call"),
    [
        ('<tool_call>{"name": "shell", "arguments": {}}</tool_call>', True),
        ("I will look.\n<function=shell><parameter=command>ls</parameter></function>", True),
        ('[TOOL_CALLS][{"name": "shell"}]', True),
        ("<｜tool▁calls▁begin｜>shell", True),
        ('{"name": "shell", "parameters": {"command": "ls"}}', True),
        ('Qwen writes `<tool_call>` and then a name such as shell:\n```\n<tool_call>{"name": "shell"}\n```', False),
        ('{"name": "Ada", "arguments": []}', False),
        ("I ran the shell command.", False),
    ],
)
def test_a_call_written_as_text_is_told_from_an_example(text, is_call):
    assert writes_a_call(text, ["shell"]) is is_call


async def test_half_a_character_in_a_reply_breaks_no_later_request(provider):
    script(provider, lambda request: request.calls(("read", '{"path": "\\ud83d"}')), fine)
    model, history = client(provider), [user("Go")]
    await step(model, history)
    assert (await step(model, history)).repair is None
