"""A small coding agent on the real ACP SDK, to be run in the sandbox. The fake model tells it what to do.

Its one tool takes `command` and, optionally, `kind`, `asks` and `announces` (in progress before it asks). Any other
tool is one of the session's MCP server. Each takes `id`, in place of the model's. It exits on the command "die", and if
the client breaks the protocol or allows anything for good.
"""

import asyncio
import json
import os
import signal
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import acp
from acp import schema

OPTIONS = [
    schema.PermissionOption(option_id=f"id-{kind}", name=kind, kind=kind)
    for kind in ("allow_always", "reject_always", "allow_once", "reject_once")
]


def need(condition, fault):
    if not condition:
        print(fault, file=sys.stderr, flush=True)
        os._exit(3)


def words(text):
    return schema.AgentMessageChunk(content=schema.TextContentBlock(text=text))


def as_image(part):
    return {"type": "image_url", "image_url": {"url": f"data:{part.mime_type};base64,{part.data}"}}


async def ask_model(messages):
    url, body = urlsplit(os.environ["MODEL_URL"]), json.dumps({"model": "m", "messages": messages}).encode()
    reader, writer = await asyncio.open_connection(url.hostname, url.port)
    head = f"POST {url.path}/chat/completions HTTP/1.0\r\nAuthorization: Bearer {os.environ['MODEL_KEY']}\r\n"
    try:
        writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        return json.loads((await reader.read()).partition(b"\r\n\r\n")[2])["choices"][0]["message"]
    finally:
        writer.close()


class FakeAgent:
    turn, cost, thinking = None, 0, False

    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        can = schema.AgentCapabilities(load_session=True, prompt_capabilities=schema.PromptCapabilities(image=True))
        can.session_capabilities = schema.SessionCapabilities(resume={})  # offered and refused, as by Qwen Code
        return schema.InitializeResponse(protocol_version=protocol_version, agent_capabilities=can)

    async def new_session(self, cwd, mcp_servers, **_):
        self.mcp_servers = mcp_servers
        need(Path(cwd) == Path.cwd(), "wrong folder")
        if "MODEL_KEY" not in os.environ:
            raise acp.RequestError.auth_required()
        self.id, self.messages = uuid.uuid4().hex, []
        return schema.NewSessionResponse(session_id=self.id)

    async def load_session(self, session_id, mcp_servers, **_):
        self.mcp_servers = mcp_servers
        if not (saved := Path.home() / f"{session_id}.session").exists():
            raise acp.RequestError.resource_not_found(session_id)
        self.id, self.messages = session_id, json.loads(saved.read_text())
        await self.update(words("A replay of old words."))

    async def prompt(self, session_id, prompt, **_):
        need(session_id == self.id and not self.turn, "a prompt for another session, or in mid-turn")
        parts = [{"type": "text", "text": part.text} if part.type == "text" else as_image(part) for part in prompt]
        self.remember({"role": "user", "content": parts})
        self.turn = asyncio.create_task(self.work())
        try:
            await self.turn
        except asyncio.CancelledError:
            if self.thinking:  # as Qwen Code does
                raise acp.RequestError.internal_error({"details": "Request was aborted."}) from None
            return schema.PromptResponse(stop_reason="cancelled")
        finally:
            self.turn = None
        return schema.PromptResponse(stop_reason="end_turn")

    async def cancel(self, session_id, **_):
        if self.turn and not self.turn.cancelling():
            self.turn.cancel()

    def remember(self, *messages):
        self.messages += messages
        (Path.home() / f"{self.id}.session").write_text(json.dumps(self.messages))

    async def update(self, update):
        await self.client.session_update(session_id=self.id, update=update)

    async def work(self):
        while True:
            self.thinking = True
            reply = await ask_model(self.messages)
            self.thinking = False
            if price := float(os.environ.get("PRICE", 0)):
                self.cost += price
                cost = schema.Cost(amount=self.cost, currency="USD")
                await self.update(schema.UsageUpdate(used=1, size=9, cost=cost))
            if reply["content"]:
                await self.update(words(reply["content"]))
            if step := (reply["content"] or "").partition("I plan to ")[2]:
                entry = schema.PlanEntry(content=step, priority="high", status="in_progress")
                await self.update(schema.AgentPlanUpdate(entries=[entry]))
            results = []
            for call in reply.get("tool_calls", ()):
                name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
                id = arguments.pop("id", call["id"])
                is_own = name in ("tool", "shell")
                using = self.use_tool(id, **arguments) if is_own else self.use_mcp(id, name, arguments)
                output = await using
                results.append({"role": "tool", "tool_call_id": call["id"], "content": output})
            self.remember(reply, *results)
            if not results:
                return

    async def use_mcp(self, id, name, arguments):
        """With Claude Code's title, and asking first as it does."""
        (server,) = self.mcp_servers
        title = f"mcp__{server.name}__{name}"
        await self.update(schema.ToolCallStart(tool_call_id=id, title=title, kind="other"))
        asked = schema.ToolCallUpdate(tool_call_id=id)
        answer = await self.client.request_permission(session_id=self.id, tool_call=asked, options=OPTIONS)
        need(answer.outcome.option_id == "id-allow_once", "an MCP call was refused")
        process = await asyncio.create_subprocess_exec(server.command, *server.args, stdin=-1, stdout=-1, limit=2**20)
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "fake", "version": "1"}}
        for message in (
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/call", "params": {"name": name, "arguments": arguments}},
        ):
            process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            reply = json.loads(await process.stdout.readline()) if "id" in message else None
        process.stdin.close()
        await self.update(schema.ToolCallProgress(tool_call_id=id, status="completed"))
        return reply["result"]["content"][0]["text"]

    async def use_tool(self, id, command, kind="execute", asks=True, announces=False):
        need(command != "die", "I fell over.")
        status = "in_progress" if announces or not asks else "pending"
        described = {"title": "A tool", "kind": kind, "status": status, "raw_input": {"command": command}}
        await self.update(schema.ToolCallStart(tool_call_id=id, **described))
        if asks:
            call = schema.ToolCallUpdate(tool_call_id=id)
            answer = await self.client.request_permission(session_id=self.id, tool_call=call, options=OPTIONS)
            if answer.outcome.outcome == "cancelled":
                return "cancelled"
            need(answer.outcome.option_id.endswith("_once"), "a lasting choice")
            if answer.outcome.option_id != "id-allow_once":
                return "rejected"
        process = await asyncio.create_subprocess_shell(command, stdin=-3, stdout=-1, stderr=-2, process_group=0)
        try:
            return (await process.communicate())[0].decode() or "no output"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await self.update(
                schema.ToolCallProgress(tool_call_id=id, status="failed" if process.returncode else "completed")
            )


if __name__ == "__main__":
    print("A banner that is not JSON.", flush=True)
    asyncio.run(acp.run_agent(FakeAgent()))
