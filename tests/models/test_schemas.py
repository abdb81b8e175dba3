import json

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from bot.models.base import Request
from bot.models.schemas import portable
from tests.fakes.model_wires import check_tools
from tests.models.support import client, fine, script, user

NODE = {"type": "object", "properties": {"children": {"type": "array", "items": {"$ref": "#/$defs/node"}}}}
AWKWARD = {
    "bare_array": {"type": "object", "properties": {"tags": {"type": "array"}, "rows": {"type": ["array", "null"]}}},
    "long_text": {"type": "object", "properties": {"path": {"type": "string", "maxLength": 4096, "format": "uri"}}},
    "tree": {"type": "object", "properties": {"root": {"$ref": "#/$defs/node"}}, "$defs": {"node": NODE}},
    "either": {"oneOf": [{"properties": {"id": {"type": "integer"}}}, {"properties": {"name": {"const": "a"}}}]},
    "ghost": {"type": "object", "properties": {"a": True, "b": {"$ref": "https://example.com/x"}}, "required": ["c"]},
    "nothing": {},
}


def as_tools(schemas):
    return [
        {"type": "function", "function": {"name": name, "description": name, "parameters": schema}}
        for name, schema in schemas.items()
    ]


def mended(schema):
    return portable(as_tools({"tool": schema}), strict_by_default=False)[0]["function"]["parameters"]


async def test_every_provider_takes_awkward_schemas(any_provider):
    script(any_provider, fine)
    await client(any_provider).reply(Request("", [user("Go")], as_tools(AWKWARD)))
    assert [request.tools for request in any_provider.requests] == [list(AWKWARD)]


def test_what_a_schema_says_still_reaches_the_model():
    assert mended(AWKWARD["long_text"])["properties"]["path"] == {
        "type": "string",
        "description": '(format: "uri", maxLength: 4096)',
    }
    assert mended(AWKWARD["either"])["properties"] == {
        "id": {"type": "integer"},
        "name": {"enum": ["a"], "type": "string"},
    }
    assert mended(AWKWARD["tree"])["properties"]["root"]["properties"]["children"]["items"] == {"type": "object"}
    named_like_keywords = {"type": "object", "properties": {"format": {"type": "string"}}, "required": ["format"]}
    assert mended(named_like_keywords) == named_like_keywords


def test_references_that_multiply_do_not_make_a_huge_schema():
    levels = {str(n): {"properties": {key: {"$ref": f"#/$defs/{n + 1}"} for key in "abcdefghij"}} for n in range(30)}
    assert len(json.dumps(mended({"$ref": "#/$defs/0", "$defs": levels}))) < 100_000


KEYWORDS = ["type", "items", "properties", "required", "anyOf", "allOf", "oneOf", "$ref", "enum", "a", "default"]
ANY_SCHEMA = st.recursive(
    st.sampled_from(["array", "object", "#", "#/a", "a", None, True, 5]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYWORDS), inner, max_size=4),
)


@seed(12)
@settings(max_examples=300, deadline=None, database=None)
@given(st.dictionaries(st.sampled_from(KEYWORDS), ANY_SCHEMA))
def test_any_schema_at_all_becomes_one_that_is_taken(schema):
    check_tools([("tool", mended(schema))])


@pytest.mark.parametrize("wire", ["openai", "responses"])
async def test_only_the_format_that_is_strict_by_default_is_told_not_to_be(providers, wire):
    script(providers[wire], fine)
    await client(providers[wire]).reply(Request("", [user("Go")], as_tools({"nothing": {}})))
    assert ('"strict": false' in json.dumps(providers[wire].requests[0].body)) is (wire == "responses")
