"""The docs' examples, and what only a process of its own can show."""

import asyncio
import re
import signal
import socket
import sys
from asyncio.subprocess import DEVNULL, PIPE
from pathlib import Path

import pytest

from tests.rig import clean_environment

ROOT = Path(__file__).parents[2]
EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
CALLS = {"stock": {"item": "bolts"}, "refund": {"order": "A-17", "euros": 20}, "list_files": {}}


@pytest.fixture
async def spawn(settings):
    started = []

    async def spawn(*command, **env):
        env = clean_environment() | settings | env
        started.append(await asyncio.create_subprocess_exec(*command, env=env, stdin=DEVNULL, stdout=PIPE, stderr=PIPE))
        return started[-1]

    yield spawn
    for process in started:
        if process.returncode is None:
            process.kill()
        await process.communicate()


@pytest.mark.parametrize(
    ("example", "said"), list(zip(EXAMPLES, ["1200", "Keep the old column", "Refunded 20", "notes.txt"], strict=True))
)
async def test_the_docs_examples_run(model, capsys, tmp_path, example, said):
    def reply(request):
        offered = [tool["function"]["name"] for tool in request.body.get("tools") or ()]
        calls = [call for call in CALLS.items() if call[0] in offered and not request.results]
        request.calls(*calls) if calls else request.say(request.text)

    model.auto = reply
    (tmp_path / "notes.txt").touch()
    await asyncio.to_thread(exec, example, {})
    assert said in capsys.readouterr().out


async def test_an_agent_of_ones_own_is_steered_in_chat(served, chat, model):
    example = ROOT / "examples/chat_bot.py"
    assert len([line for line in example.read_text().splitlines() if line]) < 10
    await served.start(command=(sys.executable, example), busy_mode="queue")
    thread, request = await served.begin("how many bolts?")
    await chat.say(thread, "nuts, I mean")
    request = await model.next()
    assert "[USER GUIDANCE]: nuts, I mean" in request.last and "Your name is Stores" in request.system
    request.call("stock", item="nuts")
    request = await model.next()
    request.say(f"There are {request.results[0]}.")
    await served.post(thread, "There are 40.")
    assert await served.stop() == 0  # SIGTERM is an orderly shutdown


async def test_redis_steers_a_run_from_another_process_and_ctrl_c_stops_another(model, spawn, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = await spawn("redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "")
    while b"Ready to accept" not in await server.stdout.readline():
        assert not server.stdout.at_eof()
    example, env = (sys.executable, ROOT / "examples/redis_steering.py"), {"REDIS_URL": f"redis://127.0.0.1:{port}"}
    (left := tmp_path / "data/python-1/left-by-a-kill").mkdir(parents=True)
    steered = await spawn(*example, "run", "compare queues", **env)
    interrupted = await spawn(sys.executable, "-c", QUIET)
    first = {"wait" in request.last: request for request in [await model.next(), await model.next()]}
    assert not left.exists() and len(list(tmp_path.glob("data/python-*"))) == 2

    sender = await spawn(*example, "steer", "no Java", **env)
    assert (await sender.communicate())[0].startswith(b"steer_")
    request = await model.next()
    assert request.text.count("[USER GUIDANCE]: no Java") == 1
    request.say("Use Redis.")
    assert await steered.communicate() == (b"Use Redis.\n", b"")

    interrupted.send_signal(signal.SIGINT)
    assert await interrupted.communicate() == (b"running: False, handlers: [] True\n", b"")
    await first[True].closed()
    assert not list(tmp_path.glob("data/python-*"))


QUIET = """
import logging, signal, sys, bot.core.priority
assert "asyncio" not in sys.modules and "pydantic" not in sys.modules
signal.signal(signal.SIGINT, signal.default_int_handler)
agent = bot.Agent()
try:
    agent.start("wait")
except KeyboardInterrupt:
    untouched = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    print(f"running: {agent.stop()}, handlers:", logging.getLogger().handlers, untouched)
"""


OUTLIVES_MAIN = """
import asyncio
import threading

from bot import Agent


def add(a: int, b: int) -> int:
    return a + b


def work():
    threading.main_thread().join()
    agent = Agent(tools=[add, "write_file", "search_files"])
    print(agent.start("add up"), flush=True)
    assert "as they were" in asyncio.run(agent.aundo())


threading.Thread(target=work).start()
"""


@pytest.mark.parametrize("wire", ["openai", "anthropic", "gemini", "responses"])
async def test_an_agent_finishes_in_a_thread_that_outlives_the_main_thread(spawn, model):
    process = await spawn(sys.executable, "-c", OUTLIVES_MAIN)
    calls = [
        ("add", {"a": 1, "b": 2}),
        ("write_file", {"path": "a", "content": "x"}),
        ("search_files", {"pattern": "x"}),
    ]
    model.auto = lambda request: request.say(" ".join(request.results)) if request.results else request.calls(*calls)
    out, err = await process.communicate()
    assert (out.decode(), err.decode(), process.returncode) == ("3 Wrote 1 bytes to a. a:1:x\n", "", 0)
