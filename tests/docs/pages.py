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
_COMMAND = re.compile(r"^(?:.*<<EOF\n(?s:.*?)\nEOF|[^#\s](?:.*\\\n)*.*)$", re.MULTILINE)


def blocks(page, language):
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```$", page.read_text(), re.MULTILINE | re.DOTALL)
    return list(map(textwrap.dedent, found))


def commands(page):
    """Each as it is typed, with its further lines and its comment."""
    return [command for block in blocks(page, "sh") for command in _COMMAND.findall(block)]
