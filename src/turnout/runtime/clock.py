"""The clocks that broker code reads. In the simulator they run on virtual time."""

from turnout.runtime.simulation_seam import CURRENT


def monotonic() -> float:
    """Seconds on a clock that never goes back."""
    return CURRENT.get().monotonic()


def time() -> float:
    """Seconds since 1970."""
    return CURRENT.get().time()


def time_ms() -> int:
    return int(CURRENT.get().time() * 1000)


def process_time() -> float:
    """The seconds of CPU that this process has used."""
    return CURRENT.get().process_time()
