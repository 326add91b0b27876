"""The clocks, the randomness and the threads that broker code uses.

Broker code calls the functions here, and never `time`, `random`, `secrets` or `uuid`, which the lint forbids. A task
inherits the environment of the code that started it. So the simulator can run many brokers in one process on virtual
time, and repeat a run exactly.
"""

import asyncio
import time as system
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from random import Random, SystemRandom
from typing import Any, Final, TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


@dataclass(frozen=True, slots=True)
class Environment:
    """The clocks, the random generator and the runner of blocking work that are in force. `CURRENT` holds one."""

    monotonic: Callable[[], float]
    time: Callable[[], float]
    process_time: Callable[[], float]
    random: Random
    run_blocking: Callable[..., Awaitable[Any]]


_SYSTEM: Final = Environment(system.monotonic, system.time, system.process_time, SystemRandom(), asyncio.to_thread)
CURRENT: Final = ContextVar("environment", default=_SYSTEM)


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


def random() -> Random:
    """In a real broker it draws on the operating system, and so is fit for secrets."""
    return CURRENT.get().random


def random_hex(size_bytes: int) -> str:
    return random().randbytes(size_bytes).hex()


async def run_blocking(work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Runs work that would hold up the event loop."""
    result: T = await CURRENT.get().run_blocking(work, *arguments)
    return result
