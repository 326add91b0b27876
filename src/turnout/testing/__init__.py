"""Clusters of real broker processes, for tests.

`standalone`, `clusters` and the pytest fixtures are public. All else here is private.
"""

from turnout.testing.cluster import clusters, standalone
from turnout.testing.waiting import wait_until

__all__ = ["clusters", "standalone", "wait_until"]
