"""Hands spans to OpenTelemetry's SDK, which reads the OTEL_ variables and sends from a thread of its own.

A trace's id and its root's follow from the run, so each process that works on the run arrives at the same ones. The
provider is not made the global one: libraries that trace themselves would put text in it.
"""

import hashlib
import socket
import threading
from collections.abc import Sequence
from importlib.metadata import version

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision

from bot.app.spans import Span, span_of
from bot.core.events import Record
from bot.core.state import Thread

_LAST_SEND_SECONDS = 3


class _Ids(RandomIdGenerator):
    root: trace.SpanContext | None = None  # set while a run's own span is being made

    def generate_trace_id(self) -> int:
        return self.root.trace_id if self.root else super().generate_trace_id()

    def generate_span_id(self) -> int:
        return self.root.span_id if self.root else super().generate_span_id()


class Exporter:
    def __init__(self) -> None:
        """It blocks, as `close` does."""
        own = {"service.name": "steerbot", "service.version": version("steerbot"), "host.name": socket.gethostname()}
        resource = Resource.create(own).merge(OTELResourceDetector().detect())
        self._ids = _Ids()
        self._provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("steerbot")

    def hear(self, thread: Thread, records: Sequence[Record]) -> None:
        for record in records:
            if span := span_of(thread, record):
                self._send(span, thread.ref.key, record)

    def close(self) -> None:
        """The SDK would wait half a minute for a silent collector, which is all the time that a shutdown has."""
        sending = threading.Thread(target=self._provider.shutdown, daemon=True)
        sending.start()
        sending.join(_LAST_SEND_SECONDS)

    def _send(self, span: Span, thread_key: str, record: Record) -> None:
        root = self._root_of(thread_key, record.run)
        self._ids.root = root if span.is_root else None
        made = self._tracer.start_span(
            span.name,
            context=Context() if span.is_root else trace.set_span_in_context(trace.NonRecordingSpan(root), Context()),
            kind=trace.SpanKind.CLIENT if span.is_request else trace.SpanKind.INTERNAL,
            attributes={"gen_ai.conversation.id": thread_key, "steerbot.run": record.run, **span.attributes},
            start_time=_nanoseconds(min(span.began, record.at)),  # two machines' clocks may differ
        )
        if span.error:
            made.set_attribute("error.type", span.error)
            made.set_status(trace.StatusCode.ERROR)
        made.end(_nanoseconds(record.at))

    def _root_of(self, thread_key: str, run_id: str) -> trace.SpanContext:
        digest = hashlib.sha256(f"{thread_key} {run_id}".encode()).digest()
        trace_id, span_id = int.from_bytes(digest[:16]), int.from_bytes(digest[16:24])
        # The root is made last, but its children must know now whether it will be kept.
        decision = self._provider.sampler.should_sample(Context(), trace_id, "").decision
        is_sampled = decision is Decision.RECORD_AND_SAMPLE
        flags = trace.TraceFlags(trace.TraceFlags.SAMPLED if is_sampled else trace.TraceFlags.DEFAULT)
        return trace.SpanContext(trace_id, span_id, is_remote=False, trace_flags=flags)


def _nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)
