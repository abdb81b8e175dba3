"""Whatever bytes arrive, each parser gives a faithful answer or refuses."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bot.core.text import visible
from bot.services import display, pushes, queries
from bot.services.messages import Refusal, Request
from bot.services.scrubbing import Scrubber
from bot.workspace.gateway import RefUpdate

seeded = settings(max_examples=200, derandomize=True, database=None, deadline=None)
UPDATE = RefUpdate("a" * 40, "b" * 40, "refs/heads/main")
PUSH = pushes.push_body(UPDATE, b"PACK....")
QUERY = json.dumps({"query": "fragment F on T { a } query Q($v: ID) { node(id: $v) { ...F } }", "variables": {"v": 1}})


def line(text):
    return b"%04x%s" % (len(text) + 4, text.encode())


@st.composite
def damaged(draw, whole):
    data = bytearray(whole)
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(data)))
        pieces = st.binary(max_size=6) | st.sampled_from([b"0000", b"0001", b"\0", b"\n", b"{", b"mutation", whole])
        data[start : start + draw(st.integers(0, 6))] = draw(pieces)
    return bytes(data)


@seeded
@given(damaged(PUSH) | st.binary())
def test_a_push_is_refused_or_all_its_refs_and_its_pack_are_found(body):
    with suppress(Refusal):
        push = pushes.parse_push(body)
        commands = body[: len(body) - len(push.pack)]
        assert body.endswith(push.pack) and commands.endswith(pushes.FLUSH)
        assert all(f"{update.old} {update.new} refs/".encode() in commands for update in push.updates)
        assert sum(update.ref.count("refs/") for update in push.updates) <= commands.count(b"refs/")


def test_a_shallow_push_with_options_is_read_whole():
    second = f"{'c' * 40} {'0' * 40} refs/tags/v1"
    commands = [f"shallow {'d' * 40}", f"{UPDATE.old} {UPDATE.new} {UPDATE.ref}\0 push-options", second]
    push = pushes.parse_push(b"".join(map(line, commands)) + b"0000" + line("ci.skip\n") + b"0000PACK")
    assert (push.updates[0], push.updates[1].deletes, push.options, push.pack) == (UPDATE, True, ("ci.skip",), b"PACK")
    with pytest.raises(Refusal, match="--signed"):
        pushes.parse_push(line("push-cert\0report-status") + b"0000")


@seeded
@given(damaged(line("unpack ok\n") + line("ng refs/heads/main no\n") + b"0000") | st.binary())
def test_no_reply_without_an_ok_passes_for_success(reply):
    assert not pushes.report_of(reply, [UPDATE.ref])[0]


@seeded
@given(damaged(QUERY.encode()))
def test_any_body_can_be_judged_and_shown_and_none_of_its_lines_passes_for_ours(body):
    request = Request.to("POST", "https://a.test/graphql", (("content-type", "application/json"),), body)
    for document in queries.documents_in(request):
        assert document.stays_within(lambda name: True, ()) in (True, False)
    _, _, *lines = visible(display.describe(request)).splitlines()
    assert all(each.startswith("  ") for each in lines[1:])
    assert Request.from_bytes(request.to_bytes()) == request


@pytest.mark.parametrize("body", ['{"role": "reader", "role": "admin"}', '{"amount": 1.00000000000000000001}'])
def test_json_that_formatting_would_change_is_shown_as_it_is(body):
    assert body in display.describe(Request.to("POST", "https://a.test/", (), body.encode()))


def test_a_mutation_is_shown_by_what_it_does_and_not_only_by_its_name():
    body = json.dumps({"query": "mutation Harmless($id: ID!) { ok: deleteRef(id: $id) }", "variables": {"id": "R1"}})
    request = Request.to("POST", "https://a.test/graphql", (("content-type", "application/json"),), body.encode())
    assert 'mutation Harmless: deleteRef\n  variables: {\n    "id": "R1"' in display.describe(request)


@seeded
@given(st.lists(st.sampled_from([b"abcabcabd1", b"abc", b"abcabcabd", b"x"])), st.integers(1, 12))
def test_a_secret_is_removed_wherever_the_chunks_end_and_nothing_else_changes(pieces, size):
    data, scrubber = b"".join(pieces), Scrubber(["abcabcabd1"])
    passed = b"".join(scrubber.feed(data[at : at + size]) for at in range(0, len(data), size)) + scrubber.finish()
    assert passed == data.replace(b"abcabcabd1", b"*" * 10)
