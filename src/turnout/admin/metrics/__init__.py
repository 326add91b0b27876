"""`/metrics`, in Prometheus's text format. It answers in a bounded time, whatever store is in trouble.

- Counters of events are declared where the events happen.
- `broker.py`, `latencies.py` and `topics.py` read the broker's memory at each scrape. The last two have a line for each
  topic or subscription, and write those through `text_format.py`.
- `replication.py`, `storage.py`, `migrations.py` and `archives.py` must ask a store. Each is read through a
  `MetricsPart` from `parts.py`, which does not wait for long.

Every sample has the label `cluster`. A name that begins with `pulsar_` means what it means in Pulsar. A test holds
`docs/reference/metrics.md` to what is served.
"""

import asyncio
import gzip
import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Final
from weakref import WeakKeyDictionary

import prometheus_client
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from turnout.admin.http.routing import AdminRequest, RawResponse, Routes
from turnout.admin.metrics import archives, broker, latencies, migrations, replication, storage, topics
from turnout.admin.metrics.parts import MetricsPart
from turnout.auth.principals import Access
from turnout.broker.broker import Broker
from turnout.runtime import threads

routes = Routes("")
prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call, unused-ignore]

_FROM_STORES: Final[Mapping[str, Callable[[AdminRequest], AsyncIterator[Metric]]]] = {
    "replication": replication.gauges,
    "storage": storage.gauges,
    "migrations": migrations.gauges,
    "archives": archives.gauges,
}
_CONTENT_TYPE: Final = "text/plain; version=0.0.4; charset=utf-8"
_ACCEPTS_GZIP: Final = re.compile(r"\bgzip\b(?!\s*;\s*q=0(?:\.0*)?\s*(?:,|$))", re.IGNORECASE)
_PARTS: Final = WeakKeyDictionary[Broker, list[MetricsPart]]()


@dataclass
class _Scrape(Collector):
    families: list[Metric]
    cluster: str

    def collect(self) -> Iterable[Metric]:
        for family in map(copy, self.families):  # A part may serve the same family again.
            family.samples = [it._replace(labels={"cluster": self.cluster} | it.labels) for it in family.samples]
            yield family


async def _from_stores(call: AdminRequest) -> list[Metric]:
    parts = _PARTS.setdefault(call.broker, [MetricsPart(name) for name in _FROM_STORES])
    found = await asyncio.gather(*(part.families(partial(_FROM_STORES[part.name], call)) for part in parts))
    about = "Times that a part of the metrics was read from the stores."
    readings = CounterMetricFamily("turnout_metrics_readings", about, labels=["part"])
    for part in parts:
        readings.add_metric([part.name], part.readings)
    return [readings, *(family for families in found for family in families)]


@routes.add("GET", "/metrics", Access.METRICS)
async def metrics(call: AdminRequest) -> object:
    families = [
        *await _from_stores(call),
        *await broker.gauges(call.broker),
        *storage.of_this_broker(call),
        *latencies.of_publishing(),
        *prometheus_client.REGISTRY.collect(),
    ]
    scrape = _Scrape(families, call.cluster.settings.cluster_name)
    pieces = [await threads.run_blocking(prometheus_client.generate_latest, scrape)]
    pieces += [piece for family in await topics.families(call) for piece in family.pieces()]
    body = await threads.run_blocking(b"".join, pieces)  # A large join lets other threads run.
    if not _ACCEPTS_GZIP.search(call.headers.get("Accept-Encoding", "")):
        return RawResponse(body, _CONTENT_TYPE)
    # Thousands of topics make tens of megabytes, and the event loop would stall as it copied those to the socket.
    packed = await threads.run_blocking(partial(gzip.compress, body, compresslevel=1, mtime=0))
    return RawResponse(packed, _CONTENT_TYPE, {"Content-Encoding": "gzip"})
