"""The least that a steerable agent on LiteLLM can do, with the system prompt and tools in opening.json.

It has no journal, sandbox or platform. Each line of input is [number, text]: a task, or else a steer for that one.
"""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

from bot.models.litellm_loader import load_litellm

OPTIONS = {name: os.environ[f"STEERBOT_{name.upper()}"] for name in ("model", "api_base", "api_key")}
OPENING = json.loads(Path("opening.json").read_text())


async def ask(litellm, messages):
    """The reply's text, and its one call if it has any."""
    text, id, name, arguments = "", "", "", ""
    async with await litellm.acompletion(messages=messages, tools=OPENING["tools"], stream=True, **OPTIONS) as stream:
        async for chunk in stream.completion_stream:  # as the bot reads them, without the wrapper's cost
            for delta in (choice.delta for choice in chunk.choices):
                text += delta.content or ""
                for call in delta.tool_calls or ():
                    id, name = call.id or id, call.function.name or name
                    arguments += call.function.arguments or ""
    return text, id and {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


async def result_of(call):
    given = json.loads(call["function"]["arguments"])
    if "path" in given:
        return Path(given["path"]).read_text()
    return await asyncio.to_thread(subprocess.check_output, ["bash", "-c", given["command"]], text=True) or "Done."


async def work(litellm, number, messages):
    while True:
        text, call = await ask(litellm, messages)
        if not call:
            print(number, text, flush=True)
            return
        result = {"role": "tool", "tool_call_id": call["id"], "content": await result_of(call)}
        messages += [{"role": "assistant", "tool_calls": [call]}, result]


async def main():
    litellm, histories, tasks = await load_litellm(), {}, {}
    lines = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)
    async for line in lines:
        number, text = json.loads(line)
        if number in tasks:
            tasks[number].cancel()
        messages = histories.setdefault(number, OPENING["messages"][:1])
        messages.append({"role": "user", "content": text})
        tasks[number] = asyncio.create_task(work(litellm, number, messages))


asyncio.run(main())
