"""Writes the race's table into the manual, and draws its plot."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure

from benchmarks.tables import DOCS, markdown, rewrite, shown, verdict


class Row(NamedTuple):
    name: str
    turnout: float
    pulsar: float
    target: float
    """As a share of Pulsar's figure."""
    more_is_better: bool = False

    @property
    def share(self) -> float:
        return self.turnout / self.pulsar

    def lead(self, share: float) -> float:
        """How many times better than Pulsar that share is."""
        return share if self.more_is_better else 1 / share

    @property
    def is_met(self) -> bool:
        return self.lead(self.share) >= self.lead(self.target)


def table(rows: Sequence[Row]) -> str:
    def cells(row: Row) -> tuple[str, ...]:
        target = f"at {'least' if row.more_is_better else 'most'} {row.target:.3g}"
        return row.name, shown(row.turnout), shown(row.pulsar), f"{row.share:.3g}", target, verdict(row.is_met)

    return markdown(("", "Turnout", "Pulsar", "Share of Pulsar's", "Target", ""), map(cells, rows))


def plot(rows: Sequence[Row], path: Path) -> None:
    figure = Figure(figsize=(9, 0.3 * len(rows) + 1.3), layout="constrained")
    axes = figure.subplots()
    for is_met, label, colour in ((True, "target met", "#2a7fb8"), (False, "target missed", "#e08a1e")):
        leads = {at: row.lead(row.share) for at, row in enumerate(rows) if row.is_met == is_met}
        if leads:
            axes.barh(list(leads), [lead - 1 for lead in leads.values()], left=1, color=colour, label=label)
    axes.scatter([row.lead(row.target) for row in rows], range(len(rows)), marker="|", color="black", label="target")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_yticks(range(len(rows)), [row.name for row in rows])
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("Times better than Apache Pulsar (below 1 is worse)")
    axes.invert_yaxis()
    axes.legend(loc="upper right")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "turnout"}):
        figure.savefig(path, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))


def publish(rows: Sequence[Row]) -> None:
    print(text := table(rows))
    rewrite("race", text)
    plot(rows, DOCS / "race.svg")
