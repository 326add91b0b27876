"""Clusters of real broker processes, for tests.

`standalone`, `clusters` and the pytest fixtures are public. All else here is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    from turnout.testing.cluster import clusters, standalone
    from turnout.testing.traffic_run import traffic
    from turnout.testing.waiting import wait_until

__all__ = ["clusters", "standalone", "traffic", "wait_until"]

pytest_plugins: Final = ["turnout.testing.fixtures"]

# Imported on first use, because pytest loads this package in every project that has Turnout installed.
_MODULES: Final = {"clusters": "cluster", "standalone": "cluster", "traffic": "traffic_run", "wait_until": "waiting"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
