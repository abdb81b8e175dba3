import pytest

from tests.guides.reader import fits


@pytest.mark.parametrize(
    ("promised", "expected"),
    [
        ("one two\nthree\nfour", True),
        ("one …\n…\nfour", True),
        ("…\nthree\n…", True),
        ("one two\nfour", False),
        ("one two\nthree", False),
        ("one\n…", False),
        ("one …four", False),
        ("…\nfour\n…\nthree\n…", False),
    ],
)
def test_a_guide_may_leave_out_only_what_it_marks(promised, expected):
    assert fits(promised, "one   two\n\nthree\nfour\n") is expected
