"""Freezing a broker at a moment when the others can go on without it."""

import fcntl
from contextlib import ExitStack

import psutil

from turnout.testing import wait_until


def pause_outside_sqlite(cluster, broker):
    """One that is frozen inside a transaction stalls the others, which is a stated limit of the embedded stores."""
    with ExitStack() as locks:
        for path in sorted(cluster.data_dir.rglob("*.db-turn")):
            fcntl.flock(locks.enter_context(path.open()), fcntl.LOCK_EX)
        broker.pause()
        wait_until(lambda: all(_is_stopped(thread.id) for thread in psutil.Process(broker.pid).threads()))


def _is_stopped(thread_id):
    try:
        return psutil.Process(thread_id).status() == psutil.STATUS_STOPPED
    except psutil.NoSuchProcess:
        return True
