import pytest

from bot.config.secrets import Masker
from bot.core.screen import as_shown
from bot.workspace.output import on_a_screen


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("plain \ttext  \n", "plain \ttext  \n"),
        ("\x1b[1;31mred\x1b(B\x1b[m\x1b[?25l\r\nnext\r\r\n", "red\nnext\n"),
        ("10%\r20%\r100%\ndone", "100%\ndone"),
        ("a long line\rshort", "shortg line"),
        ("a long line\r\x1b[Kshort", "short"),
        ("a long line\x1b[2K\x1b[1Gshort", "short"),
        ("last words\r", "last words"),
        ("wait |\b/\b-\bok", "wait ok"),
        ("a 1%\nb 1%\n\x1b[2Aa 9%\nb 9%\nend", "a 9%\nb 9%\nend"),
        ("keep\nx\ny\n\x1b[2F\x1b[Jz", "keep\nz"),
        ("error\n\x1b[2J\x1b[Hagain", "error\nagain"),
        ("\x1b]0;title\x07\x1b]8;;https://a.test\x1b\\link\x1b]8;;\x1b\\", "link"),
        ("a\x1b[999999Cb", f"a{' ' * 200}b"),
    ],
)
def test_output_is_what_a_terminal_would_show(written, shown):
    assert as_shown(written) == shown


async def test_neither_a_redraw_nor_a_colour_uncovers_a_secret():
    shown = await on_a_screen("QZJQZZQJ\rab\nQZJQ\x1b[1mZZQJ", Masker({"TOKEN": "QZJQZZQJ"}))
    assert shown == "abecret]\n[secret]"


def test_moves_cannot_make_output_much_larger():
    written = "\x1b[200Ca" * 5_000
    shown = as_shown(written)
    assert shown.count("a") == 5_000 and len(shown) < 5 * len(written)


def test_a_huge_line_is_not_blanked_over_and_over():
    blanking = "\x1b[50000G\x1b[1K"
    assert as_shown(f"{'x' * 50_000}end{blanking * 100}\rkept{blanking}").split() == ["kept", "end"]
