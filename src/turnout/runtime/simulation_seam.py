"""The one place at which the simulator replaces a broker's clocks, randomness and threads.

Broker code calls `clock`, `randomness` and `threads`, and never `time`, `random`, `secrets` or `uuid`, which the lint
forbids. Those three go by the `Environment` here, which a task inherits from the code that started it. So the simulator
can run many brokers in one process on virtual time, and repeat a run exactly.
"""

import asyncio
import time as system
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from random import Random, SystemRandom
from typing import Any, Final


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
