"""What each storage cluster holds."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass
from typing import Final

from turnout.broker.gate import Broker
from turnout.broker.references import all_references
from turnout.runtime import environment
from turnout.runtime.time_slice import time_sliced

_FRESH_SCANS: Final = 100
"""A count is kept for this many times as long as it took, so that scrapes cost at most a hundredth of a broker."""


@dataclass
class ClusterUsage:
    ledgers: int = 0
    bytes: int = 0
    retired_ledgers: int = 0
    retired_bytes: int = 0
    gaps: int = 0


class StorageUsage:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._counting = asyncio.Lock()
        self._holdings = defaultdict[str, ClusterUsage](ClusterUsage)
        self._stale_at = 0.0

    async def recent(self) -> defaultdict[str, ClusterUsage]:
        async with self._counting:
            return self._holdings if environment.monotonic() < self._stale_at else await self.now()

    async def now(self) -> defaultdict[str, ClusterUsage]:
        started, holdings = environment.monotonic(), defaultdict[str, ClusterUsage](ClusterUsage)
        async for each in time_sliced(await all_references(self._broker)):
            live = holdings[each.copies.live.cluster]
            live.ledgers, live.bytes, live.gaps = (
                live.ledgers + 1,
                live.bytes + each.size_bytes,
                live.gaps + each.is_gap,
            )
            for copy in each.copies.retired:
                holdings[copy.cluster].retired_ledgers += 1
                holdings[copy.cluster].retired_bytes += each.size_bytes
        self._holdings, self._stale_at = holdings, started + _FRESH_SCANS * (environment.monotonic() - started)
        return holdings
