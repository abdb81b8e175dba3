import pytest

from tests.core.rules.table import in_state, said

NOTES = ("Use tabs.", "Use tabs in Makefiles", "Deploy on Fridays")


@pytest.mark.parametrize(
    ("text", "dropped", "reply"),
    [
        ("!forget", NOTES, "Forgot 3 notes"),
        ("!forget Use tabs.", NOTES[:1], "Forgot “Alice: Use tabs.”"),
        ('/FORGET  "use   TABS"', NOTES[:1], "Forgot"),
        ("!forget fridays", NOTES[2:], "Forgot"),
        ("!forget tabs", (), "Several notes have those words"),
        ("!forget spaces", (), "No note has those words"),
        ("!forget ...", (), "No note has those words"),
    ],
)
def test_forget_drops_what_was_meant_and_nothing_else(text, dropped, reply):
    table = in_state("idle")
    for note in NOTES:
        table.say(f"!remember {note}")
    assert reply in said(table.say(text)) and table.thread.run is None
    assert table.notes.thread.memories == tuple(f"Alice: {note}" for note in NOTES if note not in dropped)
