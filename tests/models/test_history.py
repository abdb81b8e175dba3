import copy
import itertools
import json

import aiohttp
import pytest

from tests.fakes.pictures import picture
from tests.fakes.providers import ALL_WIRES, WIRES
from tests.models.support import client, fine, script, step, two_calls, user, with_image


async def test_steers_after_results_arrive_in_order_with_reasoning_intact(any_provider):
    provider = any_provider
    script(provider, two_calls)
    model, history = client(provider), [user("Go")]
    await step(model, history)
    history += [user("First steer"), user("Second steer")]
    await step(model, history)
    await step(model, history)
    assert provider.requests[1].text.split()[-4:] == ["First", "steer", "Second", "steer"]
    assert provider.requests[2].results == ["result 0", "result 1"] * 2
    assert provider.rebound == 0


async def test_gemini_gets_its_own_signature_back(providers):
    provider = providers["gemini"]
    script(provider, two_calls)
    model, history = client(provider), [user("Go")]
    await step(model, history)
    [signature] = provider.wire.signed
    await step(model, history)
    assert provider.requests[1].body["contents"][1]["parts"][1]["thoughtSignature"] == signature


async def test_openai_gets_its_own_reasoning_back(providers):
    provider = providers["responses"]
    script(provider, two_calls)
    model, history = client(provider), [user("Go")]
    await step(model, history)
    await step(model, history)
    assert provider.wire.sealed["rs_1"] in [
        item.get("encrypted_content") for item in provider.requests[1].body["input"]
    ]


@pytest.mark.parametrize(
    ("first", "second"),
    [*itertools.permutations(WIRES, 2), *(("openai", wire) for wire in ALL_WIRES if wire not in WIRES)],
)
async def test_a_history_survives_a_change_of_provider_and_back(providers, first, second):
    history = [user("Go")]
    for wire in (first, second, first):
        script(providers[wire], two_calls, fine)
        await step(client(providers[wire]), history)
        await step(client(providers[wire]), history)
        history.append(user("More"))
    assert len(providers[first].requests[-1].results) == 6


@pytest.mark.parametrize("wire", ["anthropic", "bedrock"])
@pytest.mark.parametrize("pieces", ["tctc", "twcttwc", "twtwc", "tcwc"])
async def test_claudes_thinking_words_and_calls_go_back_in_the_order_in_which_they_came(providers, wire, pieces):
    """The fake refuses any other order."""

    def reply(request):
        write = {"t": request.think, "w": request.write, "c": lambda path: request.add_call("read", {"path": path})}
        for number, piece in enumerate(pieces):
            write[piece](f"Piece {number}.")
        request.calls()

    script(providers[wire], reply)
    model, history = client(providers[wire]), [user("Go")]
    assert [(await step(model, history)).repair for _ in range(3)] == [None] * 3
    assert providers[wire].requests[-1].body["messages"][1]["content"][0]["type"] == "thinking"


async def test_openais_reasoning_and_words_go_back_in_the_order_in_which_they_came(providers):
    def reply(request):
        request.write("I will read it.")
        request.think("Which one?")
        request.call("read", path="a")

    script(providers["responses"], reply)
    model, history = client(providers["responses"]), [user("Go")]
    await step(model, history)
    await step(model, history)
    kinds = [item.get("type") for item in providers["responses"].requests[1].body["input"][-5:-1]]
    assert kinds == ["reasoning", "message", "reasoning", "function_call"]


@pytest.mark.parametrize("name", ["reasoning", "reasoning_content"])
async def test_reasoning_goes_back_under_the_name_that_its_server_gave_it(providers, name):
    def reply(request):
        request.stream(lambda: request.writer.chunk({name: "Hm."}))
        two_calls(request)

    provider = providers["openai"]
    provider.wire.fields = provider.wire.fields - {"reasoning_content"} | {name}
    script(provider, reply)
    model, history = client(provider, model="local"), [user("Go")]
    await step(model, history)
    await step(model, history)
    assert provider.requests[1].body["messages"][2][name] == "Hm."


async def test_odd_calls_are_reported_as_given_and_break_no_later_request(providers, provider):
    arguments = ['{"path": "a', "[1]", "{}"]
    script(providers["openai"], lambda request: request.calls(*(("no such.tool", given) for given in arguments)))
    history = [user("Go")]
    given = (await step(client(providers["openai"]), history)).message["tool_calls"]
    assert [call["function"]["arguments"] for call in given] == arguments
    history[-1]["content"] = ""
    history += [{"role": "assistant", "content": ""}, user(" ")]
    script(provider, fine)
    assert (await step(client(provider), history)).message["content"] == "Fine."


async def test_a_model_that_sees_gets_the_image(provider):
    script(provider, fine)
    await step(client(provider), [user("Look"), with_image("", picture())])
    assert (provider.requests[0].images, provider.requests[0].text.strip()) == (1, "Look")


async def test_a_model_that_cannot_see_is_told_of_the_image(providers):
    provider = providers["openai"]
    script(provider, fine)
    await step(client(provider, model="local"), [with_image("", picture())])
    assert provider.requests[0].images == 0
    assert "cannot see" in provider.requests[0].last


@pytest.mark.parametrize(("name", "between"), [("mistral-small", ["assistant"]), ("local", [])])
async def test_only_models_that_need_it_get_a_bridge_between_results_and_a_steer(providers, name, between):
    provider = providers["openai"]
    script(provider, two_calls)
    model, history = client(provider, model=name), [user("Go")]
    await step(model, history)
    await step(model, [*history, user("Steer")])
    assert [message["role"] for message in provider.requests[1].messages[3:]] == ["tool", *between, "user"]


async def test_only_claude_is_asked_to_cache(providers, provider):
    script(provider, two_calls)
    model, history = client(provider), [user("Go")]
    for _ in range(3):
        await step(model, history)
    marks = json.dumps(provider.requests[-1].body).count("cache_control")
    assert marks == (3 if provider is providers["anthropic"] else 0)


async def test_the_fake_rejects_what_a_provider_would(providers):
    provider = providers["anthropic"]
    script(provider, two_calls)
    model, history = client(provider), [user("Go")]
    await step(model, history)
    await step(model, history)
    damages = {
        "cannot be modified": lambda turns: turns[1]["content"].reverse(),
        "lost its thinking": lambda turns: turns[1]["content"].pop(0),
        "Invalid `signature`": lambda turns: turns[1]["content"][0].update(thinking="Altered"),
        "no result": lambda turns: turns[2]["content"].pop(),
        "misplaced": lambda turns: turns[2]["content"].reverse(),
        "come first": lambda turns: turns[2]["content"].insert(0, {"type": "text", "text": "Steer"}),
        "empty": lambda turns: turns[0].update(content=""),
    }
    for fault, damage in damages.items():
        body = copy.deepcopy(provider.requests[1].body)
        damage(body["messages"])
        async with aiohttp.request(
            "POST", f"{provider.url}/v1/messages", json=body, headers={"x-api-key": provider.key}
        ) as response:
            assert response.status == 400
        assert fault in provider.faults.pop()
