"""What people see of a reply while it is written."""

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from bot.chat import cards
from bot.config.secrets import Masker
from bot.core.drafts import Delta
from bot.core.events import Spent
from bot.run.drafting import Drafting

pytestmark = pytest.mark.usefixtures("quick_drafts")


@pytest.fixture
def quick_drafts(monkeypatch):
    monkeypatch.setattr(cards, "_DRAFT_SECONDS", 0.01)


@pytest.mark.on("slack", "discord")
async def test_the_card_follows_a_reply_that_is_never_stored_and_the_answer_is_posted_once(bot, chat, model):
    thread, request = await bot.begin()
    await bot.card(thread)
    request.think("Weighing it up")
    await bot.card(thread, "💭 Weighing it up")
    request.write("Start. " + "word " * 100 + f"<!channel> @everyone key {model.key[:12]}")
    shown = await bot.card(thread, "key")
    assert "Start." not in shown.text and model.key[:4] not in shown.text and not shown.pings
    request.write(model.key[12:] + " end")
    await bot.card(thread, "[secret] end")
    request.add_call("look", {"what": "a"})
    await bot.card(thread, "writing a call of look")
    assert "Weighing" not in str(bot.records) and "word word" not in str(bot.records)
    request.calls()
    second = await model.next()
    second.write("All ")
    await bot.card(thread, "✍️ All")
    second.say("done.")
    assert "✍️" not in (await bot.card(thread, "Done")).text and len(bot.said(thread, "All done.")) == 1


async def test_a_draft_waits_for_spare_rate_budget_and_progress_does_not(bot, chat, model, monkeypatch):
    thread, request = await bot.begin()
    await bot.card(thread)
    request.write("First")
    await bot.card(thread, "✍️ First")
    asked = []
    monkeypatch.setattr(bot.connection.client.rate_limiter, "has_spare", lambda *_: asked.append(chat.changed()))
    request.write(" second")
    await bot.until(lambda: asked)
    assert "second" not in (await bot.card(thread)).text
    bot.probes.hold("a")
    request.call("look", what="a")
    await bot.card(thread, "▸ look a")


async def test_what_the_model_said_beside_its_calls_stays_on_the_card_through_quiet_steps(bot, chat, model):
    bot.probes.hold("b")
    thread, request = await bot.begin()
    request.calls(("look", {"what": "a"}), text="I will drop the table.")
    (await model.next()).call("look", what="b")
    assert "“I will drop the table.”" in (await bot.card(thread, "▸ look b")).text


@pytest.mark.parametrize("wire", ["openai", "anthropic", "gemini", "responses"])
async def test_a_steer_that_cuts_a_reply_comes_with_what_people_had_seen_and_the_cut_is_paid_for(bot, chat, model):
    thread, request = await bot.begin()
    request.write("I will use MongoDB for")
    await bot.card(thread, "MongoDB")
    await chat.say(thread, "no, not that")
    second = await model.next()
    await request.closed()
    assert second.text.index("> I will use MongoDB for") < second.text.index("no, not that")
    (spent,) = bot.events(Spent)
    assert spent.aside and spent.estimated and spent.cost > 0 and spent.seconds > 0


async def test_a_steer_before_anything_has_shown_tells_of_no_draft(bot, chat, model):
    thread, _ = await bot.begin()
    await chat.say(thread, "and be quick")
    assert "cut" not in (await model.next()).text


async def test_a_stop_pays_for_the_reply_that_it_cut_and_keeps_none_of_it(bot, chat, model):
    thread, request = await bot.begin()
    request.write("Chapter one")
    await bot.card(thread, "Chapter one")
    await chat.say(thread, "stop")
    assert "$0.0" in (await bot.card(thread, "Stopped ·")).text
    assert "Chapter one" not in str(bot.records)


SECRETS = ["sk-abcabc-123456", "abcabc-1234567890", "line one of a key\nline two"]
PIECES = st.lists(st.sampled_from([*SECRETS, "sk-", "abc", "line ", " ", "é", "sk-abcabc-12345"]), max_size=8)


@seed(12)
@settings(max_examples=300, deadline=None, database=None)
@given(PIECES, st.lists(st.integers(1, 7), min_size=1))
def test_however_a_reply_is_chunked_what_shows_is_its_masked_text(pieces, sizes):
    masker, text, deltas = Masker({}, SECRETS), "".join(pieces), []
    drafting, rest = Drafting(masker, deltas.append), text
    for size in sizes * 200:
        drafting.hear(Delta("text", rest[:size]))
        rest = rest[size:]
    drafting.finish()
    assert "".join(delta.text for delta in deltas) == masker(text)
