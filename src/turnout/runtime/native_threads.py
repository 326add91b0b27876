"""Keeps the threads of a native library from aborting the process as it exits.

Such a thread hands a result to the event loop by calling into Python, and the main thread may reach its end before that
call has returned. Python ends a thread that runs during its shutdown, which Rust code answers with SIGABRT.
"""

import atexit
import functools
import sys
import threading
import time
from typing import Final

_TURN_S: Final = 0.005
_MAX_TURNS: Final = 400


@functools.cache
def wait_for_them_at_exit() -> None:
    atexit.register(_wait)


def _wait() -> None:
    for _ in range(_MAX_TURNS):
        time.sleep(_TURN_S)  # First, since a thread that waits for the interpreter's lock has no frame yet.
        if sys._current_frames().keys() <= {each.ident for each in threading.enumerate()}:
            return
