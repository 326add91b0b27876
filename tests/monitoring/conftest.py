from contextlib import ExitStack

import pytest

from tests.monitoring.prometheus import job_for, scraping
from tests.moves.conftest import folders
from tests.moves.switch.conftest import faults
from tests.support.archiving import commands, halfway, master
from tests.support.breakpoints import breakpoints

__all__ = ["breakpoints", "commands", "faults", "folders", "halfway", "master"]


@pytest.fixture
def watch(tmp_path):
    """Starts a Prometheus that scrapes these clusters until the test ends."""
    with ExitStack() as exits:
        yield lambda *clusters: exits.enter_context(scraping(tmp_path / "prometheus", job_for(*clusters)))
