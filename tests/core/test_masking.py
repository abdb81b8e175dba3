"""Whatever an event carries is masked as it is emitted, so a new event needs nobody to remember that."""

import dataclasses
import types
import typing

import pytest

from bot.core.events import Event, MessageReceived, ModelReplied
from bot.core.inputs import Person
from bot.core.masking import masked

SECRET = "s3cret-value"
# All that may keep a secret's letters: what the bot or the platform made up to find something by.
IDENTIFIERS = {"id", "ids", "key", "source", "about", "message_id", "provider_id", "session_id", "context", "run"}
IDENTIFIERS |= {"owner", "ref", "groups", "mentions", "action", "url", "images", "path", "folder", "sandbox", "topic"}
IDENTIFIERS |= {"command", "model", "tools", "toolkit"}


def mask(text):
    return text.replace(SECRET, "[secret]")


def filled(kind, name=""):
    """A value of that type with the secret in every text that is no identifier."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        return kind(**{name: None if name in IDENTIFIERS else filled(hint, name) for name, hint in hints.items()})
    if origin in (types.UnionType, typing.Union):
        return filled([each for each in arguments if each is not type(None)][-1], name)
    if origin is tuple:
        return (filled(arguments[0], name),)
    if origin is dict:
        return {"content": [{"text": SECRET}]}
    return f"before {SECRET} after" if kind is str else None


@pytest.mark.parametrize("kind", typing.get_args(Event), ids=lambda kind: kind.__name__)
def test_no_text_of_any_event_keeps_a_secret(kind):
    event = filled(kind)
    assert repr(masked(event, mask)) == mask(repr(event))


def test_a_variable_that_happens_to_hold_an_id_or_a_word_of_the_format_corrupts_nothing():
    def greedy(text):
        return "[secret]"

    message = MessageReceived("m1", Person("U1", "dana", ("S1",)), "hello", 1, "followup", source="m1")
    assert masked(message, greedy) == dataclasses.replace(
        message, text="[secret]", author=Person("U1", "[secret]", ("S1",))
    )
    reply = ModelReplied("main", {"role": "assistant", "tool_calls": [{"id": "call_1", "type": "function"}]})
    assert masked(reply, greedy) is reply


def test_half_a_character_is_replaced():
    assert masked(ModelReplied("main", {"content": "é \ud83d"}), str).message == {"content": "é ?"}
