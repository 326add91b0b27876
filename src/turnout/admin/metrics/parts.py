"""Keeps a scrape from waiting for a store that is slow, failing or away, which is when its other metrics matter."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Callable
from typing import Final

from prometheus_client.core import Metric

from turnout.errors import TurnoutError
from turnout.runtime import clock

log = logging.getLogger(__name__)

WAIT_S: Final = 3.0
"""Prometheus gives a scrape 10 seconds by default."""
KEPT_S: Final = 120.0
"""Long enough to bridge a slow store. A former leader that is cut off must not go on speaking for the cluster."""


class MetricsPart:
    """Some metrics that take calls to the metadata store or to storage, and the last values that were read for them.

    At most one reading is under way, and it is never cancelled. So a store that hangs gathers no calls, and a reading
    that outlasts its scrape serves the next one.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.readings = 0
        """Those that have succeeded."""
        self._reading: asyncio.Task[None] | None = None
        self._began_s = 0.0
        self._families: list[Metric] = []
        self._read_s = -math.inf
        self._is_failing = False

    async def families(self, read: Callable[[], AsyncIterator[Metric]]) -> list[Metric]:
        """Fresh ones if they come within `WAIT_S`. Otherwise the last ones, or none if those are too old."""
        if not self._reading:
            self._reading, self._began_s = asyncio.create_task(self._read(read)), clock.monotonic()
        if (left_s := self._began_s + WAIT_S - clock.monotonic()) > 0:
            await asyncio.wait([self._reading], timeout=left_s)
        return self._families if clock.monotonic() - self._read_s < KEPT_S else []

    async def _read(self, read: Callable[[], AsyncIterator[Metric]]) -> None:
        try:
            self._families = [family async for family in read()]
        except Exception as error:
            if not self._is_failing:
                is_bug = not isinstance(error, TurnoutError)
                log.warning("the metrics of %s cannot be read: %s", self.name, error, exc_info=is_bug)
            self._is_failing = True
        else:
            self._read_s, self._is_failing = clock.monotonic(), False
            self.readings += 1
        finally:
            self._reading = None
