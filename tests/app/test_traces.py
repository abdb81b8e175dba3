"""Traces as a collector gets them: OTLP over HTTP, read with the protocol's own messages."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from bot.chat.serving import serving
from bot.core.errors import SetupError
from tests.fakes.stages.base import Watched

KEY = "collector-key-51c7e0a9"


def plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


class Collector(Watched):
    def __init__(self):
        super().__init__()
        self.spans, self.bodies, self.keys = [], b"", set()

    async def take(self, request):
        assert request.content_type == "application/x-protobuf"
        body = await request.read()
        self.bodies += body
        self.keys.add(request.headers.get("Authorization"))
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            resource = plain(batch.resource.attributes)
            for span in (span for scope in batch.scope_spans for span in scope.spans):
                self.spans.append(SimpleNamespace(raw=span, name=span.name, has=plain(span.attributes) | resource))
        self.changed()
        return web.Response(content_type="application/x-protobuf")

    def named(self, opening):
        return [span for span in self.spans if span.name.startswith(opening)]


@pytest.fixture
async def collector(monkeypatch):
    collector, app = Collector(), web.Application()
    app.router.add_post("/v1/traces", collector.take)
    async with serving(app, "127.0.0.1", 0, str) as (_, port):
        collector.url = f"http://127.0.0.1:{port}"
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        yield collector


async def test_a_run_that_another_process_resumes_is_one_trace_without_any_text(collector, served, chat, model):
    (served.folder / ".env").write_text(
        f"STEERBOT_TRACES=true\nOTEL_EXPORTER_OTLP_ENDPOINT={collector.url}\nOTEL_BSP_SCHEDULE_DELAY=10\n"
        f"OTEL_EXPORTER_OTLP_HEADERS=Authorization=Bearer%20{KEY}\nOTEL_SERVICE_NAME=ops-bot\n"
    )
    await served.start()
    thread, request = await served.begin("PRIVATE task")
    request.calls(("shell", {"command": f"echo PRIVATE {KEY}; sleep 0.01; false"}), text="PRIVATE", input_tokens=123)
    request = await model.next()
    assert KEY not in request.text
    request.call("shell", command="echo PRIVATE", outside=True)
    prompt = await served.approval(thread)
    await collector.until(lambda: len(collector.named("chat")) == 2)
    await served.kill()
    await served.start()
    await chat.react(prompt, "✅")
    (await model.next()).say("PRIVATE answer")
    await served.post(thread, "PRIVATE answer")
    await served.stop()

    (run,) = collector.named("invoke_agent steerbot")
    parts = [span for span in collector.spans if span is not run]
    assert {(span.raw.trace_id, span.raw.parent_span_id) for span in parts} == {(run.raw.trace_id, run.raw.span_id)}
    assert not run.raw.parent_span_id
    assert all(run.raw.start_time_unix_nano <= span.raw.start_time_unix_nano for span in parts)
    assert all(span.raw.end_time_unix_nano <= run.raw.end_time_unix_nano for span in parts)
    assert run.has.items() >= {"steerbot.outcome": "completed", "steerbot.steps": 3, "service.name": "ops-bot"}.items()
    assert run.has["steerbot.run"] in served.log

    first, _, _ = collector.named("chat")
    assert (first.name, first.raw.kind) == (f"chat {request.model}", Span.SPAN_KIND_CLIENT)
    assert (first.has["gen_ai.usage.input_tokens"], first.has["gen_ai.provider.name"]) == (123, "openai")
    failed, approved = collector.named("execute_tool shell")
    assert (failed.raw.status.code, failed.has["error.type"]) == (Status.STATUS_CODE_ERROR, "failed")
    assert failed.raw.end_time_unix_nano - failed.raw.start_time_unix_nano > 10**7
    assert (approved.raw.status.code, approved.has["steerbot.outcome"]) == (Status.STATUS_CODE_UNSET, "ok")
    assert [span.has["steerbot.outcome"] for span in collector.named("await approval")] == ["approved"]

    assert collector.keys == {f"Bearer {KEY}"}
    assert not [text for text in ("PRIVATE", KEY, model.key, chat.ids["alice"]) if text.encode() in collector.bodies]


async def test_a_made_up_tool_is_not_named_and_each_run_has_a_trace_of_its_own(collector, bot, chat, model):
    await bot.start(traces=True)
    thread, request = await bot.begin()
    await chat.say(thread, "!later and then this")
    request.calls(("PRIVATE_tool", {}), ("look", {"what": "PRIVATE"}))
    (await model.next()).say("First.")
    (await model.next()).fail(401, "PRIVATE refusal")
    await bot.idle(thread)
    await bot.stop()
    first, second = collector.named("invoke_agent")
    assert first.raw.trace_id != second.raw.trace_id
    assert [run.has.get("error.type") for run in (first, second)] == [None, "failed"]
    assert [span.name for span in collector.named("execute_tool")] == ["execute_tool", "execute_tool look"]
    assert b"PRIVATE" not in collector.bodies


async def test_a_run_that_is_not_sampled_sends_none_of_its_spans(collector, bot, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0")
    await bot.start(traces=True)
    thread, request = await bot.begin()
    request.say("Done.")
    await bot.idle(thread)
    await bot.stop()
    assert collector.spans == []


async def test_a_wrong_set_up_is_refused_with_its_remedy(bot, monkeypatch):
    monkeypatch.setitem(sys.modules, "bot.app.trace_export", None)
    with pytest.raises(SetupError, match=r"pip install '\.\[otel\]'"):
        await bot.start(traces=True)
    bot.env["OTEL_EXPORTER_OTLP_PROTOCOL"] = "grpc"
    with pytest.raises(SetupError, match="Set it to http/protobuf"):
        await bot.start()


def test_the_host_does_not_import_the_sdk():
    check = "import sys, bot.app.host, bot.app.tracing; sys.exit('opentelemetry.sdk' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
