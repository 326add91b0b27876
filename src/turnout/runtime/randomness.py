"""The randomness that broker code uses. In the simulator it comes from the seed."""

from random import Random

from turnout.runtime.simulation_seam import CURRENT


def random() -> Random:
    """In a real broker it draws on the operating system, and so is fit for secrets."""
    return CURRENT.get().random


def random_hex(size_bytes: int) -> str:
    return random().randbytes(size_bytes).hex()
