"""Waiting on a condition."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_until(condition: Callable[[], T | None], timeout_s: float = 30, what: str = "") -> T:
    """Returns the condition's first true value, or raises TimeoutError."""
    deadline, pause_s = time.monotonic() + timeout_s, 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            code = getattr(condition, "__code__", None)
            what = what or (f"the condition at {code.co_filename}:{code.co_firstlineno}" if code else repr(condition))
            raise TimeoutError(f"waited {timeout_s:g} s for {what}")
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.5, 0.05)
    return value
