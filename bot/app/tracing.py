"""Sends traces to an OpenTelemetry collector, if they are asked for. Otherwise none of its SDK is imported."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from importlib import import_module
from urllib.parse import unquote

from bot.app.configuration import Configuration
from bot.core.errors import MissingExtra, SetupError
from bot.store.thread import Listener

_ONLY_CHOICES = {
    "OTEL_TRACES_EXPORTER": "otlp",
    "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
    "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf",
}
_HEADERS = ("OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS")


@asynccontextmanager
async def tracing(configuration: Configuration) -> AsyncIterator[list[Listener]]:
    """Yields what must listen to the journal. On exit, the spans that are still queued are sent."""
    if not configuration.settings.traces:
        yield []
        return
    env = configuration.env
    for name, choice in _ONLY_CHOICES.items():
        if env.get(name, choice) != choice:
            raise SetupError(f"{name}: traces are sent only as OTLP over HTTP. Set it to {choice}, or remove it.")
    configuration.mask.learn(env, _header_values(env))
    try:
        await asyncio.to_thread(import_module, "bot.app.trace_export")
    except ModuleNotFoundError:
        raise MissingExtra("STEERBOT_TRACES", "otel") from None
    from bot.app.trace_export import Exporter

    try:
        exporter = await asyncio.to_thread(Exporter)
    except ValueError as error:
        raise SetupError(f"An OTEL_ variable is wrong: {configuration.mask(str(error))}") from None
    try:
        yield [exporter.hear]
    finally:
        await asyncio.to_thread(exporter.close)


def _header_values(env: Mapping[str, str]) -> list[str]:
    """They hold a collector's key, and the SDK logs a header that it cannot read."""
    headers = [header for name in _HEADERS for header in env.get(name, "").split(",")]
    values = [header.split("=", 1)[-1] for header in headers]
    return [*values, *(word for value in values for word in unquote(value).split()[-1:])]
