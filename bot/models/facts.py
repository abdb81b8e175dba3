"""What is known of a model, and who says so."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from types import ModuleType
from typing import Any

from bot.config.models import Price

MILLION = 1_000_000


@dataclass(frozen=True, slots=True)
class Facts:
    """What one source says. None is what it does not know."""

    window: int | None = None
    output_limit: int | None = None
    sees_images: bool | None = None
    calls_tools: bool | None = None
    price: Price | None = None
    base_model: str | None = None

    def over(self, other: "Facts") -> "Facts":
        known = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(other, **{name: value for name, value in known.items() if value is not None})


def listing_of(litellm: ModuleType, *names: str) -> Mapping[str, Any]:
    """LiteLLM's entry for the first of these that it has. For a new name in a family that it knows, it guesses one."""
    for name in names:
        with suppress(Exception):  # it raises no narrower kind for an unknown name
            return dict(litellm.get_model_info(name))
    return {}


def facts_in(listing: Mapping[str, Any]) -> Facts:
    """Of an entry in LiteLLM's format, which its gateway serves too."""
    return Facts(
        window=listing.get("max_input_tokens") or None,
        output_limit=listing.get("max_output_tokens") or None,
        sees_images=listing.get("supports_vision"),
        calls_tools=listing.get("supports_function_calling"),
        price=_price_in(next(iter(listing.get("tiered_pricing") or ()), listing)),
    )


def _price_in(listing: Mapping[str, Any]) -> Price | None:
    return price_of(
        input=listing.get("input_cost_per_token"),
        output=listing.get("output_cost_per_token"),
        cached_input=listing.get("cache_read_input_token_cost"),
        cache_write=listing.get("cache_creation_input_token_cost_above_1hr")
        or listing.get("cache_creation_input_token_cost"),
    )


def price_of(**per_token: float | str | None) -> Price | None:
    """Lists give zero for a price that they do not know, and OpenRouter gives -1 for one that varies."""
    try:
        return Price(**{name: float(rate) * MILLION for name, rate in per_token.items() if rate and float(rate)})
    except (ValueError, TypeError):
        return None
