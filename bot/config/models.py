"""What `steerbot.toml` can say about models."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator

from bot.config.fields import Count, Effort, Section, ZeroIsOff

_SET_BY_THE_BOT = ("model", "messages", "tools", "stream", "stream_options", "n", "api_key", "api_base", "base_url")


def _own_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    if taken := [name for name in parameters if name in _SET_BY_THE_BOT]:
        raise ValueError(f"{taken[0]} is set by the bot; remove it")
    if not isinstance(parameters.get("extra_headers", {}), dict):
        raise ValueError("expected extra_headers to be a table")
    return parameters


Parameters = Annotated[dict[str, Any], AfterValidator(_own_parameters)]


class Price(Section):
    """In US dollars for a million tokens. Cached input and writes to the cache cost as input does, unless given."""

    input: ZeroIsOff
    output: ZeroIsOff
    cached_input: ZeroIsOff | None = None
    cache_write: ZeroIsOff | None = None


class ModelEntry(Section):
    """The operator's word on one model, which counts before its server's and LiteLLM's."""

    base_model: str = ""  # the model behind a deployment's or an alias's name
    price: Price | None = None
    context_tokens: Count | None = None
    sees_images: bool | None = None
    parameters: Parameters = {}

    def overlaid_with(self, other: Self) -> Self:
        return self.model_copy(update={name: getattr(other, name) for name in other.model_fields_set})


class ModelOptions(Section):
    reasoning_effort: Effort = ""
    parameters: Parameters = {}  # not for the fallback, whose provider may refuse them
    models: dict[str, ModelEntry] = {}

    @property
    def fingerprint(self) -> str:
        """The same for channels that ask a model in the same way."""
        return self.model_dump_json(include=set(ModelOptions.model_fields))

    def entry(self, name: str) -> ModelEntry:
        return next(
            (entry for key, entry in reversed(self.models.items()) if key.lower() == name.lower()), ModelEntry()
        )
