"""`make test` runs this once with each kind of kernels, to show that the run has the kind that it asks for."""

import os

from tests.docs.installs import FALLBACK_WARNING
from turnout import kernels
from turnout.testing import standalone

WANTS_TWINS = os.environ.get("TURNOUT_KERNELS") == "python"


def test_the_tests_use_the_kernels_that_the_run_asks_for():
    assert kernels.core.__name__ == ("turnout.kernels.twins" if WANTS_TWINS else "turnout.kernels.compiled")


def test_so_do_the_brokers_that_they_start():
    with standalone() as cluster:
        assert cluster.brokers[0].log().count(FALLBACK_WARNING) == (1 if WANTS_TWINS else 0)
