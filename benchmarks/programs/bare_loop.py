"""The least that an agent on LiteLLM can do, with the system prompt and tools in opening.json."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

from bot.models.litellm_loader import load_litellm

OPTIONS = {name: os.environ[f"STEERBOT_{name.upper()}"] for name in ("model", "api_base", "api_key")}


async def main():
    litellm, opening = await load_litellm(), json.loads(Path("opening.json").read_text())
    for line in sys.stdin:
        messages = [opening["messages"][0], {"role": "user", "content": json.loads(line)[1]}]
        while True:
            stream = await litellm.acompletion(messages=messages, tools=opening["tools"], stream=True, **OPTIONS)
            message = litellm.stream_chunk_builder([chunk async for chunk in stream]).choices[0].message
            if not message.tool_calls:
                break
            (call,) = message.tool_calls
            given = json.loads(call.function.arguments)
            if "path" in given:
                result = Path(given["path"]).read_text()
            else:
                result = subprocess.check_output(["bash", "-c", given["command"]], text=True)
            messages.append({"role": "assistant", "tool_calls": [call.model_dump()]})
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        print(message.content, flush=True)


asyncio.run(main())
