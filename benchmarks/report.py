"""Figures, and the tables that judge them against their targets or against a baseline."""

from dataclasses import dataclass, replace
from statistics import median

PEER = "nanobot"
FLOOR = "LiteLLM alone"
_TOLERANCE = 0.1  # the share by which a figure may be worse than the baseline's
_SCALE = {"%": 100, "ms": 1e3, "MB": 2**-20, "kB": 2**-10}


@dataclass(frozen=True)
class Figure:
    """Values are in seconds, bytes or counts; `unit` is how they are shown. Less is always better."""

    label: str
    value: float
    unit: str = ""
    limit: float | None = None
    of_peer: float | None = None  # the largest share of the peer's figure, in the same run, that meets the target
    cpu: float | None = None  # the process's own, without its sandboxes

    def show(self, value):
        value *= _SCALE.get(self.unit, 1)
        return (
            f"{value:,.0f} {self.unit}".strip() if abs(value) >= 100 else f"{round(value, 2):.3g} {self.unit}".strip()
        )

    def __str__(self):
        return self.show(self.value) + ("" if self.cpu is None else f" (CPU {self.show(self.cpu)})")


def median_of(rounds):
    """One figure from those that several rounds gave."""
    first = rounds[0]
    cpu = None if first.cpu is None else median(figure.cpu for figure in rounds)
    return replace(first, value=median(figure.value for figure in rounds), cpu=cpu)


def judge(row):
    """The target and the verdict for one figure, given by column."""
    ours = {column: figure for column, figure in row.items() if column not in (PEER, FLOOR)}
    first = next(iter(row.values()))
    bounds = {} if first.limit is None else {first.show(first.limit): first.limit}
    targets = list(bounds)
    if first.of_peer:
        targets.append(PEER if first.of_peer == 1 else f"{first.of_peer:g} × {PEER}")
        if PEER in row:
            bounds[targets[-1]] = first.of_peer * row[PEER].value
    missed = [column for column, figure in ours.items() if any(figure.value > bound for bound in bounds.values())]
    if missed:
        verdict = "**missed**" + (f": {', '.join(missed)}" if len(missed) < len(ours) else "")
    elif len(bounds) < len(targets):
        verdict = f"{first.show(first.limit)} met; no peer figure" if bounds else "no peer figure"
    else:
        verdict = "met" if bounds and ours else ""
    return "; ".join(targets), verdict


def table(rows):
    """`rows` maps each label to its figures by column."""
    found = dict.fromkeys(column for row in rows.values() for column in row)
    columns = sorted(found, key=lambda name: name in (PEER, FLOOR))
    lines = [[label, *(str(row.get(name, "")) for name in columns), *judge(row)] for label, row in rows.items()]
    return _markdown(["", *columns, "At most", "Verdict"], lines)


def compare(before, after):
    """The ratio and the verdict. A count, or a difference between two readings, may be zero or less."""
    ratio = f"{after / before:.2f}" if before > 0 else ""
    worse = after > before + _TOLERANCE * abs(before)
    return ratio, f"**over {_TOLERANCE:.0%} worse**" if worse else ""


def comparison(baseline, ours):
    """Each side maps a label and a column to the figures of its rounds."""
    keys = list(ours | baseline)
    labels = [label for label, _ in keys]
    keys.sort(key=lambda key: labels.index(key[0]))
    lines = [[*key, *_compared(baseline.get(key), ours.get(key))] for key in keys]
    return _markdown(["", "Platform", "Baseline", "This checkout", "Ratio", "Ratio by round", "Verdict"], lines)


def _compared(baseline, ours):
    if not baseline:
        return "", str(median_of(ours)), "", "", "**not compared**"
    if not ours:
        return str(median_of(baseline)), "", "", "", "**not compared**"
    before, after = median_of(baseline), median_of(ours)
    ratio, verdict = compare(before.value, after.value)
    return str(before), str(after), ratio, _spread(baseline, ours), verdict


def _spread(baseline, ours):
    """The lowest and highest ratio within a round. Rounds cannot be paired if one side broke in some."""
    if len(baseline) != len(ours) or len(ours) == 1 or any(figure.value <= 0 for figure in baseline):
        return ""
    ratios = [after.value / before.value for before, after in zip(baseline, ours, strict=True)]
    return f"{min(ratios):.2f} to {max(ratios):.2f}"


def _markdown(header, lines):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *lines))
