import pytest

from bot.core.tags import lone_tags_last
from bot.loop.answers import Answer
from tests.loop.conftest import COMPLETE

BLOCKED = "<promise>BLOCKED:no key</promise>"


@pytest.mark.parametrize(
    ("text", "tags"),
    [
        (f"Stuck.\n\n```\n{BLOCKED}\n```", ["BLOCKED"]),
        (f"Stuck.\r\n~~~xml\r\n  {BLOCKED}\r\n\r\n~~~\r\n", ["BLOCKED"]),
        (f"```\ncode\n```\n```\n<promise>TASK-1:DONE</promise>\n{COMPLETE}\n```", ["COMPLETE", "TASK-1"]),
        (f"All pass.\n`{COMPLETE}`", ["COMPLETE"]),
        (f"```\n{COMPLETE}\n```\nis what I will say.", []),
        (f"```\n$ cat PROMPT.md\n{COMPLETE}\n```", []),
        (f"> ```\n> {COMPLETE}\n> ```", []),
        (f"Later: `{COMPLETE}`", []),
        (f"```\n{COMPLETE}", []),
        ("```\n```", []),
        ("", []),
    ],
)
def test_closing_code_counts_only_if_it_holds_nothing_but_tags(text, tags):
    assert list(Answer.parse(lone_tags_last(text)).tags) == tags


async def test_a_loop_ends_on_a_tag_that_is_fenced_as_in_ralphs_prompt(project, model):
    loop = project.start("3")
    (await model.next()).say(f"No key.\n\n```\n{BLOCKED}\n```")
    assert await loop == 2 and len(model.requests) == 1
