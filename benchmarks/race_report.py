"""Writes the race's table into the manual, and draws its plot."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Final, NamedTuple

import matplotlib
from matplotlib.figure import Figure

DOCS: Final = Path(__file__).parent.parent / "docs"
_TABLE: Final = re.compile(r"(?<=<!-- race -->\n).*(?=<!-- /race -->)", re.DOTALL)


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
    def verdict(self) -> str:
        return "met" if self.lead(self.share) >= self.lead(self.target) else "missed"


def _shown(number: float) -> str:
    return f"{float(f'{number:.3g}'):,.10g}"


def table(rows: Sequence[Row]) -> str:
    lines = ["| | Turnout | Pulsar | Share of Pulsar's | Target | |", "|---|---|---|---|---|---|"]
    for row in rows:
        target = f"at {'least' if row.more_is_better else 'most'} {row.target:.3g}"
        verdict = "met" if row.verdict == "met" else "**missed**"
        cells = (row.name, _shown(row.turnout), _shown(row.pulsar), f"{row.share:.3g}", target, verdict)
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def plot(rows: Sequence[Row], path: Path) -> None:
    figure = Figure(figsize=(9, 0.3 * len(rows) + 1.3), layout="constrained")
    axes = figure.subplots()
    for verdict, colour in (("met", "#2a7fb8"), ("missed", "#e08a1e")):
        leads = {at: row.lead(row.share) for at, row in enumerate(rows) if row.verdict == verdict}
        if leads:
            axes.barh(
                list(leads), [lead - 1 for lead in leads.values()], left=1, color=colour, label=f"target {verdict}"
            )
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
    page = DOCS / "performance.md"
    page.write_text(_TABLE.sub(lambda _: text, page.read_text()))
    plot(rows, DOCS / "race.svg")
