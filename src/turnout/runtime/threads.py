"""Runs blocking work off the event loop, in a way that the simulator can replace."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from turnout.runtime.simulation_seam import CURRENT

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


async def run_blocking(work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Runs work that would hold up the event loop."""
    result: T = await CURRENT.get().run_blocking(work, *arguments)
    return result
