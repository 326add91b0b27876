"""Clusters of real broker processes, and checked traffic to run on them, for tests and for `turnout rehearse`.

`standalone`, `clusters` and the pytest fixtures in `fixtures.py` are public. All else here is private.

    cluster.py, broker.py   start, stop, pause and kill brokers
    process_group.py        ends every child process with its parent
    fault_proxy.py          stands between two clusters, and cuts, stalls or slows their traffic
    operations.py           transfers and migrations, as an operator asks for them
    rehearsal.py            every kind of move in turn, under traffic
    waiting.py              `wait_until`

`traffic` (`traffic_run.py`) sends a `Workload` (`traffic_workload.py`) to a process of its own (`traffic_process.py`),
which runs the official client and records each send, delivery and ack. `ack_evidence.py` adds what the broker says of
its cursors. Together these are a `History` (`history.py`), in which `history_checker.py` finds losses, duplicates and
wrong order, and `client_pauses.py` finds how long clients waited. `client_log.py` reads what the client only logs.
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
