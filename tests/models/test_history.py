import copy
import itertools
import json

import aiohttp
import pytest

from bot.models.base import Request
from tests.fakes.model_wires import WIRES
from tests.models.support import TOOLS, client, fine, script, user

PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}


async def step(model, history, system="Be brief."):
    """One step as the engine takes it, with the answer passing through storage."""
    before = copy.deepcopy((history, TOOLS))
    message = json.loads(json.dumps((await model.reply(Request(system, history, TOOLS))).message))
    assert (history, TOOLS) == before
    history.append(message)
    for number, call in enumerate(message.get("tool_calls", ())):
        history.append({"role": "tool", "tool_call_id": call["id"], "content": f"result {number}"})
    return message


def two_calls(request):
    request.calls(("read", {"path": "a"}), ("read", {"path": "b"}), text="Reading.")


async def test_steers_after_results_arrive_as_one_message_with_thinking_intact(provider):
    script(provider, two_calls)
    model, history = client(provider), [user("Go")]
    await step(model, history)
    history += [user("First steer"), user("Second steer")]
    await step(model, history)
    await step(model, history)
    assert provider.requests[1].last == "First steer\n\nSecond steer"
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


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(WIRES, 2)))
async def test_a_history_survives_a_change_of_provider_and_back(providers, first, second):
    history = [user("Go")]
    for wire in (first, second, first):
        script(providers[wire], two_calls, fine)
        await step(client(providers[wire]), history)
        await step(client(providers[wire]), history)
        history.append(user("More"))
    assert len(providers[first].requests[-1].results) == 6


async def test_a_new_system_prompt_costs_one_rejected_request_and_only_the_old_thinking(providers):
    provider = providers["anthropic"]
    script(provider, two_calls)
    model, history = client(provider), [user("Go")]
    await step(model, history)
    for _ in range(3):
        await step(model, history, system="Be thorough.")
    turns = [turn for turn in provider.requests[-1].body["messages"] if turn["role"] == "assistant"]
    assert [turn["content"][0]["type"] for turn in turns] == ["text", "thinking", "thinking"]
    assert provider.rebound == 1


async def test_odd_calls_are_reported_as_given_and_break_no_later_request(providers, provider):
    arguments = ['{"path": "a', "[1]", "{}"]
    calls = [
        {"id": call, "type": "function", "function": {"name": "no such.tool", "arguments": given}}
        for call, given in zip(["same", "same", ""], arguments, strict=True)
    ]
    choice = {"index": 0, "message": {"role": "assistant", "tool_calls": calls}, "finish_reason": "tool_calls"}
    script(providers["openai"], lambda request: request.send({"choices": [choice]}))
    history = [user("Go")]
    given = (await step(client(providers["openai"]), history))["tool_calls"]
    assert [call["function"]["arguments"] for call in given] == arguments
    assert len({call["id"] for call in given} - {""}) == 3
    history[-1]["content"] = ""
    history += [{"role": "assistant", "content": ""}, user(" ")]
    script(provider, fine)
    assert (await step(client(provider), history))["content"] == "Fine."


async def test_a_model_that_sees_gets_the_image(provider):
    script(provider, fine)
    await step(client(provider), [user("Look"), user([{"type": "text", "text": ""}, PICTURE])])
    assert (provider.requests[0].images, provider.requests[0].text) == (1, "Look")


async def test_a_model_that_cannot_see_is_told_of_the_image(providers):
    provider = providers["openai"]
    script(provider, fine)
    await step(client(provider, model="local"), [user([PICTURE])])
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
