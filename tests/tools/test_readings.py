import json

import pytest

from bot.tools.readings import as_meant

SCHEMA = {
    "type": "object",
    "properties": {
        "names": {"type": "array", "items": {"type": "string"}},
        "count": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
        "force": {"type": "boolean"},
        "text": {"type": "string"},
        "inner": {"type": "object", "properties": {"size": {"type": "number"}}},
        "anything": {},
    },
    "required": ["text"],
}


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ({"names": '["A","B"]'}, {"names": ["A", "B"]}),
        ({"names": "A"}, {"names": ["A"]}),
        ({"names": [1, 2]}, {"names": ["1", "2"]}),
        ({"count": "5", "force": "False"}, {"count": 5, "force": False}),
        ({"inner": '{"size": "1.5"}'}, {"inner": {"size": 1.5}}),
        ({"force": None, "count": None}, {"count": None}),
        ('{"force": true}', {"force": True}),
    ],
)
def test_an_argument_with_one_sensible_reading_is_taken(written, meant):
    assert json.loads(as_meant(json.dumps(written), SCHEMA)) == meant


def test_a_real_line_end_inside_a_string_is_taken():
    assert json.loads(as_meant('{"text": "a\nb"}', SCHEMA)) == {"text": "a\nb"}


@pytest.mark.parametrize(
    "written",
    [
        '{"text":  "[1, 2]", "anything": "5", "unknown": "true"}',
        '{"names": "A, B"}',
        '{"names": "[\'A\'"}',
        '{"text": 1.10}',
        '{"text": null}',
        '{"force": "maybe", "count": "5.5"}',
        '{"inner": {"size": "NaN"}}',
        '{"text": ',
        "[" * 100_000,
    ],
)
def test_what_is_right_or_could_mean_several_things_stays_as_it_was_written(written):
    assert as_meant(written, SCHEMA) == written
