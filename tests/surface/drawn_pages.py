"""The parts of the manual that are drawn from tables in the code. Each stands between two comments in its page."""

import re
from collections import defaultdict
from pathlib import Path

from turnout.admin.routes import ROUTES
from turnout.cluster.ownership import states
from turnout.moves.migration import state as migration
from turnout.moves.switch import state as switch

DOCS = Path(__file__).parents[2] / "docs"
PAGES = (DOCS / "architecture.md", DOCS / "rest.md")


def _diagram(table):
    edges = [f"    {state} --> {after}" for state in table for after in sorted(table[state]) if after != state]
    return "\n".join(["```mermaid", "stateDiagram-v2", *edges, "```"])


def _routes():
    methods = defaultdict(list)
    for route in ROUTES:
        if "/internal/" not in route.path and "/non-persistent/" not in route.path:
            methods[route.path, route.access.name.lower().replace("_", " ")].append(route.method)
    rows = (
        f"| `{path}` | {', '.join(sorted(names))} | {access} |" for (path, access), names in sorted(methods.items())
    )
    return "\n".join(["| Path | Methods | Who may call it |", "|---|---|---|", *rows])


_PARTS = {
    "bundles": lambda: _diagram(states.NEXT),
    "switch": lambda: _diagram(switch.UNFORCED),
    "migration": lambda: _diagram(migration.NEXT),
    "routes": _routes,
}


def redrawn(page):
    def draw(found):
        return f"<!-- drawn: {found[1]} -->\n{_PARTS[found[1]]()}\n<!-- end -->"

    return re.sub(r"<!-- drawn: (\w+) -->.*?<!-- end -->", draw, page.read_text(), flags=re.DOTALL)
