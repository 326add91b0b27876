"""The pytest plugin. It is loaded by every pytest run where Turnout is installed, so it imports little."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

from turnout import testing

if TYPE_CHECKING:
    from turnout.testing.cluster import Cluster, Clusters


@pytest.fixture
def turnout_standalone() -> Iterator["Cluster"]:
    """An empty Turnout cluster of one broker, with `service_url` and `admin_url`."""
    with testing.standalone() as cluster:
        yield cluster


@pytest.fixture
def turnout_clusters() -> Iterator["Clusters"]:
    """Two empty Turnout clusters: `blue, green = turnout_clusters`."""
    with testing.clusters() as pair:
        yield pair
