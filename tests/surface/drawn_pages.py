"""The parts of the manual that are drawn from tables in the code. Each stands between two comments in its page."""

import re
from collections import defaultdict
from pathlib import Path

import click

from turnout.admin.routes import ROUTES
from turnout.cli import main
from turnout.cluster.ownership import states
from turnout.cluster.topic_locations import TOPIC_MIGRATION_TRANSITIONS
from turnout.log.appender import APPENDER_TRANSITIONS
from turnout.model.migration_types import LOG_MIGRATION_TRANSITIONS
from turnout.moves.migration import state as migration
from turnout.moves.switch import state as switch
from turnout.topics.state import PRODUCER_TRANSITIONS, TOPIC_TRANSITIONS

DOCS = Path(__file__).parents[2] / "docs"
PAGES = (
    DOCS / "concepts/architecture.md",
    DOCS / "internals.md",
    DOCS / "reference/rest.md",
    DOCS / "reference/cli.md",
)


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


def _verbs(words):
    group, context = main, click.Context(main)
    for word in words:
        group = group.get_command(context, word)
    summaries = {name: group.get_command(context, name).help.split("\n\n")[0] for name in group.list_commands(context)}
    rows = (f"| `{name}` | {' '.join(summary.split())} |" for name, summary in summaries.items())
    return "\n".join(["| Verb | What it does |", "|---|---|", *rows])


STATE_TABLES = {
    "bundles": states.NEXT,
    "switch": switch.UNFORCED,
    "migration": migration.NEXT,
    "topic-migration": TOPIC_MIGRATION_TRANSITIONS,
    "log-migration": LOG_MIGRATION_TRANSITIONS,
    "topic": TOPIC_TRANSITIONS,
    "producer": PRODUCER_TRANSITIONS,
    "appender": APPENDER_TRANSITIONS,
}


def redrawn(page):
    def draw(found):
        match found[1].split():
            case ["routes"]:
                part = _routes()
            case ["turnout", *words]:
                part = _verbs(words)
            case _:
                part = _diagram(STATE_TABLES[found[1]])
        return f"<!-- drawn: {found[1]} -->\n{part}\n<!-- end -->"

    return re.sub(r"<!-- drawn: ([\w -]+) -->.*?<!-- end -->", draw, page.read_text(), flags=re.DOTALL)
