"""How busy this broker is, and which bundles make it so."""

import asyncio
import logging
import math
from collections import defaultdict
from typing import Final
from weakref import WeakKeyDictionary

from prometheus_client import Gauge

from turnout.broker.broker import Broker
from turnout.cluster.ownership.bundles import Bundle
from turnout.errors import TurnoutError
from turnout.moves.transfer.shedding import BrokerLoad, BundleLoad
from turnout.runtime import clock
from turnout.topics.topic import Topic

log = logging.getLogger(__name__)

_WORTH_PUBLISHING: Final = 0.1
_TOPICS_PER_TURN: Final = 200
_LOAD: Final = Gauge("turnout_lb_load", "The load that the balancer goes by; 1 is a full core.")


class LoadReporter:
    """Samples this broker's CPU time and traffic: Pulsar's `BrokerLoadDataReporter`.

    The load is a moving average, in which 1 is a full core. It is unknown from when a bundle comes or goes until a
    whole sample has been taken after that. The leader asks for it by a call. A rounded figure also goes into this
    broker's record when it has changed enough, for the placement of free bundles.
    """

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._membership = broker.membership
        self._live = broker.cluster.live_settings
        self._load: float | None = None
        self._bundles: list[BundleLoad] = []
        self._totals: WeakKeyDictionary[Topic, tuple[int, int]] = WeakKeyDictionary()
        self._moved_at: dict[str, float] = {}
        self._last_move_s = -math.inf

    def note_move(self, bundle: Bundle, now_s: float) -> None:
        """What was measured before says nothing about the broker as it is now."""
        oldest_s = now_s - self._live.current.shedding_grace_minutes * 60
        self._moved_at = {name: at_s for name, at_s in self._moved_at.items() if at_s > oldest_s}
        self._moved_at[str(bundle)] = self._last_move_s = now_s
        self._load = None

    async def report(self, _: None = None) -> BrokerLoad:
        cooling = clock.monotonic() - self._last_move_s < self._live.current.shedding_delay_s
        return BrokerLoad(self._membership.ref.id, self._load, self._bundles, cooling)

    async def run(self) -> None:
        while True:
            try:
                await self._sample()
            except TurnoutError as error:
                log.warning("cannot measure this broker's load: %s", error)

    async def _sample(self) -> None:
        began_s, cpu_before_s = clock.monotonic(), clock.process_time()
        await self._live.sleep(lambda settings: settings.load_report_ms / 1000)
        settings = self._live.current
        span_s, cpu_s = clock.monotonic() - began_s, clock.process_time() - cpu_before_s
        self._bundles = await self._measure_bundles(span_s)
        if self._last_move_s > began_s:
            return
        load = cpu_s / span_s * settings.cpu_weight
        if settings.nic_gbps:
            load = max(load, sum(bundle.bytes_per_s for bundle in self._bundles) * 8 / (settings.nic_gbps * 1e9))
        kept = settings.load_history
        self._load = load if self._load is None else kept * self._load + (1 - kept) * load
        _LOAD.set(self._load)
        if abs(self._load - self._membership.me.load) >= _WORTH_PUBLISHING:
            await self._membership.publish(load=round(self._load, 2))

    async def _measure_bundles(self, span_s: float) -> list[BundleLoad]:
        sums: dict[Bundle, list[int]] = defaultdict(lambda: [0, 0, 0, 0])
        for count, topic in enumerate(list(self._broker.topics.values()), 1):
            meters = [topic.publish_path.meter, *(subscription.meter for subscription in topic.subscriptions.values())]
            before = self._totals.get(topic, (0, 0))
            now = self._totals[topic] = sum(meter.bytes for meter in meters), sum(meter.messages for meter in meters)
            clients = len(topic.producers) + sum(len(each.consumers) for each in topic.subscriptions.values())
            total = sums[(await self._broker.ownership.boundaries(topic.name.namespace)).bundle_of(topic.name)]
            for index, amount in enumerate((max(0, now[0] - before[0]), max(0, now[1] - before[1]), 1, clients)):
                total[index] += amount
            if count % _TOPICS_PER_TURN == 0:
                await asyncio.sleep(0)
        resting_since_s = clock.monotonic() - self._live.current.shedding_grace_minutes * 60
        recent = {name for name, at_s in self._moved_at.items() if at_s > resting_since_s}
        return [
            BundleLoad(str(bundle), size / span_s, messages / span_s, topics, clients, str(bundle) in recent)
            for bundle, (size, messages, topics, clients) in sums.items()
        ]
