"""SIGHUP, which asks a broker to read its files again, and must never end one."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def defer() -> None:
    """From now until `handling`, the kernel keeps a SIGHUP pending. Call it before any thread has started."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])


@contextmanager
def handling(handler: Callable[[], object]) -> Iterator[None]:
    """Afterwards the signal is ignored. An event loop's own handler would go back to the default, which is to exit."""
    signal.signal(signal.SIGHUP, lambda *_: handler())
    signal.siginterrupt(signal.SIGHUP, False)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    try:
        yield
    finally:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
