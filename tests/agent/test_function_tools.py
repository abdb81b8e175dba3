import asyncio
import contextvars
import sys
import threading
from datetime import date
from typing import Literal

import pytest

from bot import Agent, RunFailed, RunStopped, SetupError, events
from tests.agent.conftest import begin, reached

user = contextvars.ContextVar("user")


async def one_call(model, agent, name, /, **arguments):
    """The request that carries the call's result, and the run's events."""
    model.auto = lambda request: request.say("done") if request.results else request.call(name, **arguments)
    seen = [event async for event in agent.astream("go")]
    return model.requests[-1], seen


def book(day: date, /, json: "Literal['a', 'b']" = "a", *, description: int = 2, **rest):
    """Book a room.

    Args:
        day: The first night.
    """
    return {"weekday": day.weekday(), "json": json, "nights": description, "by": user.get()}


async def test_a_function_gets_a_schema_checked_arguments_and_the_callers_context_with_no_checkpoint(model):
    user.set("dana")
    request, seen = await one_call(model, Agent(tools=[book]), "book", day="2027-01-04", description="3")
    assert request.results == ['{"weekday":0,"json":"a","nights":3,"by":"dana"}']
    schema, release = (tool["function"] for tool in request.body["tools"])
    assert (schema["description"], schema["parameters"]["required"]) == ("Book a room.", ["day"])
    assert schema["parameters"]["properties"]["day"]["description"] == 'The first night. (format: "date")'
    assert schema["parameters"]["properties"]["json"]["enum"] == ["a", "b"]
    assert release["name"] == "release" and events.Checkpointed() not in seen
    request, _ = await one_call(model, Agent(tools=[book]), "book", day="soon")
    assert "Wrong arguments (day:" in request.results[0]


def leaves():
    sys.exit(3)


async def gives_up():
    raise asyncio.CancelledError


async def hangs():
    await asyncio.Event().wait()


@pytest.mark.parametrize(("tool", "said"), [(leaves, "SystemExit"), (gives_up, "Cancelled"), (hangs, "no result in")])
async def test_a_function_that_ends_badly_is_only_a_failed_call(model, monkeypatch, tool, said):
    monkeypatch.setenv("STEERBOT_COMMAND_TIMEOUT", "0.05" if tool is hangs else "30")
    request, _ = await one_call(model, Agent(tools=[tool]), tool.__name__)
    assert said in request.results[0]


async def test_a_stop_kills_an_async_function_on_the_callers_loop_and_admits_that_a_sync_one_runs_on(model):
    started, free, loops = threading.Event(), threading.Event(), []

    async def waits():
        try:
            started.set()
            await hangs()
        finally:
            await asyncio.sleep(0)
            loops.append(asyncio.get_running_loop())

    def blocks():
        started.set()
        free.wait(30)

    agent = Agent(tools=[waits, blocks])
    for name in ("waits", "blocks"):
        started.clear()
        run = begin(agent)
        (await model.next()).call(name)
        await reached(started)
        agent.stop()
        with pytest.raises(RunStopped):
            await run
        assert loops == [asyncio.get_running_loop()]
    free.set()
    request, _ = await one_call(model, agent, "")
    assert [result.partition(":")[0] for result in request.results] == ["Killed", "May have run"]


async def test_an_agent_can_be_another_agents_tool(model):
    def ask(question: str):
        return Agent().start(question)

    run = begin(Agent(tools=[ask]))
    (await model.next()).call("ask", question="inner")
    (await model.next()).say("42")
    request = await model.next()
    request.say("done")
    assert (await run, request.results) == ("done", ["42"])


async def test_built_in_tools_go_by_name_and_cannot_read_the_settings(model, tmp_path):
    (tmp_path / "notes.txt").write_text("plain words")
    (tmp_path / ".env").write_text("NOTE=private words")
    for path, readable in (("notes.txt", True), (".env", False)):
        request, _ = await one_call(model, Agent(tools=[" Read_File"], workspace="."), "read_file", path=path)
        assert ("words" in request.results[0]) == readable
    request, _ = await one_call(model, Agent(tools=["read_file"]), "shell", command="true")
    assert "no tool named 'shell'" in request.results[0]
    with pytest.raises(RunFailed, match=r"no tool named 'reed_file'.*read_file"):
        await Agent(tools=["reed_file"]).astart("go")


def opaque(lock: threading.Thread): ...


@pytest.mark.parametrize(
    ("tools", "said"),
    [([lambda: 1], "Use def"), ([book, book], "already a tool"), ([opaque], "JSON can carry"), ("shell", "a list")],
)
def test_a_wrong_tool_is_refused_when_the_agent_is_made(tools, said):
    with pytest.raises(SetupError, match=said):
        Agent(tools=tools)
