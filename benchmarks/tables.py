"""The tables that a benchmark writes into the manual, each between `<!-- NAME -->` and `<!-- /NAME -->`."""

import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Final

DOCS: Final = Path(__file__).parent.parent / "docs" / "reference"
PAGE: Final = DOCS / "performance.md"
PAUSE_HEADING: Final = ("", "Longest pause, ms", "With no move", "Ratio")

Samples = Sequence[float]
"""One figure, as each round of a benchmark measured it."""


def shown(number: float) -> str:
    """To three significant digits."""
    return f"{float(f'{number:.3g}'):,.10g}"


def spread(samples: Samples) -> str:
    """The median, and in brackets the lowest and the highest."""
    median = shown(statistics.median(samples))
    return median if len(samples) == 1 else f"{median} ({shown(min(samples))} to {shown(max(samples))})"


def ratio_of_medians(ours: Samples, peer: Samples) -> float:
    return statistics.median(ours) / statistics.median(peer)


def ratio(ours: Samples, peer: Samples) -> str:
    return shown(ratio_of_medians(ours, peer))


def compared(ours: Samples, peer: Samples, *, more_is_better: bool) -> tuple[str, str, str]:
    """Both figures and their ratio, which is bold where Turnout is behind."""
    share = ratio_of_medians(ours, peer)
    is_loss = share < 1 if more_is_better else share > 1
    return spread(ours), spread(peer), f"**{shown(share)}**" if is_loss else shown(share)


def pause_row(title: str, moving_ms: Samples, still_ms: Samples) -> tuple[str, ...]:
    return title, spread(moving_ms), spread(still_ms), ratio(moving_ms, still_ms)


def markdown(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = ("|" + "".join(f" {cell} |" if cell else " |" for cell in cells) for cells in (heading, *rows))
    return "\n".join([head, "|" + "---|" * len(heading), *body]) + "\n"


def rewrite(name: str, table: str, page: Path = PAGE) -> None:
    before, opening, rest = page.read_text().partition(f"<!-- {name} -->\n")
    _, closing, after = rest.partition(f"<!-- /{name} -->")
    if not closing:
        raise RuntimeError(f"{page} has no place for the table {name!r}. Put its two markers back")
    page.write_text(before + opening + table + closing + after)


def publish(name: str, heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(table := markdown(heading, rows), flush=True)
    rewrite(name, table)
