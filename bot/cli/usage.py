"""`steerbot usage`: what runs have spent. It only reads."""

import csv
import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Sequence

from tabulate import tabulate

from bot.cli.runs import selection_in
from bot.config.settings import Settings
from bot.core.text import brief, visible
from bot.store.ledger import Usage
from bot.store.opening import has_journal, open_journal

_COUNTS = ("input_tokens", "cached_tokens", "output_tokens", "unpriced_tokens")
_FORMULA_MARKS = tuple("=+-@＝＋－＠")


async def usage(settings: Settings, options: Namespace) -> int:
    found = []
    if await has_journal(settings):
        async with open_journal(settings) as journal:
            found = await journal.usage(selection_in(options))
    columns = [column for group in options.by for column in (("person", "name") if group == "person" else (group,))]
    groups: defaultdict[tuple[str, ...], list[Usage]] = defaultdict(list)
    for row in found:
        groups[tuple(getattr(row, group) for group in options.by)].append(row)
    # The last row of a group has a person's latest name.
    labelled = [([_label(getattr(rows[-1], name)) for name in columns], rows) for _, rows in sorted(groups.items())]
    if options.csv:
        writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerow([*columns, *_COUNTS, "dollars"])
        writer.writerows([*map(_as_text, labels), *_totals(rows)] for labels, rows in labelled)
    elif found:
        labelled.append((["total"] + [""] * (len(columns) - 1), found))
        print(_table(columns, labelled))
    else:
        print("No usage found.")
    return 0


def _totals(rows: Sequence[Usage]) -> list[float]:
    counts = [sum(getattr(row, name) for row in rows) for name in _COUNTS]
    return [*counts, round(sum(row.dollars for row in rows), 6)]


def _table(columns: Sequence[str], labelled: Sequence[tuple[list[str], list[Usage]]]) -> str:
    lines = []
    for labels, rows in labelled:
        *counts, dollars = _totals(rows)
        lines.append([*labels, *(f"{number:,}" for number in counts), f"${dollars:,.4f}"])
    numbers = [*(name.removesuffix("_tokens") for name in _COUNTS), "cost"]
    alignment = ["left"] * len(columns) + ["right"] * len(numbers)
    return tabulate(lines, [*columns, *numbers], disable_numparse=True, colalign=alignment)


def _label(text: str) -> str:
    return visible(brief(text, 100))


def _as_text(label: str) -> str:
    """A spreadsheet would run a name that begins like a formula, and round a long id.

    Where the separator is a semicolon, a cell can begin after one too.
    """
    parts = (f"'{part}" if part.lstrip(' "').startswith(_FORMULA_MARKS) else part for part in label.split(";"))
    return f"'{label}" if label.isdecimal() else ";".join(parts)
