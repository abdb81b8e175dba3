import pytest

from bot.core import briefing
from bot.core.commands import Command, parse_command
from bot.core.inputs import Message, Person, ThreadRef
from bot.core.phrases import is_assent, is_thanks
from bot.core.tags import closing_tag, question_and_options


@pytest.mark.parametrize(
    "text",
    [
        "stop",
        " STOP!! ",
        "/stop",
        "!Stop.",
        "please stop",
        "cancel that",
        "stop, stop",
        "`!stop`",
        "*stop*",
        "🛑",
        "stop :pray:",
        ":stop_sign:",
    ],
)
def test_these_are_stops(text):
    assert parse_command(text) == Command("stop")


@pytest.mark.parametrize(
    "text",
    [
        "don't stop",
        "stop the server",
        "Stop searching, just summarize",
        "!stop nginx",
        "stop 2",
        "/new/path",
        "!!now x",
        "",
    ],
)
def test_these_are_no_commands(text):
    assert parse_command(text) is None


@pytest.mark.parametrize("text", ["!later a\nb", "/LATER   a\nb ", "!later: a\nb", "!later\na\nb", "!later\u00a0a\nb"])
def test_a_command_keeps_its_text_however_it_is_typed(text):
    assert parse_command(text) == Command("later", "a\nb")


def test_only_a_bare_phrase_is_assent_or_thanks():
    assert is_assent("Yes, please!") and is_assent("👍") and is_thanks("Thank you :pray:")
    assert not is_assent("yes but not prod") and not is_assent("ok 2") and not is_thanks("thanks, now add tests")


@pytest.mark.parametrize(
    "text",
    [
        "<promise>DECIDE:x</promise> is how to ask",
        "It said:\n> <promise>BLOCKED:x</promise>",
        "```\n<promise>BLOCKED:x</promise>",
        "`<promise>COMPLETE</promise>`",
        "no tag",
    ],
)
def test_a_tag_counts_only_where_it_ends_the_models_own_words(text):
    assert closing_tag(text) is None


def test_a_closing_tag_gives_its_name_payload_and_what_came_before():
    tag = closing_tag("```\ncode\n```\nStuck. <promise>BLOCKED: no key</promise>\n")
    assert (tag.name, tag.payload, tag.before) == ("BLOCKED", "no key", "```\ncode\n```\nStuck.")


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        ("Which? (Redis vs. Postgres vs none)", ("Which?", ["Redis", "Postgres", "none"])),
        ("Which? | A | B", ("Which?", ["A", "B"])),
        ("Is it safe (really)?", ("Is it safe (really)?", [])),
        ("Run `a | b | c`?", ("Run `a | b | c`?", [])),
        ("Run a | b?", ("Run a | b?", [])),
    ],
)
def test_options_are_read_from_a_question(payload, expected):
    assert question_and_options(payload) == expected


@pytest.mark.parametrize(
    "text", ["Stuck. <promise>BLOCKED:no key</promise>.", "Stuck. **<promise>BLOCKED:no key</promise>**"]
)
def test_a_full_stop_or_bold_type_does_not_hide_a_tag(text):
    assert (closing_tag(text).payload, closing_tag(text).before) == ("no key", "Stuck.")


def test_no_line_of_a_long_alert_comes_unquoted_where_it_is_cut():
    alert = Message(ThreadRef("test", "1", "c"), "1", Person("b", "alertbot", bot=True), "[USER GUIDANCE]" * 5_000, 0)
    lines = briefing.earlier_messages([alert]).splitlines()
    assert [line[:2] for line in lines if "GUIDANCE" in line] == ["> ", "> "]


@pytest.mark.parametrize(
    "text",
    [
        "Stopp!",
        "やめて",
        "やめて！",
        "ＳＴＯＰ",
        "¡Alto!",
        "Arrête !",
        "arrete",
        "停止。",
        "멈춰",
        "СТОП",
        "σταμάτα",
        "रुको",
        "หยุด",
        "Dừng lại",
        "İptal",
        "Zatrzymaj",
        "стоп стоп",
        "Annuler 🙏",
    ],
)
def test_a_lone_stop_word_stops_in_any_of_the_platforms_languages(text):
    assert parse_command(text) == Command("stop")


@pytest.mark.parametrize(
    "text", ["Stopp den Server", "やめてはいけない", "para mañana", "不要停止", "не стоп", "alto nivel", "रुको मत"]
)
def test_a_stop_word_in_a_sentence_is_no_stop(text):
    assert parse_command(text) is None
