"""Fits the interpreter, its allocator and the process's limits to a broker."""

import gc
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from turnout.runtime.allocator import reuse_buffers


def tune() -> None:
    # The threads that sync and commit must get the interpreter back from a busy loop well within the default 5 ms.
    sys.setswitchinterval(0.001)
    # One read makes thousands of short-lived objects, which the default of 700 would walk again and again.
    # The middle generation is collected often, so that it never holds enough to stall the loop.
    gc.set_threshold(4000, 1, 250)
    with suppress(ValueError, OSError):
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    reuse_buffers(4 * 2**20, 16 * 2**20)


@contextmanager
def importing_quickly() -> Iterator[None]:
    """Imports make many objects and no garbage, so collecting meanwhile would only slow the start."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # A full collection stops the loop, and need not walk what start-up loaded.
        gc.enable()
