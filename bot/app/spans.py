"""Turns records into spans, named by OpenTelemetry's conventions for generative AI.

A span is made when its work ends, from the thread's state alone, so any process can end what another began. It holds
names, counts and outcomes, and nothing that a person, a model or a tool wrote.
"""

from dataclasses import dataclass, field
from typing import TypeAlias

from bot.core import events
from bot.core.state import MAIN, Call, Prompt, Run, Thread

Attributes: TypeAlias = dict[str, str | int | float | bool]
_AGENT = "steerbot"
# LiteLLM's names, where the conventions have another.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "azure_ai": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex_ai": "gcp.vertex_ai",
    "xai": "x_ai",
}


@dataclass(frozen=True, slots=True)
class Span:
    """It ends at the time of its record."""

    name: str
    began: float
    attributes: Attributes = field(default_factory=dict)
    error: str = ""
    is_root: bool = False
    is_request: bool = False


def span_of(thread: Thread, record: events.Record) -> Span | None:
    # The transaction may have ended the run, and begun the next.
    runs = (thread.run, thread.last_run, *thread.cards.values())
    run = next((run for run in runs if run and run.id == record.run), None)
    if run is None:
        return None
    match record.event:
        case events.RunEnded() as end:
            return _run_span(thread, run, end)
        case events.Spent() as spent if spent.input_tokens or spent.output_tokens:
            return _model_span(run, spent, record.at)
        case events.CallFinished(id=id, outcome=outcome) if id in run.calls:
            return _tool_span(run.calls[id], outcome, record.at)
        case events.PromptClosed(id=id, verdict=verdict):
            # An approval can be closed a second time, when nobody waits any longer.
            prompts = (prompt for prompt in run.prompts if prompt.id == id and prompt.closed_at == record.at)
            return next((_wait_span(prompt, verdict) for prompt in prompts), None)
        case events.RunRecovered():
            return Span("recover", record.at)
        case _:
            return None


def _run_span(thread: Thread, run: Run, end: events.RunEnded) -> Span:
    attributes: Attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": _AGENT,
        **_model_names(run.model),
        "steerbot.platform": thread.ref.platform,
        "steerbot.job": run.start.job,
        "steerbot.outcome": end.outcome,
        "steerbot.steps": run.steps,
        "steerbot.cost": run.cost,
    }
    error = "failed" if end.outcome == "failed" else ""
    return Span(f"invoke_agent {_AGENT}", run.started_at, attributes, error, is_root=True)


def _model_span(run: Run, spent: events.Spent, at: float) -> Span:
    model = spent.model or run.model
    attributes: Attributes = {
        "gen_ai.operation.name": "chat",
        **_model_names(model),
        "gen_ai.usage.input_tokens": spent.input_tokens,
        "gen_ai.usage.output_tokens": spent.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": spent.cached_tokens,
        "steerbot.usage_estimated": spent.estimated,
        "steerbot.reply_kept": not spent.aside,
        "steerbot.by_worker": spent.context != MAIN,
    }
    if spent.cost is not None:
        attributes["steerbot.cost"] = spent.cost
    name = f"chat {attributes.get('gen_ai.request.model', '')}".strip()
    return Span(name, at - spent.seconds, attributes, is_request=True)


def _model_names(model: str) -> Attributes:
    provider, slash, name = model.partition("/")
    if not slash:
        return {"gen_ai.request.model": model} if model else {}
    return {"gen_ai.provider.name": _PROVIDERS.get(provider, provider), "gen_ai.request.model": name}


def _tool_span(call: Call, outcome: events.CallOutcome, at: float) -> Span:
    # Until a call has been understood, its tool's name is whatever the model wrote.
    is_understood = call.effect is not None or call.prompt or call.write
    tool = call.plan.tool if is_understood else ""
    attributes: Attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.call.id": call.plan.id,
        "steerbot.outcome": outcome,
        "steerbot.by_worker": call.plan.context != MAIN,
    }
    if tool:
        attributes["gen_ai.tool.name"] = tool
    error = outcome if outcome in ("failed", "may have run") else ""
    return Span(f"execute_tool {tool}".strip(), call.started_at or at, attributes, error)


def _wait_span(prompt: Prompt, verdict: events.Verdict) -> Span:
    return Span(f"await {prompt.opened.kind}", prompt.opened_at, {"steerbot.outcome": verdict})
