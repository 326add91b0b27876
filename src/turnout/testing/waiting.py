"""Waiting on a condition."""

import time
from collections.abc import Callable
from typing import TypeVar

from turnout.runtime.retry import Retry

T = TypeVar("T")


def wait_until(condition: Callable[[], T | None], timeout_s: float = 30, what: str = "") -> T:
    """Returns the condition's first true value, or raises TimeoutError."""
    retry = Retry(0.002, 0.05, timeout_s, from_now=True)
    while not (value := condition()):
        if retry.has_timed_out():
            code = getattr(condition, "__code__", None)
            what = what or (f"the condition at {code.co_filename}:{code.co_firstlineno}" if code else repr(condition))
            raise TimeoutError(f"waited {timeout_s:g} s for {what}")
        time.sleep(retry.next_delay_s())
    return value
