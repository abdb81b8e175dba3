"""Figures, and the table that judges them against their targets."""

from dataclasses import dataclass

PEER = "nanobot"
_SCALE = {"ms": 1e3, "MB": 2**-20, "kB": 2**-10}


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


def judge(row):
    """The target and the verdict for one figure, given by column."""
    ours = {column: figure for column, figure in row.items() if column != PEER}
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
    columns = sorted(dict.fromkeys(column for row in rows.values() for column in row), key=lambda name: name == PEER)
    lines = [[label, *(str(row.get(name, "")) for name in columns), *judge(row)] for label, row in rows.items()]
    header = ["", *columns, "At most", "Verdict"]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *lines))
