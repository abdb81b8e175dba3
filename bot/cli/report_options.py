"""The options of `steerbot runs` and `steerbot usage`. It imports little, so that `--help` is instant."""

import re
import time
from argparse import ArgumentParser, ArgumentTypeError
from datetime import UTC, date, datetime

DAY = 86_400
STATES = ("live", "completed", "stopped", "failed", "blocked", "out of budget")
GROUPS = ("day", "channel", "person", "model")


def add_runs_options(parser: ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", default="", metavar="ID", help="a run's id, or the start of it")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="export as JSON")
    form.add_argument("--html", action="store_true", help="with ID: write its Details page")
    form.add_argument("--step", type=_positive, metavar="N", help="with ID: what the model was sent at that step")
    parser.add_argument("--limit", type=int, default=20, metavar="N", help="how many to list (default: 20)")
    parser.add_argument("--state", type=_state, default="", help=f"one of: {', '.join(STATES)}")
    _add_selection(parser)


def add_usage_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--by", type=_groups, default=GROUPS, metavar="COLUMNS", help=f"some of {','.join(GROUPS)} (default: all)"
    )
    parser.add_argument("--csv", action="store_true", help="export for a spreadsheet")
    _add_selection(parser)


def _add_selection(parser: ArgumentParser) -> None:
    parser.add_argument("--channel", type=str.strip, default="", metavar="ID", help="only in this channel")
    parser.add_argument("--person", type=_person, default="", metavar="WHO", help="only for this id or name")
    parser.add_argument("--since", type=_day, metavar="DAY", help="such as 2027-01-31, today or 7d; in UTC")
    parser.add_argument("--until", type=_day, metavar="DAY", help="up to and including that day")


def _positive(text: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", text):
        raise ArgumentTypeError("expected a step's number, from 1")
    return int(text)


def _person(text: str) -> str:
    return text.strip().removeprefix("@")


def _state(text: str) -> str:
    state = re.sub(r"[-_]", " ", text.strip().lower())
    state = "completed" if state == "done" else state  # as the card calls it
    if state and state not in STATES:
        raise ArgumentTypeError(f"expected one of: {', '.join(STATES)}")
    return state


def _groups(text: str) -> tuple[str, ...]:
    groups = tuple(dict.fromkeys(re.findall(r"[^\s,]+", text.lower())))
    if not groups or not set(groups) <= set(GROUPS):
        raise ArgumentTypeError(f"expected some of {','.join(GROUPS)}")
    return groups


def _day(text: str) -> float:
    """When it begins."""
    text = text.strip().lower()
    if ago := re.fullmatch(r"([0-9]{1,4})d", {"today": "0d", "yesterday": "1d"}.get(text, text)):
        return (time.time() // DAY - int(ago[1])) * DAY
    try:
        day = date.fromisoformat(text.replace("/", "-"))
    except ValueError:
        raise ArgumentTypeError("expected a day such as 2027-01-31, today, yesterday, or 7d for 7 days ago") from None
    return datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp()
