import os
import time

import pytest

from tests.fuzz.subject import Subject
from turnout.testing import standalone

SOAK_S = float(os.environ.get("FUZZ_SECONDS", "600"))


@pytest.fixture
def subject():
    """A broker of its own, with small ledgers so that they roll over."""
    settings = {"managedLedgerMaxEntriesPerLedger": 50, "managedLedgerMinLedgerRolloverTimeMinutes": 0}
    with standalone(settings=settings) as cluster:
        yield Subject(cluster)


@pytest.fixture(params=["short", pytest.param("long", marks=[pytest.mark.soak, pytest.mark.timeout(SOAK_S + 600)])])
def seeds(request):
    """`seeds(n)` gives each round's seed: the first `n`, or new ones for ten minutes. FUZZ_SEED repeats a run."""

    def long(_count):
        first = seed = int(os.environ.get("FUZZ_SEED") or time.time() * 1000)
        deadline = time.monotonic() + SOAK_S
        while time.monotonic() < deadline:
            yield seed
            seed += 1
        print(f"{seed - first} rounds from FUZZ_SEED={first}")

    return range if request.param == "short" else long
