import pytest

from bot.core.inputs import Attachment, Message, Person, Quote, ThreadRef
from bot.core.titles import title_of

ALICE = Person("alice", "Alice")


@pytest.mark.parametrize(
    ("text", "fields", "title"),
    [
        ("Hi! Why is **main** red today? It was fine.", {}, "Hi! Why is main red today?"),
        ("fix this\n```\nTraceback: boom\n```", {}, "fix this"),
        ("read https://me:pw@www.a.test/x?token=1 for me", {}, "read a.test for me"),
        ("!later bump to v1.2.3 and e.g. rename my_file.py", {}, "bump to v1.2.3 and e.g. rename my_file.py"),
        ("word " * 40, {}, "word " * 11 + "word…"),
        ("長" * 100, {}, "長" * 60 + "…"),
        ("", {"quotes": (Quote(ALICE, "# Disk full"),)}, "Disk full"),
        ("", {"files": (Attachment("a.ogg", "", 1, is_speech=True),)}, "Voice note"),
        ("```", {}, "Task"),
    ],
)
def test_a_title_is_the_first_sentence_in_plain_words(text, fields, title):
    assert title_of(Message(ThreadRef("test", "1", "c"), "1", ALICE, text, 0, **fields)) == title
