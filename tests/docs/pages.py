"""The manual's pages, and the code in them."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
INSTALL, TUTORIAL = ROOT / "docs/install.md", ROOT / "docs/getting-started.md"
RUNBOOKS = sorted(page for page in ROOT.glob("docs/how-to/*-runbook.md") if page.stem != "joining-runbook")
"""Those that bring their own cluster to practise on. The one for joining needs the reader's Apache Pulsar."""
PAGES = [README, ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
_PRACTICE = re.compile(r"^## .* to practise on\n((?s:.*?))^(?=## )", re.MULTILINE)
_COMMAND = re.compile(r"^(?:.*<<EOF\n(?s:.*?)\nEOF|[^#\s](?:.*\\\n)*.*)$", re.MULTILINE)


def blocks(page, language):
    return _blocks_in(page.read_text(), language)


def commands(page):
    """Each as it is typed, with its further lines and its comment."""
    return _commands_in(page.read_text())


def practice_and_steps(runbook):
    """The commands that start a cluster to practise on, and the rest, which a reader with a cluster types alone."""
    _, practice, steps = _PRACTICE.split(runbook.read_text())
    return _commands_in(practice), _commands_in(steps)


def _blocks_in(text, language):
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```$", text, re.MULTILINE | re.DOTALL)
    return list(map(textwrap.dedent, found))


def _commands_in(text):
    return [command for block in _blocks_in(text, "sh") for command in _COMMAND.findall(block)]
