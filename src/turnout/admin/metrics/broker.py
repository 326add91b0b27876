"""The gauges of the broker as a whole. They are read from its memory, so they are there whatever store has failed."""

from collections.abc import Iterable

from prometheus_client.core import GaugeMetricFamily, Metric

from turnout import __version__
from turnout.broker.broker import Broker
from turnout.runtime.tasks import time_sliced


async def gauges(broker: Broker) -> Iterable[Metric]:
    version = GaugeMetricFamily("pulsar_version_info", "Always 1. The label is Turnout's version.", labels=["version"])
    version.add_metric([__version__], 1)
    failing, wait_s = 0, 0.0
    async for topic in time_sliced(list(broker.topics.values())):
        failing += topic.log.appender.failure is not None
        wait_s = max(wait_s, topic.log.appender.longest_wait_s)
    rows = (
        ("pulsar_broker_topics_count", "Topics that are loaded.", len(broker.loaded)),
        ("turnout_broker_ready", "1 if it can serve topics.", float(not broker.not_ready_reason)),
        ("turnout_write_failing_topics", "Topics whose sends wait because a write has failed.", failing),
        ("turnout_write_wait_seconds", "The age of the oldest write that storage has not confirmed.", wait_s),
    )
    return [version, *(GaugeMetricFamily(*row) for row in rows)]
