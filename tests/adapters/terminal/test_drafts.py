import pytest

from adapters.terminal.drafts import DraftPages
from bot.core.drafts import Delta
from bot.core.posts import Block

REPLY = "# Plan\n\n1. One\n\n   more of one\n\n```sh\nls\n\npwd\n```\n\nDone. <promise>DECIDE:Go?</promise>"


@pytest.mark.parametrize("size", [1, 7, 1_000])
def test_blocks_are_given_whole_however_the_reply_is_chunked_and_the_answer_is_not_shown_again(size):
    pages = DraftPages()
    deltas = [Delta("reasoning", "Hm."), *(Delta("text", REPLY[at : at + size]) for at in range(0, len(REPLY), size))]
    blocks = [block for delta in deltas for block in pages.add(delta)]
    assert pages.growing[-1].startswith("Done.")
    blocks += pages.add(Delta("end"))
    assert [block.text for block in blocks] == [
        "Hm.",
        "# Plan",
        "1. One\n\n   more of one",
        "```sh\nls\n\npwd\n```\n\nDone. ",
    ]
    answer = Block("markdown", REPLY.partition(" <promise>")[0])
    assert (pages.growing, pages.has_shown(answer), pages.has_shown(answer)) == ([], True, False)


def test_an_answer_that_is_not_the_draft_is_shown():
    pages = DraftPages()
    pages.add(Delta("text", "Yes, and"))
    pages.add(Delta("end"))
    assert not pages.has_shown(Block("markdown", "Yes"))
