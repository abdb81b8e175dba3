import random
import re

import pytest
from markdown_it import MarkdownIt

from bot.chat.adapter import Limits
from bot.chat.pages import defang, paginate
from bot.core.buttons import button_labels
from bot.core.posts import Block, Button, Post, Upload

TABLE = "| name | size |\n|---|--:|\n" + "".join(f"| **file{n}** | 00{n} |\n" for n in range(60))


def size(block):
    return len(block.text) + 3 * block.text.count("<") + (8 if block.style == "verbatim" else 1)


def texts(text, style="markdown", max_size=200, tables=True):
    pages = paginate(Post("answer", (Block(style, text),)), Limits(max_size, tables=tables), size)
    return ["".join(block.text for block in page.blocks) for page in pages]


def random_markdown(rng):
    def words(most):
        return " ".join(rng.choice(["é", "<é>", "é" * 40, "é."]) for _ in range(rng.randint(1, most)))

    def lines(prefix=""):
        return "".join(f"{prefix}{words(12)}\n" for _ in range(rng.randint(0, 12)))

    makers = [
        lambda: words(150) + "\n",
        lambda: "é" * rng.randint(1, 700) + "\n",
        lambda: f"```py\n{lines()}```\n",
        lambda: f"~~~\n{lines()}```\n~~~\n",
        lambda: f"- a\n  - b\n    ```sh\n{lines('    ')}    ```\n",
        lambda: f"| a | b |\n|---|---|\n{lines('| x | ')}",
        lambda: f"| a | b |\n|---|---|\n{lines('| x | y | ')}",
        lambda: "\n" * 300,
    ]
    return "\n".join(rng.choice(makers)() for _ in range(rng.randint(1, 6)))


@pytest.mark.parametrize("seed", range(60))
def test_pages_fit_lose_nothing_and_close_their_fences(seed):
    rng = random.Random(seed)
    verbatim = "".join(rng.choices("ab <`\n\r\t", k=rng.randint(0, 900)))
    markdown = random_markdown(rng)
    blocks = (Block("plain", "Title"), Block("markdown", markdown), Block("verbatim", verbatim))
    post = Post("question", blocks, (Button("Yes", "y"),), ("1",))
    limits = Limits(rng.randint(150, 600), tables=rng.random() < 0.5)
    pages = paginate(post, limits, size)
    assert pages == paginate(post, limits, size)
    assert all(page.blocks and sum(map(size, page.blocks)) <= limits.max_size for page in pages)
    assert [page.mentions for page in pages] == [("1",)] + [()] * (len(pages) - 1)
    assert [page.buttons for page in pages] == [()] * (len(pages) - 1) + [post.buttons]
    shown = [block for page in pages for block in page.blocks]
    assert "".join(block.text for block in shown if block.style == "verbatim") == verbatim
    assert sum(block.text.count("é") for block in shown) == markdown.count("é")
    for block in shown:
        if block.style == "markdown":
            assert block.text.strip()
            assert MarkdownIt().render(block.text + "\n\nEND").endswith("<p>END</p>\n")


def test_a_short_post_and_a_file_are_left_alone_and_a_blank_post_has_no_pages():
    for post in Post("answer", (Block("markdown", "# Hi"),)), Post("answer", file=Upload("a", "/a")):
        assert paginate(post, Limits(100), size) == [post]
    assert texts(" \n") == []


def test_prose_is_cut_between_paragraphs_and_code_reopens_with_its_language():
    assert all(page.endswith("end.\n\n") for page in texts(("word " * 12 + "end.\n\n") * 12))
    pages = texts("```python\n" + "x = 1\n" * 100)
    assert len(pages) > 1
    assert all(re.fullmatch(r"```python\n(x = 1\n)+```\n", page) for page in pages)


def test_a_table_repeats_its_header_and_becomes_aligned_code_where_tables_do_not_render():
    assert all(page.startswith("| name | size |\n|---|--:|\n| **file") for page in texts(TABLE))
    pages = texts(TABLE, tables=False)
    assert all(re.match(r"```\nname +size\n-+ +-+\nfile", page) for page in pages)
    assert "file7   007\n" in "".join(pages)
    assert "docs (https://a.example)  x|y" in texts("a|b\n-|-\n[docs](https://a.example)|`x\\|y`", tables=False)[0]
    assert "name" in texts("| name |\n|---|", tables=False)[0]


@pytest.mark.parametrize("unit", ["word ", "x", "```\na\n```\n", "<"])
def test_ten_times_the_text_is_about_ten_times_the_work(unit):
    def work(repeats):
        measured = []
        post = Post("answer", (Block("markdown", unit * repeats),))
        paginate(post, Limits(200), lambda block: measured.append(len(block.text)) or size(block))
        return sum(measured)

    assert work(20_000 // len(unit) * 10) < 12 * work(20_000 // len(unit))


def test_labels_show_where_long_options_differ():
    opening = "Migrate the customer database to the new cluster during the next maintenance window and then "
    labels = button_labels([opening + "keep the old one " * 9, opening + "delete the old one", "Do\nnothing", "x" * 99])
    assert "keep" in labels[0] and "delete" in labels[1]
    assert labels[2] == "3. Do nothing"
    assert max(map(len, labels)) == 75
    assert button_labels(["same", "same"]) == ["1. same", "2. same"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("curl HTTPS://u:p@a.example/x.py?q=1", "curl HTTPS[:]//u:p@a[.]example/x[.]py?q=1"),
        ("www.a.example b.example/x secret.c.com.", "www[.]a[.]example b[.]example/x secret[.]c[.]com."),
        ("pytest ./tests/test_a.py:12 notes.txt v1.2/x", "pytest ./tests/test_a.py:12 notes.txt v1.2/x"),
    ],
)
def test_defang_breaks_links_and_spares_file_names(text, expected):
    assert defang(text) == expected
