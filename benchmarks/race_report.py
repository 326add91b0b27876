"""Writes the race's table into the manual, and draws its plot."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure

from benchmarks import tables


class Row(NamedTuple):
    name: str
    turnout: tables.Samples
    pulsar: tables.Samples
    more_is_better: bool

    @property
    def lead(self) -> float:
        """How many times better than Pulsar's figure Turnout's is."""
        share = tables.ratio_of_medians(self.turnout, self.pulsar)
        return share if self.more_is_better else 1 / share


def plot(rows: Sequence[Row], path: Path) -> None:
    figure = Figure(figsize=(9, 0.3 * len(rows) + 1.3), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a7fb8" if row.lead >= 1 else "#e08a1e" for row in rows]
    axes.barh(range(len(rows)), [row.lead - 1 for row in rows], left=1, color=colours)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_yticks(range(len(rows)), [row.name for row in rows])
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("Times better than Apache Pulsar (below 1 is worse)")
    axes.invert_yaxis()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "turnout"}):
        figure.savefig(path, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))


def publish(rows: Sequence[Row]) -> None:
    cells = [(row.name, *tables.compared(row.turnout, row.pulsar, more_is_better=row.more_is_better)) for row in rows]
    tables.publish("race", ("", "Turnout", "Pulsar", "Ratio"), cells)
    plot(rows, tables.DOCS / "race.svg")
