import re
import shlex

import pytest

from tests.cli.parsing import parse
from tests.docs.pages import INSTALL, PAGES, README, RUNBOOKS, TUTORIAL, commands


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_commands_that_no_test_runs_parse():
    """They name hosts and files that only their reader has."""
    typed = [
        command.removesuffix(" &").rpartition(" -- ")[2]  # Also what `kubectl exec` runs.
        for page in PAGES
        if page not in (*RUNBOOKS, INSTALL, TUTORIAL)
        for line in commands(page)
        for command in line.split(" && ")
    ]
    ours = [command.partition(" > ")[0].replace("\\\n", "") for command in typed if command.startswith("turnout ")]
    assert len(ours) > 20
    for command in ours:
        parse(shlex.split(command, comments=True)[1:])


def test_every_page_is_listed_in_the_readme_or_on_the_page_of_the_admin_api():
    indexes = (README, README.parent / "docs/reference/rest.md")
    listed = {
        (page.parent / path).resolve() for page in indexes for path in re.findall(r"\]\(([^)#]+)", page.read_text())
    }
    assert [page.name for page in PAGES if page != README and page.resolve() not in listed] == []


def test_the_readme_quotes_the_medians_of_the_performance_page():
    measured = (README.parent / "docs/reference/performance.md").read_text()
    quoted = re.findall(r"^\| (.+?)(?:, messages a second)? \| ([\d.,]+) \| ([\d.,]+) \|$", README.read_text(), re.M)
    assert quoted
    for title, ours, pulsars in quoted:
        first_row = next(line for line in measured.splitlines() if line.startswith(f"| {title} |"))
        assert re.findall(r"\| ([\d.,]+) \(", first_row)[:2] == [ours, pulsars], title
