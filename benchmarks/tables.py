"""The tables that a benchmark writes into the manual, each between `<!-- NAME -->` and `<!-- /NAME -->`."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Final

DOCS: Final = Path(__file__).parent.parent / "docs" / "reference"
PAGE: Final = DOCS / "performance.md"


def shown(number: float) -> str:
    """To three significant digits."""
    return f"{float(f'{number:.3g}'):,.10g}"


def verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def markdown(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = ("|" + "".join(f" {cell} |" if cell else " |" for cell in cells) for cells in (heading, *rows))
    return "\n".join([head, "|" + "---|" * len(heading), *body]) + "\n"


def rewrite(name: str, table: str, page: Path = PAGE) -> None:
    before, opening, rest = page.read_text().partition(f"<!-- {name} -->\n")
    _, closing, after = rest.partition(f"<!-- /{name} -->")
    if not closing:
        raise RuntimeError(f"{page} has no place for the table {name!r}. Put its two markers back")
    page.write_text(before + opening + table + closing + after)
